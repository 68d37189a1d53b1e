"""Progressive asynchronous successive halving."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise

from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.core.wording import show
from forktune.numerics.ladder import RungLadder
from forktune.schedulers.dispersion import SortedLosses
from forktune.schedulers.promotion import PromotionAsha
from forktune.schedulers.rung import Rung

_FIRST_TOP_RUNG = 2
_NOISE_PERCENTILE = 90
# Only the best decide whether the ranking has settled, which also keeps the cost flat.
_TRIALS_COMPARED = 10


@dataclass(frozen=True)
class Pasha(PromotionAsha):
    """`PromotionAsha` that trains no further than it must to tell trials apart.

    Its top rung is at first the third. A trial is promoted past the top rung, which raises it, only
    if the best ten there rank differently on the rung below. Scores within ε count as equal, where
    ε is the 90th percentile of the gaps between curves that crossed and crossed back, or else 0.
    When a run has nothing left to start, the best paused trial trains to the horizon.

    Bohdal et al., "PASHA: Efficient HPO and NAS with Progressive Resource Allocation", 2023.

    >>> import forktune as ft
    >>> def parallel_curves(trial):
    ...     level = trial.suggest_float("level", 0, 1)
    ...     trial.load_state()
    ...     for step in trial.steps():
    ...         trial.report(level + 1 / step, step, state=step)
    >>> study = ft.Study("pasha", storage=":memory:", horizon=81, scheduler=ft.Pasha())
    >>> _ = study.run(parallel_curves, trials=100, progress=False)
    >>> sorted({max(trial.reports) for trial in study.trials})
    [1, 3, 9, 81]
    """

    stored_name = "Pasha"
    revision = 2

    def _obstacle(self, study: StudyView, level: int, rung: Rung) -> str | None:
        if obstacle := super()._obstacle(study, level, rung):
            return obstacle
        if level < study.index((_TopRung, self.ladder), lambda: _TopRung(self.ladder)).level:
            return None
        below = level // self.reduction_factor
        best = (rung.ranking[place].trial for place in range(min(len(rung), _TRIALS_COMPARED)))
        trials = [study.trials[number] for number in best]
        curves = [self._losses(study, trial, rung.points[trial.number].step) for trial in trials]
        noise = SortedLosses()
        for first, second in combinations(curves, 2):
            for gap in _gap_if_recrossed(first, second):
                noise.add(gap)
        epsilon = noise.percentile(_NOISE_PERCENTILE) if noise else 0.0
        # In the top rung's order, with ties there free to take the order of the rung below.
        pairs = sorted((_loss_from(curve, level), _loss_from(curve, below)) for curve in curves)
        earlier = [loss for _, loss in pairs]
        if any(abs(a - b) > epsilon for a, b in zip(earlier, sorted(earlier), strict=True)):
            return None
        return (
            f"the best {len(trials)} rank as they did at {study.unit} {below}, within "
            f"{show(epsilon)}, so longer training would not tell them apart better"
        )

    def _losses(self, study: StudyView, trial: TrialView, through: int) -> dict[int, float]:
        direction, curve = study.directions[self.objective_index], trial.curve
        losses = {}
        for step, values in zip(curve.steps, curve.values, strict=True):
            if step > through:
                break
            value = values[self.objective_index]
            losses[step] = math.inf if math.isnan(value) else as_loss(value, direction)
        return losses


class _TopRung:
    """An index of the rung after the highest from which a trial that counts was promoted."""

    def __init__(self, ladder: RungLadder) -> None:
        self._factor = ladder.reduction_factor
        self._first = ladder.min_resource * self._factor**_FIRST_TOP_RUNG
        self._level_of: dict[int, int] = {}
        self._trials_by_level: Counter[int] = Counter()

    @property
    def level(self) -> int:
        return max(+self._trials_by_level, default=self._first)

    def update(self, study: StudyView, trial: TrialView) -> None:
        if trial.number in self._level_of:
            self._trials_by_level[self._level_of.pop(trial.number)] -= 1
        if not trial.counts:
            return
        # It has left the rungs up to its last report but one, unless that was only to finish.
        steps, level = trial.curve.steps, self._first
        judged = (
            len(steps)
            if trial.finishing_from is None
            else bisect_right(steps, trial.finishing_from)
        )
        while judged > 1 and level <= steps[judged - 2]:
            level *= self._factor
        self._level_of[trial.number] = level
        self._trials_by_level[level] += 1


def _loss_from(curve: dict[int, float], level: int) -> float:
    return next(loss for step, loss in curve.items() if step >= level)


def _gap_if_recrossed(first: dict[int, float], second: dict[int, float]) -> Iterator[float]:
    gaps = [first[step] - second[step] for step in first if step in second]
    leads = [gap > 0 for gap in gaps if gap and not math.isnan(gap)]
    if sum(one != other for one, other in pairwise(leads)) >= 2 and math.isfinite(gaps[-1]):
        yield abs(gaps[-1])

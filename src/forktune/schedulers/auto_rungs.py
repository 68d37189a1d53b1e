"""`Auto`'s rungs: where each trial stands, and which may go on."""

import math
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from forktune.core.ranking import Ranking, as_loss
from forktune.core.records import Point, TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, count, ordinal, show, show_values
from forktune.numerics.allowance import Allowance, dearest_affordable
from forktune.numerics.outlook import Outlook, outlooks
from forktune.schedulers.rung import ParetoRung, Rung

# How many places behind the cut a trial may stand and still be kept paused, in each lane.
SPARE_BY_SCORE, SPARE_BY_FORECAST, SPARE_TURNED = 5, 2, 1
_GOLDEN = (5**0.5 - 1) / 2


class Cut(NamedTuple):
    """The shares of a rung that go on: by score, and in the second lane by forecast."""

    by_score: float
    by_forecast: float = 0.0
    # Whether a large tie is promoted in part. On one fold, many trials may get a perfect score.
    splits_ties: bool = False


class AutoRung:
    def __init__(self, study: StudyView, objective_index: int) -> None:
        kind = ParetoRung if len(study.directions) > 1 else Rung
        self.by_score = kind(study.directions, objective_index, 1)
        self._by_forecast = Ranking("minimize")
        self.outlooks: dict[int, Outlook] = {}
        self.paused: set[int] = set()
        self._directions = study.directions

    def __len__(self) -> int:
        return len(self.outlooks)

    def put(self, trial: int, outlook: Outlook, *, paused: bool) -> None:
        if self.outlooks.get(trial) != outlook:
            self.outlooks[trial] = outlook
            scores = tuple(map(as_loss, outlook.scores, self._directions))
            self.by_score.put(trial, Point(outlook.step, scores), paused=False)
            self._by_forecast.put(trial, outlook.step, outlook.forecast)
        self.paused.add(trial) if paused else self.paused.discard(trial)

    def discard(self, trial: int) -> None:
        if self.outlooks.pop(trial, None):
            for held in (self.by_score, self._by_forecast, self.paused):
                held.discard(trial)

    def paused_in_order(self) -> list[int]:
        return sorted(self.paused, key=lambda trial: (self.by_score.ahead_of(trial), trial))

    def is_nan(self, trial: int) -> bool:
        return any(map(math.isnan, self.outlooks[trial].scores))

    def passes_by_score(self, trial: int, cut: Cut, spare: int = 0) -> bool:
        """Tied trials take their group's middle place, so a large tie is not promoted whole."""
        ahead = self.by_score.ahead_of(trial)
        tied, quota = self.by_score.tied_with(trial), self._quota(cut) + spare
        if cut.splits_ties:  # By a place that depends on the trial's number, and favours none.
            return not self.is_nan(trial) and ahead + int(trial * _GOLDEN % 1 * tied) < quota
        return not self.is_nan(trial) and (not ahead or ahead + (tied + 1) / 2 <= quota)

    def passes_by_forecast(self, trial: int, cut: Cut, spare: int = 0) -> bool:
        if not cut.by_forecast or self.is_nan(trial):
            return False
        return (self._by_forecast.place_of(trial) or 0) < self._second_quota(cut) + spare

    def may_yet_pass(self, trial: int, cut: Cut) -> bool:
        return self.passes_by_score(trial, cut, SPARE_BY_SCORE) or self.passes_by_forecast(
            trial, cut, SPARE_BY_FORECAST
        )

    def standing(self, study: StudyView, trial: int, cut: Cut) -> str:
        """For example: At step 4, 0.61 (scored 0.58) ranked 7th of 9, and the best 3 continue."""
        rung, size = self.by_score, self._quota(cut)
        step, scores = rung.points[trial]
        values = show_values(study.trials[trial].curve.at(step) or ())
        scored = "" if values == show_values(scores) else f" (scored {show_values(scores)})"
        subject = f"{at_step(study.unit, step)}{values}{scored}"
        if not study.settings.ordered:
            subject = f"After {count(step, 'instance')}, its mean of {show_values(scores)}"
        place = f"{ordinal(rung.ahead_of(trial) + 1)} of {len(rung)}"
        if (tied := rung.tied_with(trial) - 1) > 0:
            place += f", tied with {count(tied, 'other')}"
        who = "the best one continues" if size == 1 else f"the best {size} continue"
        last = show(rung.ranking[size - 1].value)
        bar = "by Pareto front" if len(scores) > 1 else f"({last} or better)"
        text = f"{subject} ranked {place}, and {who} {bar}."
        if self.passes_by_score(trial, cut) or not self.passes_by_forecast(trial, cut):
            return text
        place = ordinal((self._by_forecast.place_of(trial) or 0) + 1)
        return f"{text} But early ranks mislead in this study, and by its trend it ranks {place}."

    def _quota(self, cut: Cut) -> int:
        return max(math.ceil(len(self) * cut.by_score - 1e-9), 1)

    def _second_quota(self, cut: Cut) -> int:
        return math.floor(len(self) * cut.by_forecast + 0.5)


class AutoRungs:
    """An index of the searched trials that count, on every rung that they have reached.

    Those that the `allowance` could never train in full stand on none.
    """

    def __init__(self, study: StudyView, objective_index: int, allowance: Allowance | None) -> None:
        self.by_level: dict[int, AutoRung] = defaultdict(partial(AutoRung, study, objective_index))
        # The steps that trials have reached. Unlike the budget's count, no crash adds to it.
        self.steps = 0
        self.complete: set[int] = set()
        self.too_dear: set[int] = set()
        self._reached: dict[int, int] = {}
        self._allowance = allowance

    def update(self, study: StudyView, trial: TrialView) -> None:
        if trial.parent is not None or not trial.curve:
            return
        number, horizon, allowance = trial.number, study.horizon or 1, self._allowance
        if trial.source != "added":
            # What the user had trained, such as the baseline, is not spent on searching.
            furthest = trial.curve.steps[-1] if study.settings.ordered else len(trial.curve)
            searched = (trial.finishing_from or 0) if trial.protected else furthest
            reached = searched * len(trial.replicas)
            self.steps += reached - self._reached.get(number, 0)
            self._reached[number] = reached
        is_complete = (
            trial.state is TrialState.COMPLETE and trial.counts and trial.source != "added"
        )
        self.complete.add(number) if is_complete else self.complete.discard(number)
        is_too_dear = allowance and allowance.to_train(trial, horizon) > dearest_affordable(
            allowance
        )
        self.too_dear.add(number) if is_too_dear else self.too_dear.discard(number)
        seen = outlooks(study, trial)
        for level in seen.keys() - {horizon}:
            if trial.counts and not is_too_dear:
                paused = trial.state is TrialState.PAUSED and level == max(seen)
                self.by_level[level].put(number, seen[level], paused=paused)
            else:
                self.by_level[level].discard(number)

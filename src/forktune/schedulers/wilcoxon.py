"""Pruning by a paired statistical test."""

import math
from dataclasses import dataclass

from forktune.core import checks
from forktune.core.curve import Curve
from forktune.core.decisions import Continue, Decision, Prune
from forktune.core.ranking import Direction, rank_key
from forktune.core.records import TrialView
from forktune.core.settings import Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import Caution, at_step, count
from forktune.numerics.atune import DEFAULT_ALPHA, DEFAULT_MIN_PAIRS
from forktune.numerics.signed_rank import SignedRanks, worse_by
from forktune.schedulers.base import BuiltInScheduler
from forktune.schedulers.running_summary import running_summary

_TRIALS_TO_KNOW_LENGTH = 5


@dataclass(frozen=True)
class WilcoxonPruner(BuiltInScheduler):
    """Prunes a trial that is significantly worse than the best complete one.

    Their reports are paired by step, which suits `unit="instance"`: folds, problems or episodes.
    Equal pairs are dropped, and NaN loses to any number. With at least `min_pairs` left, the trial
    is pruned if a one-sided signed-rank test gives p ≤ `alpha`. The smallest p of n pairs is 2^-n.
    The test is repeated at each report, so a trial as good as the incumbent is pruned more often
    than `alpha` says.

    >>> import forktune as ft
    >>> study = ft.Study("w", storage=":memory:", unit="instance", scheduler=ft.WilcoxonPruner())
    >>> incumbent, candidate = study.ask(), study.ask()
    >>> _ = [incumbent.report(10, fold) for fold in range(6)], study.tell(incumbent)
    >>> [candidate.report(11 + fold, fold).stops for fold in range(6)]
    [False, False, False, False, False, True]
    """

    stored_name = "WilcoxonPruner"
    revision = 1

    alpha: float = DEFAULT_ALPHA
    min_pairs: int = DEFAULT_MIN_PAIRS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            alpha=checks.positive("alpha", self.alpha),
            min_pairs=checks.whole("min_pairs", self.min_pairs, minimum=1),
        )
        if self.alpha >= 1:
            raise checks.refuse("alpha", "between 0 and 1", self.alpha)

    def cautions(self, settings: Settings) -> list[str]:
        return [] if settings.horizon is None else self._caution_if_short(settings.horizon)

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        """Warn of what `cautions` could not know: how often the objective reports."""
        complete = study.by_state[TrialState.COMPLETE]
        if len(complete) != _TRIALS_TO_KNOW_LENGTH or self.cautions(study.settings):
            return []
        return self._caution_if_short(max(len(each.curve) for each in complete.values()))

    def _caution_if_short(self, reports: int) -> list[str]:
        needed = max(self.min_pairs, math.ceil(-math.log2(self.alpha)))
        if needed < reports:
            return []
        most = reports - 1
        fix = f"min_pairs={most}, alpha={2.0**-most!r}" if most >= 3 else None
        return [
            Caution(
                "never-acts",
                f"WilcoxonPruner can never save work here: it needs {count(needed, 'pair')} "
                f"before a trial's last report, and a trial has {count(reports, 'report')}. Report "
                "more folds or instances, or use "
                f"{f'WilcoxonPruner({fix}) or ' if fix else ''}MedianPruner.",
            )
        ]

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if len(trial.curve) < self.min_pairs or not study.leaders:
            return Continue()
        index, direction = self.objective_index, study.directions[self.objective_index]
        # The best in any one objective is on the Pareto front.
        incumbent = min(
            (study.trials[number] for number in study.leaders),
            key=lambda leader: rank_key((study.score(leader) or ())[index], direction),
        )
        version = (incumbent.number, len(incumbent.curve), incumbent.curve.rewrites)
        report = running_summary(
            study, trial, self, lambda: _Comparison(incumbent.curve, index, direction), version
        ).test.report()
        if report.pairs < self.min_pairs or report.p_value > self.alpha:
            return Continue()
        return Prune(
            f"{at_step(study.unit, step)}it was worse than the best trial, {incumbent.number}, "
            f"over {report.pairs} pairs: p = {report.p_value:.4g}, with alpha = {self.alpha:g}."
        )


class _Comparison:
    """The test of one trial against the incumbent, over the steps that both have reported."""

    def __init__(self, incumbent: Curve, objective_index: int, direction: Direction) -> None:
        self._incumbent = incumbent
        self._index = objective_index
        self._direction: Direction = direction
        self.test = SignedRanks()

    def add(self, step: int, values: tuple[float, ...]) -> None:
        if other := self._incumbent.at(step):
            self.test.add(worse_by(values[self._index], other[self._index], self._direction))

"""Pruning by a paired statistical test."""

from dataclasses import dataclass

from forktune.core import checks
from forktune.core.decisions import Continue, Decision, Prune
from forktune.core.ranking import rank_key
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.core.wording import at_step
from forktune.schedulers.base import BuiltInScheduler
from forktune.schedulers.signed_rank import (
    DEFAULT_ALPHA,
    DEFAULT_MIN_PAIRS,
    compare,
    wilcoxon_worse,
)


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
        ours, theirs = [], []
        for own_step, own in zip(trial.curve.steps, trial.curve.values, strict=True):
            if other := incumbent.curve.at(own_step):
                ours.append(own[index])
                theirs.append(other[index])
        if not wilcoxon_worse(ours, theirs, self.alpha, self.min_pairs, direction):
            return Continue()
        report = compare(ours, theirs, direction)
        return Prune(
            f"{at_step(study.unit, step)}it was worse than the best trial, {incumbent.number}, "
            f"over {report.pairs} pairs: p = {report.p_value:.4g}, with alpha = {self.alpha:g}."
        )

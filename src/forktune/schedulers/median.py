"""Median and percentile stopping."""

from dataclasses import KW_ONLY, dataclass

from forktune.core import checks
from forktune.core.decisions import Continue, Decision, Prune
from forktune.core.ranking import as_loss, rank_key
from forktune.core.records import TrialView
from forktune.core.settings import Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, count, show
from forktune.schedulers.base import BuiltInScheduler
from forktune.schedulers.dispersion import Dispersion, SortedLosses


@dataclass(frozen=True)
class MedianPruner(BuiltInScheduler):
    """Prunes a trial that is worse than the completed trials were at the same step.

    The bar is their `percentile`, counted from the best and interpolated, so 25 keeps only what
    would be in the best quarter. It needs `min_trials` completed trials that reported that very
    step, and does nothing before step `warmup`. With a `dispersion`, the bar is eased by `margin`
    times their spread. A value on the bar continues. NaN is worst, on either side.

    Golovin et al., "Google Vizier: A Service for Black-Box Optimization", 2017.

    >>> import forktune as ft
    >>> study = ft.Study("median", storage=":memory:", scheduler=ft.MedianPruner(min_trials=2))
    >>> for loss in (2.0, 2.1):
    ...     _ = (trial := study.ask()).report(loss, 4), study.tell(trial)
    >>> study.ask().report(2.2, 4).reason
    'At step 4, 2.2 was worse than 2.05, the median of 2 completed trials.'
    """

    stored_name = "MedianPruner"
    revision = 1

    percentile: float = 50
    _: KW_ONLY
    min_trials: int = 5
    warmup: int = 0
    dispersion: Dispersion | None = None
    margin: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            percentile=checks.finite("percentile", self.percentile, minimum=0),
            min_trials=checks.whole("min_trials", self.min_trials, minimum=1),
            warmup=checks.whole("warmup", self.warmup, minimum=0),
            margin=checks.finite("margin", self.margin, minimum=0),
        )
        if self.percentile > 100:
            raise checks.refuse("percentile", "between 0 and 100", self.percentile)
        if self.dispersion is not None:
            name = checks.one_of("dispersion", self.dispersion, ["std", "mad", "iqr"])
            self._set(dispersion=Dispersion(name))

    def cautions(self, settings: Settings) -> list[str]:
        return self._caution_if_too_late(
            settings, self.warmup, f"it waits for warmup={self.warmup}"
        )

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        progress = step if study.settings.ordered else len(trial.curve)
        return progress >= self.warmup and len(self._peers(study, step)) >= self.min_trials

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int:
        return max(after + 1, self.warmup)

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if not self.judges(study, trial, step):
            return Continue()
        peers, direction = self._peers(study, step), study.directions[self.objective_index]
        value = trial.as_ranked(values)[self.objective_index]
        bar = peers.percentile(self.percentile)
        slack = (
            self.margin * peers.spread(self.dispersion) if self.dispersion and self.margin else 0
        )
        if rank_key(value, direction) <= rank_key(bar + slack, "minimize"):
            return Continue()
        name = "the median" if self.percentile == 50 else f"percentile {self.percentile:g}"
        eased = f", by more than {self.margin:g} x {self.dispersion} ({show(slack)})"
        return Prune(
            f"{at_step(study.unit, step)}{show(value)} was worse than "
            f"{show(as_loss(bar, direction))}, {name} of {count(len(peers), 'completed trial')}"
            f"{eased if self.dispersion else ''}."
        )

    def _peers(self, study: StudyView, step: int) -> SortedLosses:
        index = self.objective_index
        return study.index((_Completed, index), lambda: _Completed(index)).at(study, step)


class _Completed:
    """An index of the complete trials that count. A step's losses are gathered when asked for."""

    def __init__(self, objective_index: int) -> None:
        self._objective_index = objective_index
        self._trials: list[TrialView] = []
        # Each member's last step, which moves if it trains on to a raised horizon.
        self._members: dict[int, int | None] = {}
        self._steps: set[int] = set()
        # By step: the losses, and how many of `_trials` they hold.
        self._samples: dict[int, tuple[SortedLosses, int]] = {}

    def update(self, study: StudyView, trial: TrialView) -> None:
        number = trial.number
        belongs = trial.state is TrialState.COMPLETE and trial.counts and trial.feasible
        if number in self._members and not (belongs and self._members[number] == trial.last_step):
            del self._members[number]
            self._trials = [other for other in self._trials if other.number != number]
            self._samples.clear()
        if belongs and number not in self._members:
            self._members[number] = trial.last_step
            self._trials.append(trial)
            self._steps.update(trial.curve.steps)

    def at(self, study: StudyView, step: int) -> SortedLosses:
        if step not in self._steps:
            return SortedLosses()
        sample, taken = self._samples.get(step) or (SortedLosses(), 0)
        direction = study.directions[self._objective_index]
        for trial in self._trials[taken:]:
            if values := trial.curve.at(step):
                sample.add(as_loss(values[self._objective_index], direction))
        self._samples[step] = (sample, len(self._trials))
        return sample

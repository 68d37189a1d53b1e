"""Patience around another scheduler."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial, wraps
from typing import Any

from forktune.core import checks
from forktune.core.capabilities import (
    Capabilities,
)
from forktune.core.decisions import Continue, Decision, Pause, Prune, Reprieve
from forktune.core.ranking import Direction, rank_key
from forktune.core.records import TrialView
from forktune.core.scheduler import (
    PopulationDecision,
    PopulationReport,
    Scheduler,
    capabilities_of,
)
from forktune.core.settings import Settings
from forktune.core.view import StudyView
from forktune.core.wording import at_step, count, show
from forktune.schedulers.base import BuiltInScheduler
from forktune.schedulers.running_summary import running_summary


def _inners(hook: str) -> Any:
    """Return a method that passes its call on to the inner scheduler."""

    @wraps(getattr(Scheduler, hook))
    def passed_on(self: "Patient", *arguments: Any, **named: Any) -> Any:
        return getattr(self.inner, hook)(*arguments, **named)

    return passed_on


@dataclass(frozen=True)
class Patient(BuiltInScheduler):
    """Holds back `inner`'s prunes for as long as a trial improves.

    A trial has stopped improving when none of its last `patience` reports beats its best before
    them by more than `min_delta`. So a flat curve has stopped, and NaN never improves. A prune that
    was held back applies once the trial stops, unless `inner` has judged it again and let it pass.
    Pauses, forks and all other hooks are `inner`'s, as is the objective unless one is given.

    >>> import forktune as ft
    >>> study = ft.Study("patient", storage=":memory:", scheduler=ft.Patient(ft.AshaPruner(5), 2))
    >>> _ = study.ask().report(0.1, 5)
    >>> slow = study.ask()
    >>> [slow.report(1.0, step).stops for step in (5, 6, 7)]
    [False, False, True]
    """

    stored_name = "Patient"
    revision = 1

    inner: Scheduler
    patience: int
    _: KW_ONLY
    min_delta: float = 0.0
    objective_index: int = None  # type: ignore[assignment]  # None takes the inner's.

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Scheduler):
            raise checks.refuse("inner", "a scheduler, such as MedianPruner()", self.inner)
        if self.objective_index is None:
            self._set(objective_index=self.inner.objective_index)
        super().__post_init__()
        self._set(
            patience=checks.whole("patience", self.patience, minimum=0),
            min_delta=checks.finite("min_delta", self.min_delta, minimum=0),
        )

    @property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        return capabilities_of(self.inner)

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        return self._delay_prune(
            study, trial, step, self.inner.on_report(study, trial, step, values)
        )

    def on_population_report(
        self, study: StudyView, reports: Sequence[PopulationReport]
    ) -> list[PopulationDecision]:
        steps = {report.trial.number: report.step for report in reports}
        return [
            PopulationDecision(
                each.trial,
                self._delay_prune(
                    study, study.trials[each.trial], steps[each.trial], each.decision
                ),
            )
            for each in self.inner.on_population_report(study, reports)
        ]

    def _delay_prune(
        self, study: StudyView, trial: TrialView, step: int, decision: Decision
    ) -> Decision:
        verdict = None
        if isinstance(decision, Prune):
            verdict = decision.reason
        elif isinstance(decision, Continue):
            if trial.delayed_verdict and not self.inner.judges(study, trial, step):
                verdict = trial.delayed_verdict
        elif isinstance(decision, Pause) and decision.else_prune and not trial.resumable:
            if self._stagnation(study, trial):
                return decision
            verdict = decision.reason
        if verdict is None:
            return decision
        if stagnation := self._stagnation(study, trial):
            return Prune(f"{at_step(study.unit, step)}{stagnation}. {verdict}")
        return Reprieve(verdict)

    def _stagnation(self, study: StudyView, trial: TrialView) -> str | None:
        """Describe how the trial has stopped improving, or return None if it has not."""
        if not self.patience:
            return "patience is 0"
        if len(trial.curve) <= self.patience:
            return None
        index, direction = self.objective_index, study.directions[self.objective_index]
        bests = running_summary(
            study, trial, (_BestSoFar, index), lambda: _BestSoFar(index, direction)
        ).values
        before = bests[-self.patience - 1]
        is_nan, loss = rank_key(before, direction)
        if rank_key(bests[-1], direction) < (is_nan, loss - self.min_delta):
            return None
        margin = f" by more than {show(self.min_delta)}" if self.min_delta else ""
        return f"it had not improved on {show(before)}{margin} for {count(self.patience, 'report')}"

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self.inner.check(settings)

    def cautions(self, settings: Settings) -> Iterable[str]:
        # Only prunes are held back, so one that also pauses or forks still acts.
        only_prunes = not self.capabilities.pauses and self.capabilities.forks is False
        cause = f"it holds prunes back for patience={self.patience}"
        own = self._caution_if_too_late(settings, self.patience + 1, cause) if only_prunes else []
        return [*self.inner.cautions(settings)] or own

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        if trial.delayed_verdict:
            return after + 1
        return self.inner.next_decision_step(study, trial, after)

    before_report = _inners("before_report")
    can_replay = _inners("can_replay")
    cautions_after = _inners("cautions_after")
    check_limits = _inners("check_limits")
    default_sampler = _inners("default_sampler")
    default_score = _inners("default_score")
    fork_points = _inners("fork_points")
    judges = _inners("judges")
    may_donate = _inners("may_donate")
    needs_checkpoint = _inners("needs_checkpoint")
    on_trial_end = _inners("on_trial_end")
    restore_state = _inners("restore_state")
    resume_candidates = _inners("resume_candidates")
    state = _inners("state")
    wants_new_trial = _inners("wants_new_trial")


class _BestSoFar:
    """A trial's best value after each of its reports."""

    def __init__(self, objective_index: int, direction: Direction) -> None:
        self._objective_index = objective_index
        self._key = partial(rank_key, direction=direction)
        self.values: list[float] = []

    def add(self, step: int, values: tuple[float, ...]) -> None:
        self.values.append(min([*self.values[-1:], values[self._objective_index]], key=self._key))

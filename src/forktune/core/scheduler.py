"""The interface that schedulers implement."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from forktune.core.capabilities import (
    Capabilities,
    FanReportMode,
    PopulationReportMode,
    ScriptedSchedulerCapability,
)
from forktune.core.decisions import Command, Decision
from forktune.core.errors import SchedulerError
from forktune.core.plugin import Plugin
from forktune.core.records import TrialView
from forktune.core.result import FrozenTrial
from forktune.core.sampler import Sampler
from forktune.core.settings import Limits, SchedulerState, Score, Settings
from forktune.core.view import StudyView


class _Declared:
    """Reads the field of `capabilities` that it is named after, unless something overrides it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, scheduler: Any, owner: Any) -> Any:
        return getattr((owner if scheduler is None else scheduler).capabilities, self._name)


@dataclass(frozen=True, slots=True)
class PopulationReport:
    """A member at the barrier, with the report that it paused on."""

    trial: TrialView
    step: int
    values: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class PopulationDecision:
    """The decision for one member at the barrier."""

    trial: int
    decision: Decision


class Scheduler(Plugin, ABC):
    """Decides the fate of trials. Only `on_report` is required.

    Hooks read the view and return values; the engine carries them out. They run inside the
    study's lock, and one that raises undoes the request and ends the run.

    The defaults are safe rather than cheap: state is saved at every report and kept. A scheduler
    that only prunes should set `capabilities = Capabilities(forks=False, pauses=False)`.
    """

    capabilities: Capabilities = Capabilities()
    """What it may do and needs. Set it on the class or the instance, or make it a property."""
    forks: Any = _Declared()
    """`capabilities.forks`. A subclass may set this instead."""
    pauses: Any = _Declared()
    """`capabilities.pauses`. A subclass may set this instead."""

    objective_index: int = 0
    """The objective that it ranks by."""

    @abstractmethod
    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        """Judge a report that `study` already holds. Final and repeated reports never come."""

    def before_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> None:
        """Prepare for a report that `study` does not hold yet. In a fan it is one replicate's.

        Slow work that goes through `study.computed` here runs outside the study's lock.
        """

    def on_trial_end(self, study: StudyView, trial: FrozenTrial) -> Iterable[Command]:
        """Return commands to carry out, now that a trial is complete, pruned or failed.

        It is not called for a trial that the user stops, discards or adds.
        """
        return ()

    def resume_candidates(self, study: StudyView) -> Iterable[Command]:
        """Return commands for a free worker, best first. They run until one gives it work."""
        return ()

    def on_population_report(
        self, study: StudyView, reports: Sequence[PopulationReport]
    ) -> Iterable[PopulationDecision]:
        """Decide from one snapshot, once every member has paused. Those left out stay paused."""
        raise SchedulerError(f"{type(self).__name__} does not decide for whole populations.")

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        """Whether Continue at `step` is a verdict, rather than a step that it does not look at."""
        return True

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        """Return the first step past `after` at which it may act, if any. A fan meets there."""
        return after + 1

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        """Whether it may pause or copy the trial at `step`. Asked before the report is held."""
        return bool(self.pauses) or self.forks is not False

    def may_donate(self, study: StudyView, trial: TrialView, step: int) -> bool:
        """Whether a fork may yet want the trial's checkpoint at `step`. If not, it can go."""
        return self.forks is not False

    def fork_points(self, horizon: int) -> int:
        """Return how often one trial can be forked. It sets the default of `max_forks`."""
        return horizon

    def check_limits(self, limits: Limits) -> None:
        """Raise `InvalidArgumentError` if it cannot work within a run's limits."""

    def wants_new_trial(self, study: StudyView) -> bool:
        """Whether a free worker should start a new trial, rather than wait for running ones."""
        return True

    def can_replay(self, revision: int, settings: Settings) -> bool:
        """Whether an earlier revision decided as this one does in such a study, for `verify`."""
        return False

    def default_sampler(self) -> Sampler | None:
        """Return the sampler for a new study that names none."""
        return None

    def default_score(self) -> Score:
        """Return the `score` of a new study that names none, if that study can have it."""
        return "last"

    def state(self) -> SchedulerState | None:
        """Return any memory that the view does not hold. It is stored with each decision."""
        return None

    def restore_state(self, state: SchedulerState) -> None:
        """Restore the memory that `state()` returned, in this process or another."""
        raise SchedulerError(f"{type(self).__name__} cannot restore a state of {state.kind!r}.")

    def needs_trials(self) -> bool:
        """Return `capabilities.needs_trials`."""
        return self.capabilities.needs_trials

    def fan_report_mode(self) -> FanReportMode:
        """Return `capabilities.fans` as a mode."""
        return FanReportMode.AGGREGATE if self.capabilities.fans else FanReportMode.UNSUPPORTED

    def population_report_mode(self) -> PopulationReportMode:
        """Return `capabilities.synchronous` as a mode."""
        modes = PopulationReportMode
        return modes.SYNCHRONOUS if self.capabilities.synchronous else modes.UNSUPPORTED

    def scripted_capability(self) -> ScriptedSchedulerCapability:
        """Return `capabilities.scripted`."""
        return self.capabilities.scripted


def capabilities_of(scheduler: Scheduler) -> Capabilities:
    """Return its capabilities, with any that it gives by overriding one of the six accessors."""
    return Capabilities(
        forks=scheduler.forks,
        pauses=scheduler.pauses,
        needs_resuming=scheduler.capabilities.needs_resuming,
        needs_trials=scheduler.needs_trials(),
        fans=scheduler.fan_report_mode() is FanReportMode.AGGREGATE,
        synchronous=scheduler.population_report_mode() is PopulationReportMode.SYNCHRONOUS,
        scripted=scheduler.scripted_capability(),
    )

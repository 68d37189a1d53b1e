"""The interface that schedulers implement."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from forktune.core.decisions import Command, Decision
from forktune.core.errors import SchedulerError
from forktune.core.plugin import Plugin
from forktune.core.records import TrialView
from forktune.core.results import FrozenTrial
from forktune.core.sampler import Sampler
from forktune.core.settings import SchedulerState
from forktune.core.view import StudyView


class FanReportMode(StrEnum):
    """Whether a scheduler can judge a trial on one aggregate of several seeds."""

    UNSUPPORTED = "unsupported"
    AGGREGATE = "aggregate"


class PopulationReportMode(StrEnum):
    """Whether paused trials stand at a barrier, to be decided together."""

    UNSUPPORTED = "unsupported"
    SYNCHRONOUS = "synchronous"


class ScriptedSchedulerCapability(StrEnum):
    """Whether a new process can make the scheduler again from the log alone."""

    UNSUPPORTED = "unsupported"
    STATELESS = "stateless"
    STATEFUL = "stateful"


@dataclass(frozen=True, slots=True)
class PopulationReport:
    """A member at the barrier, with the report that it paused on."""

    trial: TrialView
    step: int
    values: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class PopulationDecision:
    trial: int
    decision: Decision


class Scheduler(Plugin, ABC):
    """Decides the fate of trials. Only `on_report` is required.

    Hooks read the view and return values; the engine carries them out. They run inside the
    study's lock, and one that raises undoes the request and ends the run.

    The defaults are safe rather than cheap: state is saved at every report and kept. A scheduler
    that only prunes should set `forks = pauses = False`.
    """

    # None means that it might, so checkpoints are kept but `max_forks` is not demanded.
    forks: bool | None = None
    pauses: bool = True
    # The objective that it ranks by.
    objective_index: int = 0

    @abstractmethod
    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        """Judge a report that `study` already holds. Final and repeated reports never come."""

    def on_trial_end(self, study: StudyView, trial: FrozenTrial) -> Iterable[Command]:
        """Called once for each trial that is complete, pruned or failed."""
        return ()

    def resume_candidates(self, study: StudyView) -> Iterable[Command]:
        """Work for a free worker, best first. Commands are carried out until one gives it some."""
        return ()

    def population_report_mode(self) -> PopulationReportMode:
        return PopulationReportMode.UNSUPPORTED

    def on_population_report(
        self, study: StudyView, reports: Sequence[PopulationReport]
    ) -> Iterable[PopulationDecision]:
        """Decide from one snapshot, once every member has paused. Those left out stay paused."""
        raise SchedulerError(f"{type(self).__name__} does not decide for whole populations.")

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        """Whether Continue at `step` is a verdict, rather than a step that it does not look at."""
        return True

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        """The first step past `after` at which it may act, if any. A fan meets there."""
        return after + 1

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        """Whether it may pause or copy the trial at `step`. Asked before the report is held."""
        return self.pauses or self.forks is not False

    def may_donate(self, study: StudyView, trial: TrialView, step: int) -> bool:
        """Whether a fork may yet want the trial's checkpoint at `step`. If not, it can go."""
        return self.forks is not False

    def fork_points(self, horizon: int) -> int:
        """How often one trial can be forked on its way. It sets the default of `max_forks`."""
        return horizon

    def needs_trials(self) -> bool:
        """Whether `run` must be told the size of the population."""
        return False

    def default_sampler(self) -> Sampler | None:
        """The sampler for a new study that names none."""
        return None

    def fan_report_mode(self) -> FanReportMode:
        """A study with replicates is refused unless this is `AGGREGATE`."""
        return FanReportMode.UNSUPPORTED

    def scripted_capability(self) -> ScriptedSchedulerCapability:
        return ScriptedSchedulerCapability.UNSUPPORTED

    def state(self) -> SchedulerState | None:
        """Memory that the view does not hold. It is committed with each decision."""
        return None

    def restore_state(self, state: SchedulerState) -> None:
        """Take up what `state()` returned, in this process or another."""
        raise SchedulerError(f"{type(self).__name__} cannot restore a state of {state.kind!r}.")

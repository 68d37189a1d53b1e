"""The interface that schedulers implement."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from inspect import getattr_static
from typing import TYPE_CHECKING, Any

from forktune.core.capabilities import Capabilities, Declaration, DeclaredFlag, declared_by
from forktune.core.capabilities import FanReportMode as FanReportMode
from forktune.core.capabilities import PopulationReportMode as PopulationReportMode
from forktune.core.capabilities import ScriptedSchedulerCapability as ScriptedSchedulerCapability
from forktune.core.decisions import Command, Decision
from forktune.core.errors import SchedulerError
from forktune.core.plugin import Plugin
from forktune.core.records import TrialView
from forktune.core.results import FrozenTrial
from forktune.core.sampler import Sampler
from forktune.core.settings import Limits, SchedulerState, Settings
from forktune.core.view import StudyView

_OLDER_NAMES = (
    "forks",
    "pauses",
    "needs_trials",
    "fan_report_mode",
    "population_report_mode",
    "scripted_capability",
)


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

    _declaration = Declaration(Capabilities())

    if TYPE_CHECKING:
        capabilities: Capabilities
        """What it may do and what it needs. Set it on the class or the instance, or make it a
        property. Where a subclass overrides `forks`, `pauses`, `needs_trials`, `fan_report_mode`,
        `population_report_mode` or `scripted_capability`, that is reflected here."""
        forks: bool | None
        """The same as `capabilities.forks`."""
        pauses: bool
        """The same as `capabilities.pauses`."""
    else:
        capabilities = _declaration
        forks = DeclaredFlag("forks")
        pauses = DeclaredFlag("pauses")

    objective_index: int = 0
    """The objective that it ranks by."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        declaration = getattr_static(cls, "capabilities")
        if isinstance(declaration, Capabilities):
            # A whole new value also takes the place of the flags that a base class overrode.
            for name in set(_OLDER_NAMES) - vars(cls).keys():
                if getattr_static(cls, name) is not vars(Scheduler)[name]:
                    setattr(cls, name, vars(Scheduler)[name])
        if not isinstance(declaration, Declaration):
            declaration = Declaration(declaration, getattr_static(cls, "_declaration"))
            cls.capabilities = declaration  # type: ignore[assignment]
        cls._declaration = declaration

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
        return self.pauses or self.forks is not False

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

    def state(self) -> SchedulerState | None:
        """Return any memory that the view does not hold. It is stored with each decision."""
        return None

    def restore_state(self, state: SchedulerState) -> None:
        """Restore the memory that `state()` returned, in this process or another."""
        raise SchedulerError(f"{type(self).__name__} cannot restore a state of {state.kind!r}.")

    def needs_trials(self) -> bool:
        """Return `capabilities.needs_trials`."""
        return declared_by(self).needs_trials

    def fan_report_mode(self) -> FanReportMode:
        """Return `capabilities.fans` as a mode."""
        return FanReportMode.AGGREGATE if declared_by(self).fans else FanReportMode.UNSUPPORTED

    def population_report_mode(self) -> PopulationReportMode:
        """Return `capabilities.synchronous` as a mode."""
        modes = PopulationReportMode
        return modes.SYNCHRONOUS if declared_by(self).synchronous else modes.UNSUPPORTED

    def scripted_capability(self) -> ScriptedSchedulerCapability:
        """Return `capabilities.scripted`."""
        return declared_by(self).scripted

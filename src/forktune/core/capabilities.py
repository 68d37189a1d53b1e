"""What a scheduler tells the engine about itself, and the older names for the same facts."""

from enum import StrEnum
from typing import Any

from msgspec import Struct, structs

from forktune.core import checks


class FanReportMode(StrEnum):
    """Whether a scheduler can judge a trial on one aggregate of several seeds."""

    UNSUPPORTED = "unsupported"
    AGGREGATE = "aggregate"


class PopulationReportMode(StrEnum):
    """Whether paused trials wait at a barrier, to be decided together."""

    UNSUPPORTED = "unsupported"
    SYNCHRONOUS = "synchronous"


class ScriptedSchedulerCapability(StrEnum):
    """Whether a new process can make the scheduler again from the log alone."""

    UNSUPPORTED = "unsupported"
    STATELESS = "stateless"
    STATEFUL = "stateful"


class Capabilities(Struct, frozen=True, kw_only=True):
    """What a scheduler may do, and what it needs. The defaults are safe rather than cheap.

    A scheduler that only prunes declares `Capabilities(forks=False, pauses=False)`, so that no
    checkpoint is saved for it.
    """

    forks: bool | None = None
    """Whether it forks. None means that it might: checkpoints are kept, but a run is not asked
    for `max_forks`."""
    pauses: bool = True
    """Whether it pauses trials."""
    needs_trials: bool = False
    """Whether a run must be given `trials=`, the size of the population."""
    fans: bool = False
    """Whether it can judge the aggregate of several seeds. If not, `replicates=` is refused."""
    synchronous: bool = False
    """Whether `on_population_report` decides for all members, once every one has paused."""
    scripted: ScriptedSchedulerCapability = ScriptedSchedulerCapability.UNSUPPORTED
    """Whether the `ask` and `tell` commands, each a new process, can make it again."""

    def replace(self, **changes: Any) -> "Capabilities":
        """Return a copy with some fields changed."""
        return structs.replace(self, **changes)


class Declaration:
    """The `capabilities` attribute of a scheduler class.

    The six older names, such as `forks` and `needs_trials()`, read what was declared, unless a
    subclass overrides them. Reading `capabilities` gathers those six, so that the two agree.
    """

    def __init__(self, declared: object, inherited: "Declaration | None" = None) -> None:
        self._property: Any = declared if hasattr(declared, "__get__") else None
        self.constant: Capabilities = (
            inherited.constant if self._property and inherited else _checked(declared)
        )

    def declared(self, scheduler: Any) -> Capabilities:
        """Return what a property, the instance or else the class declares."""
        if self._property:
            return _checked(self._property.__get__(scheduler, type(scheduler)))
        found: Capabilities = scheduler.__dict__.get("capabilities", self.constant)
        return found

    def __get__(self, scheduler: Any, owner: Any = None) -> Capabilities:
        if scheduler is None:
            return self.constant
        if declaration_of(type(scheduler)) is not self:  # Reached through `super()`.
            return self.declared(scheduler)
        return Capabilities(
            forks=scheduler.forks,
            pauses=scheduler.pauses,
            needs_trials=scheduler.needs_trials(),
            fans=scheduler.fan_report_mode() is FanReportMode.AGGREGATE,
            synchronous=scheduler.population_report_mode() is PopulationReportMode.SYNCHRONOUS,
            scripted=scheduler.scripted_capability(),
        )

    def __set__(self, scheduler: Any, declared: Capabilities) -> None:
        vars(scheduler)["capabilities"] = _checked(declared)


class DeclaredFlag:
    """An attribute that reads one field of the declared capabilities, unless it is overridden."""

    def __init__(self, field: str) -> None:
        self._field = field

    def __get__(self, scheduler: Any, owner: Any) -> Any:
        declaration = declaration_of(owner)
        declared = declaration.constant if scheduler is None else declaration.declared(scheduler)
        return getattr(declared, self._field)


def declaration_of(kind: type) -> Declaration:
    """Return the declaration that a scheduler class has or inherits."""
    found: Declaration = vars(kind)["_declaration"]
    return found


def declared_by(scheduler: object) -> Capabilities:
    """Return what a scheduler declares, whatever older names it overrides."""
    return declaration_of(type(scheduler)).declared(scheduler)


def _checked(declared: object) -> Capabilities:
    if not isinstance(declared, Capabilities):
        raise checks.refuse("capabilities", "a forktune.schedulers.Capabilities", declared)
    return declared

"""What the built-in schedulers have in common."""

from dataclasses import dataclass, field

from forktune.core import checks
from forktune.core.capabilities import Capabilities, ScriptedSchedulerCapability
from forktune.core.errors import InvalidArgumentError
from forktune.core.scheduler import Scheduler
from forktune.core.settings import Settings
from forktune.core.wording import Caution, count


@dataclass(frozen=True)
class BuiltInScheduler(Scheduler):
    """A scheduler that is a frozen dataclass of its arguments. By default it only prunes."""

    capabilities = Capabilities(
        forks=False, pauses=False, fans=True, scripted=ScriptedSchedulerCapability.STATELESS
    )
    objective_index: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        self._set(objective_index=checks.whole("objective_index", self.objective_index, minimum=0))

    def check(self, settings: Settings) -> None:
        if self.objective_index >= len(settings.directions):
            raise InvalidArgumentError(
                f"objective_index={self.objective_index} is out of range: the study has "
                f"{len(settings.directions)} objective(s), counted from 0."
            )

    def _set(self, **checked: object) -> None:
        """Store arguments in their checked form, although the dataclass is frozen."""
        vars(self).update(checked)

    def _caution_if_too_late(self, settings: Settings, step: int, cause: str) -> list[str]:
        """Return a warning if it cannot act before `step`, and by then every trial is done."""
        if settings.horizon is None or step < settings.horizon:
            return []
        return [
            Caution(
                "never-acts",
                f"{type(self).__name__} can never act in this study: {cause}, and a trial is done "
                f"at the horizon of {count(settings.horizon, settings.unit)}. Lower that setting, "
                "or choose another scheduler.",
            )
        ]

    def _require_meetings_at(self, settings: Settings, first: int, what: str) -> None:
        """Raise unless a fan meets at every decision step. Those are multiples of `first`."""
        if (interval := settings.fan_sync_steps) and first % interval:
            raise InvalidArgumentError(
                f"fan_sync_steps={interval} misses {type(self).__name__}'s {what} at {first}. "
                f"Leave it out, or make it {first} or a divisor of that."
            )

    def _require_rising_steps(self, settings: Settings) -> None:
        if not settings.ordered:
            raise InvalidArgumentError(
                f"{type(self).__name__} compares trials along rising steps, but with "
                "unit='instance' steps are ids in any order. Use another unit or scheduler."
            )

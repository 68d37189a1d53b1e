"""What the built-in schedulers have in common."""

from dataclasses import dataclass, field

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.scheduler import FanReportMode, Scheduler, ScriptedSchedulerCapability
from forktune.core.settings import Settings


@dataclass(frozen=True)
class BuiltInScheduler(Scheduler):
    """A frozen value that the log can make again. Unless it says otherwise, it only prunes."""

    forks = False
    pauses = False
    objective_index: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        self._set(objective_index=checks.whole("objective_index", self.objective_index, minimum=0))

    def check(self, settings: Settings) -> None:
        if self.objective_index >= len(settings.directions):
            raise InvalidArgumentError(
                f"objective_index={self.objective_index} is out of range: the study has "
                f"{len(settings.directions)} objective(s), counted from 0."
            )

    def fan_report_mode(self) -> FanReportMode:
        return FanReportMode.AGGREGATE

    def scripted_capability(self) -> ScriptedSchedulerCapability:
        return ScriptedSchedulerCapability.STATELESS

    def _set(self, **checked: object) -> None:
        """Store arguments in their checked form, past the dataclass's freeze."""
        vars(self).update(checked)

    def _require_meetings_at(self, settings: Settings, first: int, what: str) -> None:
        """Each of its decision steps is a multiple of `first`, and a fan must meet at them all."""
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

"""What the fold knows of a call of `Study.run`. It is for displays: no decision reads it."""

from dataclasses import dataclass

from forktune.core.settings import Limits


@dataclass(slots=True)
class RunRecord:
    limits: Limits
    patience: int | None
    # Seconds since the epoch, by its driver's clock.
    began_at: float | None
    # What the study had by then.
    trials_before: int
    steps_before: int
    cost_before: float
    ended_at: float | None = None
    # As in `RunSummary`, or "interrupted" or "error" if it returned none.
    stopped_by: str | None = None
    reason: str | None = None

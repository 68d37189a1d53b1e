"""`Trial`, which an objective holds, and the running attempt that does its work."""

from forktune.trial.attached import Together
from forktune.trial.attempt import Files, Link, RunningAttempt, Unwind
from forktune.trial.trial import Trial, attempt_of

__all__ = ["Files", "Link", "RunningAttempt", "Together", "Trial", "Unwind", "attempt_of"]

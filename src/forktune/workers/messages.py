"""What a worker and its driver say to each other, besides the engine's requests and replies.

The worker always speaks first, and the driver answers each message once.
"""

from dataclasses import dataclass

from forktune.storage.checkpoints import CheckpointStore
from forktune.workers.objective import Ending


@dataclass(frozen=True)
class Booted:
    """The worker has started. Answered with `Setup`."""


@dataclass(frozen=True)
class Setup:
    """What a worker needs before its first attempt."""

    objective: bytes
    store: CheckpointStore
    argv: list[str]


@dataclass(frozen=True)
class LoadFailed:
    """The objective could not be unpickled."""

    error: str


@dataclass(frozen=True)
class Idle:
    """The worker wants work, and says how its last attempt ended. Answered with an `Assignment`."""

    ending: Ending | None = None


@dataclass(frozen=True)
class Notice:
    """A warning for the user, which is shown once for each `topic`."""

    topic: str
    message: str


@dataclass(frozen=True)
class CtrlC:
    """The objective raised KeyboardInterrupt, which ends the run as it would inline."""

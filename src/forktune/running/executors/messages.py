"""What a worker and its driver say to each other, besides the engine's requests and replies.

The worker always speaks first, and the driver answers each message once.
"""

from dataclasses import dataclass
from typing import Any

from forktune.checkpoints.store import CheckpointStore
from forktune.diagnostics.codes import Code
from forktune.running.objective import Ending
from forktune.running.script.surroundings import Surroundings


@dataclass(frozen=True)
class Booted:
    """The worker has started. Answered with `Setup`."""


@dataclass(frozen=True)
class Setup:
    """What a worker needs before its first attempt."""

    # The objective and `worker_setup`, pickled together.
    objective: bytes
    store: CheckpointStore
    surroundings: Surroundings
    has_worker_setup: bool
    # How many workers the run had started before this one.
    ordinal: int = 0


@dataclass(frozen=True)
class LoadFailed:
    """The worker cannot train. `error` is the message for the user."""

    error: str


@dataclass(frozen=True)
class Idle:
    """The worker wants work, and says how its last attempt ended. Answered with an `Assignment`."""

    ending: Ending | None = None
    # What has befallen its job, and may have caused that ending. The executor fills it in.
    trouble: str | None = None


@dataclass(frozen=True)
class Notice:
    """A warning for the user."""

    code: Code
    message: str


@dataclass(frozen=True)
class CtrlC:
    """The objective raised KeyboardInterrupt, which ends the run as it would inline."""


@dataclass(frozen=True)
class Logged:
    """A log record, for the handlers that the driver's logger of this name has."""

    logger: str
    record: dict[str, Any]

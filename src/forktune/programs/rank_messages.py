"""What the processes of a Python program say to its supervisor, besides the engine's requests.

Each message is sent as (rank, ranks, message), and is answered once.
"""

from dataclasses import dataclass

from forktune.core.errors import ForktuneError
from forktune.core.requests import Assignment, Finish
from forktune.storage.checkpoints import CheckpointStore

SOCKET_VARIABLE, VERSION_VARIABLE = "FORKTUNE_SOCKET", "FORKTUNE_VERSION"


@dataclass(frozen=True)
class Hello:
    """Answered with `Welcome`."""


@dataclass(frozen=True)
class Welcome:
    assignment: Assignment
    store: CheckpointStore
    # Since the attempt began.
    seconds: float


@dataclass(frozen=True)
class SharedFolder:
    """Asks for the checkpoint that all ranks fill for their next report, after so many."""

    reports: int


@dataclass(frozen=True)
class AwaitRanks:
    """From rank 0. Once all others are at this step, it is told if their shards are whole."""

    step: int


@dataclass(frozen=True)
class AwaitDecision:
    """From any other rank. Answered with the decision on rank 0's report at this step."""

    step: int
    is_whole: bool


@dataclass(frozen=True)
class Fault:
    """The storage has failed, which must not fail the trial."""

    error: ForktuneError


@dataclass(frozen=True)
class Goodbye:
    """The process is exiting without an error. `finish` ends the attempt if the program does."""

    finish: Finish | None

"""What the processes of a Python program say to its supervisor, besides the engine's requests.

Each message is sent as (place, message), and is answered once.
"""

import signal
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from forktune.checkpoints.store import CheckpointStore
from forktune.core.errors import ForktuneError
from forktune.core.requests import Assignment, Finish
from forktune.running.signals import sigint_ends_the_job


def preemption_signals() -> list[signal.Signals]:
    """Return the signals by which this batch system ends a job. LSF begins with SIGINT."""
    return [signal.SIGTERM, *[signal.SIGINT] * sigint_ends_the_job()]


@dataclass(frozen=True)
class Hello:
    """Answered with `Welcome`."""

    machine: str


@dataclass(frozen=True)
class Welcome:
    assignment: Assignment
    store: CheckpointStore
    # Since the attempt began.
    seconds: float
    grace: float
    # A folder in the store. A rank that does not see it would save where no other can load.
    landmark: Path


@dataclass(frozen=True)
class SharedFolder:
    """Asks for the checkpoint that all ranks fill for their next report, after so many."""

    reports: int


@dataclass(frozen=True)
class AwaitJoining:
    """Answered once every rank has joined. One that never does would train on other parameters."""


@dataclass(frozen=True)
class AwaitRanks:
    """From rank 0. Once all others are at this step, it is told if their shards are whole.

    They are then answered with the `instruction`, if there is one, and ask again when it is done.
    """

    step: int
    instruction: object = None


@dataclass(frozen=True)
class AwaitDecision:
    """From any other rank. Answered with the decision on rank 0's report at this step."""

    step: int
    is_whole: bool


Await: TypeAlias = AwaitJoining | AwaitRanks | AwaitDecision


@dataclass(frozen=True)
class Signalled:
    """The process got one of the `preemption_signals`. Answered with whether to stay and save."""


@dataclass(frozen=True)
class Fault:
    """The storage has failed, which must not fail the trial."""

    error: ForktuneError


@dataclass(frozen=True)
class Goodbye:
    """The process is exiting by itself. `finish` ends the attempt if the program does."""

    finish: Finish | None
    raised: bool = False

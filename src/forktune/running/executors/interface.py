"""`Executor`: what the pool needs in order to start workers and talk to them.

An executor only moves messages. `messages.py` says what they mean, and the pool answers
them, so a new executor implements these two protocols and nothing else.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar


@dataclass(frozen=True)
class WorkerDied:
    """Received in place of a message from a worker that has died."""


class WorkerHandle(Protocol):
    """The driver's end of one worker."""

    @property
    def seconds_left(self) -> float:
        """How long it may still train: infinity, unless its job has a wall time or is preempted."""

    def retire(self) -> None:
        """Start no other worker in its job, which has too little time left."""

    def send(self, reply: object) -> None:
        """Answer the worker's last message. If it has died, the next `receive` says so."""

    def stop(self, *, patience: float = 0, grace: float = 0) -> str:
        """Stop the worker, and return how it ended, as words that follow "Its worker".

        It has `patience` seconds to exit by itself, and then what it started has `grace` seconds.
        This blocks, so the pool calls it on another thread.
        """

    def kill(self) -> None:
        """Cut short a `stop` that is under way."""


Handle = TypeVar("Handle", bound=WorkerHandle)


class Executor(Protocol[Handle]):
    """Starts up to `size` workers, each of which runs `worker.serve`."""

    size: int

    @property
    def idle_seconds(self) -> float:
        """How long a worker may have nothing to do before it is given back."""

    @property
    def note(self) -> str:
        """What the progress display says of the workers, such as "2 jobs running, 6 queued"."""

    def start_worker(self, slot: int) -> Handle:
        """Start a worker without waiting for it. No two live workers have the same `slot`."""

    def receive(self, workers: Sequence[Handle], seconds: float) -> dict[Handle, object]:
        """Return the next message of each worker that has one. Wait `seconds` for the first."""

    def announce_preemption(self) -> None:
        """Tell the workers that the driver got SIGTERM. It is called from a signal handler."""

    def close(self) -> None:
        """Free what the executor holds, once all of its workers have stopped."""

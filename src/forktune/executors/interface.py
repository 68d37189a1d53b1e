"""What a pool needs of its workers, whether they are processes here or actors elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from forktune.workers.worker import Setup


@dataclass(frozen=True)
class Gone:
    """Heard in place of a message from a worker that has died."""


class Worker(Protocol):
    def reply(self, message: object) -> None: ...

    def end(self, *, patience: float = 0, grace: float = 0) -> str:
        """Stop it, and say how it went. It may be called from another thread.

        It has `patience` seconds to exit by itself, and then what it started has `grace` to.
        """

    def kill(self) -> None:
        """Cut short an `end` that is under way."""


W = TypeVar("W", bound=Worker)


class Crew(Protocol, Generic[W]):
    size: int
    setup: Setup

    def start(self, slot: int) -> W: ...

    def listen(self, workers: Sequence[W], seconds: float) -> dict[W, object]:
        """The next message of each that has one, waiting up to `seconds` for the first."""

    def announce_preemption(self) -> None:
        """Called from a signal handler."""

    def close(self) -> None: ...

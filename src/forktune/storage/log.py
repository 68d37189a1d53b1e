"""The interface of one study's log."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from forktune.storage.leases import Lease


class Log(ABC):
    """An append-only list of JSON bodies, and the leases beside it. One thread at a time."""

    # The database file, if there is one. Checkpoints go beside it by default.
    path: Path | None = None

    @abstractmethod
    def begin(self, *, durable: bool = False) -> None:
        """Wait for the study's write lock. A `durable` commit also survives a power cut."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None:
        """Undo the open transaction, if there is one."""

    @abstractmethod
    def read(self, start: int) -> Sequence[tuple[float, str]]:
        """The events from position `start` on. Needs no transaction."""

    @abstractmethod
    def append(self, start: int, rows: Sequence[tuple[float, str]]) -> None: ...

    @abstractmethod
    def leases(self) -> list[Lease]: ...

    @abstractmethod
    def renew(self, lease: Lease) -> None:
        """Store the lease, to expire its `seconds` from now."""

    @abstractmethod
    def drop_lease(self, owner: str) -> None: ...

    @abstractmethod
    def flush(self) -> None:
        """Make everything committed safe from a power cut."""

    @abstractmethod
    def close(self) -> None:
        """Let go of any connection. Later use makes a new one."""

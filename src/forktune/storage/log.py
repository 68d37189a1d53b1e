"""The interface of one study's log."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from forktune.storage.leases import Lease, this_host

# When an event was stored, in seconds since the epoch, and its JSON.
Row: TypeAlias = tuple[float, str]


class Head(NamedTuple):
    """Where a log ends. It is stored apart from the events, so that a lost or changed one shows."""

    length: int = 0
    # The CRC-32 of all the bodies.
    checksum: int = 0

    def after(self, rows: Sequence[Row]) -> "Head":
        checksum = self.checksum
        for _, body in rows:
            checksum = zlib.crc32(body.encode(), checksum)
        return Head(self.length + len(rows), checksum)


class Log(ABC):
    """An append-only list of events, with leases and a snapshot beside it. One thread at a time."""

    # How messages name the storage. It never holds a password.
    place: str
    # The database file, if there is one. Checkpoints go beside it by default.
    path: Path | None = None
    # Whether drivers on several hosts may use it.
    shared = False

    @property
    def host(self) -> str:
        """This host, as its leases name it. Within one, a pid says whether a driver lives."""
        return this_host()

    @abstractmethod
    def identity(self) -> str:
        """Return what tells this database from a copy of it, and stays the same if it is moved."""

    @abstractmethod
    def rename(self, name: str) -> None:
        """Give the study another name, in the open transaction. This log is then spent."""

    @abstractmethod
    def delete(self) -> None:
        """Remove the study, as the last step of the open transaction."""

    @abstractmethod
    def begin(self, *, hold: float = 60.0) -> Head:
        """Wait for the study's write lock.

        A storage that can take the lock back does so after `hold` silent seconds.
        """

    @abstractmethod
    def began_at(self) -> float:
        """When `begin` was called, by the clock that leases expire by."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None:
        """Undo the open transaction, if there is one."""

    @abstractmethod
    def head(self) -> Head:
        """Needs no transaction."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Sequence[Row]:
        """The events that it has from position `start` up to `stop`. Needs no transaction."""

    @abstractmethod
    def append(self, rows: Sequence[Row], head: Head) -> None:
        """Add the events that bring the log to `head`."""

    @abstractmethod
    def leases(self) -> list[Lease]: ...

    @abstractmethod
    def renew(self, lease: Lease) -> None:
        """Store the lease, to expire its `seconds` from now."""

    @abstractmethod
    def drop_lease(self, owner: str) -> None: ...

    def embed(self, ref: str, state: bytes) -> None:
        """Store a small checkpoint's pickle in the open transaction. A `shared` log takes none."""
        raise NotImplementedError

    def embedded(self, ref: str) -> bytes | None:
        return None

    def embedded_refs(self) -> set[str]:
        return set()

    def drop_embedded(self, refs: Iterable[str]) -> None:  # noqa: B027
        """Needs a transaction."""

    @abstractmethod
    def snapshot(self) -> bytes | None: ...

    @abstractmethod
    def snapshot_position(self) -> int:
        """How many events the snapshot stands for; 0 with none."""

    @abstractmethod
    def save_snapshot(self, position: int, data: bytes) -> None:
        """Replace the snapshot, in a transaction of its own."""

    @abstractmethod
    def study_names(self) -> list[str]:
        """Every study in the same storage, oldest first."""

    def sync(self, *, others_too: bool = False) -> None:  # noqa: B027
        """Make this log's commits safe from a power cut now, where a commit alone does not."""

    def flush(self) -> None:  # noqa: B027
        """As `sync`, and leave the storage's files tidy."""

    @abstractmethod
    def close(self) -> None:
        """Let go of any connection. Later use makes a new one."""

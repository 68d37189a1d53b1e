"""A log that lives as long as its process."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from forktune.storage.leases import Lease
from forktune.storage.log import Head, Log, Row

MEMORY = ":memory:"


class MemoryLog(Log):
    """It holds JSON too, so that a study behaves the same here as in a database."""

    place = MEMORY

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._head = Head()
        self._leases: dict[str, Lease] = {}
        self._states: dict[str, bytes] = {}
        self._before: tuple[Head, dict[str, Lease], dict[str, bytes]] | None = None

    def begin(self, *, hold: float = 60.0) -> Head:
        self._before = (self._head, self._leases, self._states)
        return self._head

    def identity(self) -> str:
        return MEMORY

    def rename(self, name: str) -> None:
        """Do nothing: it is found by no name."""

    def delete(self) -> None:
        self._rows, self._head = [], Head()

    def began_at(self) -> float:
        return time.time()

    def commit(self) -> None:
        self._before = None

    def rollback(self) -> None:
        if self._before:
            self._head, self._leases, self._states = self._before
            del self._rows[self._head.length :]
        self._before = None

    def head(self) -> Head:
        return self._head

    def read(self, start: int, stop: int) -> Sequence[Row]:
        return self._rows[start:stop]

    def append(self, rows: Sequence[Row], head: Head) -> None:
        self._rows += rows
        self._head = head

    def leases(self) -> list[Lease]:
        return list(self._leases.values())

    def renew(self, lease: Lease) -> None:
        renewed = replace(lease, expires=time.time() + lease.seconds)
        self._leases = self._leases | {lease.owner: renewed}

    def drop_lease(self, owner: str) -> None:
        self._leases = {key: lease for key, lease in self._leases.items() if key != owner}

    def embed(self, ref: str, state: bytes) -> None:
        self._states = self._states | {ref: state}

    def embedded(self, ref: str) -> bytes | None:
        return self._states.get(ref)

    def embedded_refs(self) -> set[str]:
        return set(self._states)

    def drop_embedded(self, refs: Iterable[str]) -> None:
        self._states = {ref: self._states[ref] for ref in self._states.keys() - refs}

    def snapshot(self) -> None:
        return None

    def snapshot_position(self) -> int:
        """Nobody else will open it, so a snapshot is never due."""
        return self._head.length

    def save_snapshot(self, position: int, data: bytes) -> None:
        pass

    def study_names(self) -> list[str]:
        return []

    def close(self) -> None:
        pass

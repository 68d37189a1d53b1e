"""A log that lives as long as its process."""

import time
from collections.abc import Sequence
from dataclasses import replace

from forktune.storage.leases import Lease
from forktune.storage.log import Log


class MemoryLog(Log):
    """It holds JSON too, so that a study behaves the same here as in a database."""

    def __init__(self) -> None:
        self._bodies: list[tuple[float, str]] = []
        self._leases: dict[str, Lease] = {}
        self._before: tuple[int, dict[str, Lease]] | None = None

    def begin(self, *, durable: bool = False) -> None:
        self._before = (len(self._bodies), self._leases)

    def commit(self) -> None:
        self._before = None

    def rollback(self) -> None:
        if self._before:
            length, self._leases = self._before
            del self._bodies[length:]
        self._before = None

    def read(self, start: int) -> Sequence[tuple[float, str]]:
        return self._bodies[start:]

    def append(self, start: int, rows: Sequence[tuple[float, str]]) -> None:
        self._bodies.extend(rows)

    def leases(self) -> list[Lease]:
        return list(self._leases.values())

    def renew(self, lease: Lease) -> None:
        renewed = replace(lease, expires=time.time() + lease.seconds)
        self._leases = self._leases | {lease.owner: renewed}

    def drop_lease(self, owner: str) -> None:
        self._leases = {key: lease for key, lease in self._leases.items() if key != owner}

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

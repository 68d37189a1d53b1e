"""One study's log in a SQLite file."""

import time
from collections.abc import Sequence
from dataclasses import astuple, replace

from forktune.core.errors import StorageError
from forktune.storage.leases import Lease
from forktune.storage.log import Log
from forktune.storage.sqlite_file import LEASE_COLUMNS, SqliteFile


class SqliteLog(Log):
    def __init__(self, file: SqliteFile, study: str) -> None:
        self.path = file.path
        self._file = file
        self._name = study
        self._id: int | None = None

    def begin(self, *, durable: bool = False) -> None:
        self._file.begin(durable=durable)

    def commit(self) -> None:
        self._file.execute("COMMIT")

    def rollback(self) -> None:
        self._file.rollback()
        self._id = None  # The study's row may have been part of what was undone.

    def read(self, start: int) -> Sequence[tuple[float, str]]:
        rows = self._file.query(
            "SELECT position, time, body FROM forktune_events WHERE study = ? AND position >= ? "
            "ORDER BY position",
            (self._study_id(), start),
        )
        if not rows:
            return ()
        if rows[-1][0] != start + len(rows) - 1:
            raise StorageError(
                f"Study {self._name!r} in {self.path} has events missing. Restore a backup."
            )
        return [row[1:] for row in rows]

    def append(self, start: int, rows: Sequence[tuple[float, str]]) -> None:
        if self._study_id() is None:
            self._file.execute("INSERT INTO forktune_studies (name) VALUES (?)", (self._name,))
        study = self._study_id()
        for position, row in enumerate(rows, start):
            self._file.execute(
                "INSERT INTO forktune_events VALUES (?, ?, ?, ?)", (study, position, *row)
            )

    def leases(self) -> list[Lease]:
        sql = f"SELECT {LEASE_COLUMNS} FROM forktune_leases WHERE study = ?"
        return [Lease(*row) for row in self._file.query(sql, (self._study_id(),))]

    def renew(self, lease: Lease) -> None:
        self._file.execute(
            f"REPLACE INTO forktune_leases (study, {LEASE_COLUMNS}) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (self._study_id(), *astuple(replace(lease, expires=time.time() + lease.seconds))),
        )

    def drop_lease(self, owner: str) -> None:
        self._file.execute("DELETE FROM forktune_leases WHERE owner = ?", (owner,))

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def _study_id(self) -> int | None:
        if self._id is None:
            rows = self._file.query("SELECT id FROM forktune_studies WHERE name = ?", (self._name,))
            self._id = rows[0][0] if rows else None
        return self._id

"""One study's log in a SQLite file."""

import time
from collections.abc import Sequence
from dataclasses import replace

from forktune.storage import formats
from forktune.storage.leases import LEASE_COLUMNS, Lease
from forktune.storage.log import Head, Log, Row
from forktune.storage.sqlite_file import SqliteFile
from forktune.storage.tables import (
    DELETE,
    NO_STUDY,
    RENAME,
    SELECT_EVENTS,
    SELECT_STUDY,
    SET_FORMAT,
    StoredStudy,
    stored_study,
)


class SqliteLog(Log):
    def __init__(self, file: SqliteFile, study: str) -> None:
        self.path, self.place = file.path, str(file.path)
        self._file = file
        self._name = study
        self._study = NO_STUDY
        self._began_at = 0.0

    def begin(self, *, durable: bool = False, hold: float = 60.0) -> Head:
        self._began_at = time.time()
        if self._file.begin(durable=durable) or self._study is NO_STUDY:
            return self.head()
        return self._study.head

    def began_at(self) -> float:
        return self._began_at

    def commit(self) -> None:
        self._file.commit()

    def identity(self) -> str:
        return f"inode {self._file.path.stat().st_ino}"

    def rename(self, name: str) -> None:
        self._file.execute(RENAME, (name, self._study_id()))
        self._study = NO_STUDY

    def delete(self) -> None:
        study = self._study_id()
        for statement in DELETE:
            self._file.execute(statement, (study,))
        self._study = NO_STUDY

    def rollback(self) -> None:
        self._file.rollback()
        self._study = NO_STUDY  # The study's row may have been part of what was undone.

    def head(self) -> Head:
        self._study = stored_study(self.place, self._file.query(SELECT_STUDY, (self._name,)))
        return self._study.head

    def read(self, start: int, stop: int) -> Sequence[Row]:
        return self._file.query(SELECT_EVENTS, (self._study_id(), start, stop))

    def append(self, rows: Sequence[Row], head: Head) -> None:
        if self._study.format != formats.STUDY_FORMAT.version:
            self._store_in_current_format()
        execute, study = self._file.execute, self._study.id
        for position, row in enumerate(rows, head.length - len(rows)):
            execute("INSERT INTO forktune_events VALUES (?, ?, ?, ?)", (study, position, *row))
        execute("UPDATE forktune_studies SET length = ?, checksum = ? WHERE id = ?", (*head, study))
        self._study = StoredStudy(study, head, self._study.format)

    def leases(self) -> list[Lease]:
        sql = f"SELECT {LEASE_COLUMNS} FROM forktune_leases WHERE study = ?"
        return [Lease(*row) for row in self._file.query(sql, (self._study_id(),))]

    def renew(self, lease: Lease) -> None:
        self._file.execute(
            f"REPLACE INTO forktune_leases (study, {LEASE_COLUMNS}) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (self._study_id(), *replace(lease, expires=time.time() + lease.seconds).row),
        )

    def drop_lease(self, owner: str) -> None:
        self._file.execute("DELETE FROM forktune_leases WHERE owner = ?", (owner,))

    def snapshot(self) -> bytes | None:
        data = self._of_snapshot("data")
        return data if isinstance(data, bytes | None) else b""

    def snapshot_position(self) -> int:
        position = self._of_snapshot("position")
        return position if isinstance(position, int) else 0

    def save_snapshot(self, position: int, data: bytes) -> None:
        self._file.begin(durable=False)
        try:
            sql = "REPLACE INTO forktune_snapshots VALUES (?, ?, ?)"
            self._file.execute(sql, (self._study_id(), position, data))
            self.commit()
        finally:
            self.rollback()

    def study_names(self) -> list[str]:
        return self._file.study_names()

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def _store_in_current_format(self) -> None:
        execute = self._file.execute
        formats.migrate(execute, self.place)
        if self._study_id() is None:
            execute("INSERT INTO forktune_studies (name) VALUES (?)", (self._name,))
        execute(SET_FORMAT, (self._study_id(),))
        self.head()

    def _study_id(self) -> int | None:
        if self._study.id is None:
            self.head()
        return self._study.id

    def _of_snapshot(self, column: str) -> object:
        sql = f"SELECT {column} FROM forktune_snapshots WHERE study = ?"
        rows = self._file.query(sql, (self._study_id(),))
        return rows[0][0] if rows else None

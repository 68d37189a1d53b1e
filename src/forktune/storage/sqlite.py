"""One study's log in a SQLite file."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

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

    def begin(self, *, hold: float = 60.0) -> Head:
        self._began_at = time.time()
        if self._file.begin() or self._study is NO_STUDY:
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

    def delete(self) -> None:
        study = self._study_id()
        self.drop_embedded(self.embedded_refs())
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

    def embed(self, ref: str, state: bytes) -> None:
        sql = "REPLACE INTO forktune_states VALUES (?, ?, ?)"
        self._file.execute(sql, (self._study_id(), ref, state))
        self._file.note_large_write(len(state))

    def embedded(self, ref: str) -> bytes | None:
        sql = "SELECT CAST(data AS BLOB) FROM forktune_states WHERE study = ? AND ref = ?"
        return next(iter(self._of_states(sql, ref)), None)

    def embedded_refs(self) -> set[str]:
        return set(self._of_states("SELECT ref FROM forktune_states WHERE study = ?"))

    def drop_embedded(self, refs: Iterable[str]) -> None:
        for ref in refs:
            sql = "DELETE FROM forktune_states WHERE study = ? AND ref = ?"
            self._file.execute(sql, (self._study_id(), ref))

    def snapshot(self) -> bytes | None:
        data = self._of_snapshot("data")
        return data if isinstance(data, bytes | None) else b""

    def snapshot_position(self) -> int:
        position = self._of_snapshot("position")
        return position if isinstance(position, int) else 0

    def save_snapshot(self, position: int, data: bytes) -> None:
        self._file.begin()
        try:
            sql = "REPLACE INTO forktune_snapshots VALUES (?, ?, ?)"
            self._file.execute(sql, (self._study_id(), position, data))
            self.commit()
        finally:
            self.rollback()

    def study_names(self) -> list[str]:
        return self._file.study_names()

    def sync(self, *, others_too: bool = False) -> None:
        self._file.syncer.sync(others_too=others_too)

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
        self._study = self._study._replace(format=formats.STUDY_FORMAT.version)

    def _study_id(self) -> int | None:
        if self._study.id is None:
            self.head()
        return self._study.id

    def _of_states(self, sql: str, *arguments: str) -> list[Any]:
        study = self._study_id()
        if self._study.format < formats.EMBEDS_STATES:  # The table may not exist.
            return []
        return [value for (value,) in self._file.query(sql, (study, *arguments))]

    def _of_snapshot(self, column: str) -> object:
        sql = f"SELECT {column} FROM forktune_snapshots WHERE study = ?"
        rows = self._file.query(sql, (self._study_id(),))
        return rows[0][0] if rows else None

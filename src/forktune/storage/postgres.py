"""One study's log in PostgreSQL. A request costs two round trips: the lock, and the commit."""

import zlib
from collections.abc import Sequence
from typing import Any

from forktune.storage import formats, tables
from forktune.storage.leases import LEASE_COLUMNS, Lease
from forktune.storage.log import Head, Log, Row
from forktune.storage.postgres_server import LOCK_SPACE, PostgresServer

_LONGEST_HOLD_SECONDS = 86_400
_MOST_HELD_BACK = 5000
_SELECT_EVENTS, _SELECT_STUDY, _SET_FORMAT = (
    sql.replace("?", "%s") for sql in (tables.SELECT_EVENTS, tables.SELECT_STUDY, tables.SET_FORMAT)
)


class PostgresLog(Log):
    shared = True

    def __init__(self, server: PostgresServer, study: str) -> None:
        self.place = server.place
        self._server = server
        self._name = study
        self._lock = f"{LOCK_SPACE}, {zlib.crc32(study.encode()) >> 1}"
        self._study = tables.NO_STUDY
        # Writes wait here, to travel with the commit.
        self._statements: list[str] = []
        self._arguments: list[Any] = []

    def identity(self) -> str:
        [(database, table)] = self._server.query(
            "SELECT oid, 'forktune_studies'::regclass::oid FROM pg_database "
            "WHERE datname = current_database()"
        )
        return f"PostgreSQL {database} {table}"

    def rename(self, name: str) -> None:
        self._write(tables.RENAME.replace("?", "%s"), (name, self._study_id()))

    def delete(self) -> None:
        for statement in tables.DELETE:
            self._write(statement.replace("?", "%s"), (self._study_id(),))

    def begin(self, *, hold: float = 60.0) -> Head:
        self._server.require_schema()
        milliseconds = int(min(hold, _LONGEST_HOLD_SECONDS) * 1000) + 1
        # Until the tables are migrated, one study writes at a time: two migrations would deadlock.
        locks = [LOCK_SPACE, self._lock] if self._server.needs_migration() else [self._lock]
        # An advisory lock is granted in the order that it was asked for, and a row's is not.
        locking = "".join(f"SELECT pg_advisory_xact_lock({lock});" for lock in locks)
        return self._head(
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds};{locking}"
            # Quicker to plan, and an event past the head would make the append fail anyway.
            "SELECT false, * FROM forktune_studies WHERE name = %s"
        )

    def began_at(self) -> float:
        return float(self._server.execute("SELECT extract(epoch FROM now())")[0][0])

    def commit(self) -> None:
        self._statements.append("COMMIT")
        self._send()

    def rollback(self) -> None:
        self._statements, self._arguments, self._study = [], [], tables.NO_STUDY
        self._server.rollback()

    def head(self) -> Head:
        return self._head(_SELECT_STUDY)

    def read(self, start: int, stop: int) -> Sequence[Row]:
        return self._server.query(_SELECT_EVENTS, (self._study_id(), start, stop))

    def append(self, rows: Sequence[Row], head: Head) -> None:
        if self._study.format != formats.STUDY_FORMAT.version:
            self._store_in_current_format()
        study, start = self._study.id, head.length - len(rows)
        values = ",".join(f"({study},{position},%s,%s)" for position in range(start, head.length))
        self._write(
            f"INSERT INTO forktune_events VALUES {values};"
            f"UPDATE forktune_studies SET length = {head.length}, checksum = {head.checksum} "
            f"WHERE id = {study}",
            [part for row in rows for part in row],
        )

    def leases(self) -> list[Lease]:
        # Nobody could renew while the server was down, so a restart begins every lease again.
        expires = "greatest(expires, extract(epoch FROM pg_postmaster_start_time()) + seconds)"
        columns = LEASE_COLUMNS.replace("expires", expires)
        sql = f"SELECT {columns} FROM forktune_leases WHERE study = %s"
        return [Lease(*row) for row in self._server.query(sql, (self._study_id(),))]

    def renew(self, lease: Lease) -> None:
        owner, seconds, _, *process = lease.row
        self._write(
            f"INSERT INTO forktune_leases (study, {LEASE_COLUMNS}) "
            "VALUES (%s, %s, %s, extract(epoch FROM clock_timestamp()) + %s, %s, %s, %s, %s) "
            "ON CONFLICT (owner) DO UPDATE "
            "SET seconds = excluded.seconds, expires = excluded.expires",
            (self._study_id(), owner, seconds, seconds, *process),
        )

    def drop_lease(self, owner: str) -> None:
        self._write("DELETE FROM forktune_leases WHERE owner = %s", (owner,))

    def snapshot(self) -> bytes | None:
        data: bytes | None = self._of_snapshot("data")
        return data

    def snapshot_position(self) -> int:
        return int(self._of_snapshot("position") or 0)

    def save_snapshot(self, position: int, data: bytes) -> None:
        self._server.execute(
            "INSERT INTO forktune_snapshots VALUES (%s, %s, %s) ON CONFLICT (study) "
            "DO UPDATE SET position = excluded.position, data = excluded.data",
            (self._study_id(), position, data),
        )

    def study_names(self) -> list[str]:
        rows = self._server.query("SELECT name FROM forktune_studies ORDER BY id")
        return [name for (name,) in rows]

    def close(self) -> None:
        self._server.close()

    def _head(self, sql: str) -> Head:
        self._study = tables.stored_study(self.place, self._server.query(sql, (self._name,)))
        return self._study.head

    def _store_in_current_format(self) -> None:
        execute = self._server.execute
        self._server.migrate()
        if self._study_id() is None:
            execute("INSERT INTO forktune_studies (name) VALUES (%s)", (self._name,))
        execute(_SET_FORMAT, (self._study_id(),))
        self.head()

    def _study_id(self) -> int | None:
        if self._study.id is None:
            self.head()
        return self._study.id

    def _of_snapshot(self, column: str) -> Any:
        sql = f"SELECT {column} FROM forktune_snapshots WHERE study = %s"
        rows = self._server.query(sql, (self._study_id(),))
        return rows[0][0] if rows else None

    def _write(self, sql: str, arguments: Sequence[Any]) -> None:
        self._statements.append(sql)
        self._arguments += arguments
        if len(self._arguments) > _MOST_HELD_BACK:
            self._send()

    def _send(self) -> None:
        sql, arguments = ";".join(self._statements), self._arguments
        self._statements, self._arguments = [], []
        self._server.execute(sql, arguments)

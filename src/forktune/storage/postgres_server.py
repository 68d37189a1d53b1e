"""A PostgreSQL database: its connection, its schema, and what its errors mean."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from forktune.core.errors import InvalidArgumentError, StorageError
from forktune.core.extras import needs_extra
from forktune.storage import formats
from forktune.storage.outages import Outage
from forktune.storage.urls import hide_passwords

with needs_extra("postgres", "PostgreSQL storage"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.pq import TransactionStatus

# The first half of the keys of forktune's advisory locks: "fork" in ASCII.
LOCK_SPACE = 0x666F726B

_FIRST_SCHEMA = """
    CREATE TABLE forktune_format (version integer NOT NULL);
    INSERT INTO forktune_format VALUES (1);
    CREATE TABLE forktune_studies (
        id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE,
        length bigint NOT NULL DEFAULT 0, checksum bigint NOT NULL DEFAULT 0);
    CREATE TABLE forktune_events (
        study integer NOT NULL, position bigint NOT NULL, time double precision NOT NULL,
        body text NOT NULL, PRIMARY KEY (study, position));
    CREATE TABLE forktune_leases (
        study integer NOT NULL, owner text PRIMARY KEY, seconds double precision NOT NULL,
        expires double precision NOT NULL, host text, pid integer, born double precision,
        runs_objective boolean NOT NULL);
    CREATE TABLE forktune_snapshots (
        study integer PRIMARY KEY, position bigint NOT NULL, data bytea NOT NULL);
    ALTER TABLE forktune_snapshots ALTER data SET STORAGE EXTERNAL
"""

# Left to itself, TCP takes from minutes to hours to give up on a host that has gone silent.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "forktune",
}
# Classes of SQLSTATE: the connection, a deadlock, resources, a lock, an operator, the system.
_MAY_PASS = ("08", "40", "53", "55", "57", "58")
_READ_ONLY = "25006"
# A failed connection has no SQLSTATE, so a server that answers "not now" is known by its words.
_NOT_NOW = re.compile(
    r"too many (clients|connections)|connection slots|no more connections|"
    r"system is (starting up|shutting down|in recovery|not (yet )?accepting)"
)


class PostgresServer:
    """Connects on first use, and again after a connection is lost. Only a write makes tables."""

    def __init__(self, url: str) -> None:
        self._cursor: psycopg.ClientCursor[Any] | None = None
        self._options = _options(url)
        self.place = hide_passwords(url.partition("?")[0])
        # The format of the tables when they were last looked at; 0 if there were none.
        self._version = 0
        # A server that was never reached is more likely a mistake than an outage.
        self._was_reached = False

    def __del__(self) -> None:
        self.close()

    def query(self, sql: str, arguments: Sequence[Any] = ()) -> list[Any]:
        """Rows of forktune's tables; none if the tables are yet to be made."""
        return self.execute(sql, arguments) if self._inspect() else []

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Any]:
        """Any number of statements in one round trip. The rows are those of the last."""
        cursor = self._cursor or self._connect()
        try:
            cursor.execute(sql, arguments or None)
            while cursor.nextset():
                pass
            return [] if cursor.rownumber is None else cursor.fetchall()
        except psycopg.Error as error:
            # In a failover the address may lead to a standby, and a new connection to the primary.
            lost = cursor.connection.closed or (
                error.sqlstate == _READ_ONLY and _is_standby(cursor)
            )
            if lost:
                self.close()
            kind = Outage if lost or (error.sqlstate or "").startswith(_MAY_PASS) else StorageError
            raise kind(f"Cannot use {self.place}: {self._cause(error)}.") from None

    def require_schema(self) -> None:
        if self._inspect():
            return
        try:
            self.execute(
                f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({LOCK_SPACE})"
            )
            if not self._inspect():
                self.execute(_FIRST_SCHEMA)
                self.migrate()
                self.execute("COMMIT")
        finally:
            self.rollback()
        self._inspect()

    def needs_migration(self) -> bool:
        if self._version < formats.TABLES_FORMAT.version:
            self._version = formats.tables_version(self.execute, self.place)
        return self._version < formats.TABLES_FORMAT.version

    def migrate(self) -> None:
        """Bring the tables up to date, within a transaction that holds the lock `LOCK_SPACE`."""
        formats.migrate(self.execute, self.place)

    def rollback(self) -> None:
        if self._is_busy():
            with suppress(StorageError):
                self.execute("ROLLBACK")
            # Ctrl-C can leave a statement half done, and then only a new connection is sound.
            if self._is_busy():
                self.close()

    def close(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor:
            cursor.connection.close()

    def _is_busy(self) -> bool:
        status = self._cursor and self._cursor.connection.info.transaction_status
        return status not in (None, TransactionStatus.IDLE)

    def _connect(self) -> psycopg.ClientCursor[Any]:
        try:
            connection = psycopg.connect(autocommit=True, **self._options)
        except (psycopg.Error, UnicodeError) as error:
            kind = Outage if self._was_reached or _NOT_NOW.search(str(error)) else StorageError
            raise kind(f"Cannot connect to {self.place}: {self._cause(error)}.") from None
        self._cursor, self._was_reached = psycopg.ClientCursor(connection), True
        if connection.info.parameter_status("in_hot_standby") == "off":
            # A standby may lag, and would look like a database that has lost events.
            self._options.setdefault("target_session_attrs", "primary")
        self.execute("SET extra_float_digits = 3")  # Or times would come back rounded.
        return self._cursor

    def _inspect(self) -> bool:
        """Whether the tables exist. A format that this version must not use is refused."""
        if not self._version and self.execute(
            "SELECT 1 FROM pg_class WHERE relname = 'forktune_format' AND pg_table_is_visible(oid)"
        ):
            self._version = formats.tables_version(self.execute, self.place)
        return self._version > 0

    def _cause(self, error: Exception) -> str:
        first_line = str(error).strip().partition("\n")[0].removeprefix("connection failed: ")
        return " ".join(first_line.split()).rstrip(".")


def _is_standby(cursor: psycopg.ClientCursor[Any]) -> bool:
    """Whether it is read-only for now. A user who may only read is told so at once."""
    info = cursor.connection.info
    return info.parameter_status("default_transaction_read_only") != "on"


def _options(url: str) -> dict[str, Any]:
    # libpq would take part of such a password for the host or the database, and quote it.
    before, _, _ = url.removeprefix("postgresql://").rpartition("@")
    with suppress(psycopg.Error, UnicodeError):
        if not re.search("[@/?]", before) and "\0" not in url:
            options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
            if "PGCONNECT_TIMEOUT" in os.environ and "connect_timeout" not in url:
                del options["connect_timeout"]
            return options | {"client_encoding": "utf8"}
    raise InvalidArgumentError(
        "storage is not a valid PostgreSQL URL. Write postgresql://user:password@host:port/database,"
        " with any @ / ? % or space inside a part as %40 %2F %3F %25 or %20."
    )

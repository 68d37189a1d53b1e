"""A SQLite file: opening it safely, its schema, and its format version."""

import os
import socket
import sqlite3
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forktune.core.errors import ForktuneWarning, StorageError
from forktune.storage import formats
from forktune.storage.leases import LEASE_COLUMNS, Lease
from forktune.storage.outages import Outage

# The file may belong to other programs too, so names are prefixed and `user_version` left alone.
_FIRST_SCHEMA = (
    "CREATE TABLE forktune_format (version INTEGER NOT NULL)",
    "INSERT INTO forktune_format VALUES (1)",
    """CREATE TABLE forktune_studies (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,
        length INTEGER NOT NULL DEFAULT 0, checksum INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE forktune_events (
        study INTEGER NOT NULL, position INTEGER NOT NULL, time REAL NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (study, position)) WITHOUT ROWID""",
    """CREATE TABLE forktune_leases (
        study INTEGER NOT NULL, owner TEXT NOT NULL PRIMARY KEY, seconds REAL NOT NULL,
        expires REAL NOT NULL, host TEXT, pid INTEGER, born REAL,
        runs_objective INTEGER NOT NULL)""",
    """CREATE TABLE forktune_snapshots (
        study INTEGER PRIMARY KEY, position INTEGER NOT NULL, data BLOB NOT NULL)""",
)

_SMALLEST_DATABASE = 512
_SPELL_SECONDS = 0.2
_SPELLS_BEFORE_WARNING = 300
_CONTENDED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


class SqliteFile:
    """Connects on first use: to read only, until the first write is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._writing = False
        self._has_schema = False
        self._durable = False

    def __del__(self) -> None:
        self.close()

    def query(self, sql: str, arguments: Sequence[Any] = ()) -> list[Any]:
        """Rows of forktune's tables; none if the file or the tables are yet to be made."""
        if self._connection is None:
            self._check_place()
            if not self.path.exists():
                return []
            self._connect(self._reading_mode())
        elif not self._has_schema:
            self._inspect()
        return self.execute(sql, arguments) if self._has_schema else []

    def begin(self, *, durable: bool) -> None:
        if not self._writing:
            self._open_for_writing()
        if durable != self._durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.execute("BEGIN IMMEDIATE")

    def rollback(self) -> None:
        if self._in_transaction:
            self.execute("ROLLBACK")

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Any]:
        """Waits for as long as another holds the lock, in short spells that let Ctrl-C in."""
        assert self._connection is not None
        spells = 0
        while True:
            try:
                return self._connection.execute(sql, arguments).fetchall()
            except UnicodeDecodeError as error:  # SQLite's own message quotes damaged bytes.
                raise StorageError(f"{self.path} is damaged. Restore a backup.") from error
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _CONTENDED:
                    raise self._explain(error) from error
            time.sleep(_SPELL_SECONDS / 40)
            spells += 1
            if spells == _SPELLS_BEFORE_WARNING:
                message = f"Still waiting for {self.path}: another process holds its lock."
                warnings.warn(message, ForktuneWarning, stacklevel=1)

    def study_names(self) -> list[str]:
        names = [name for (name,) in self.query("SELECT name FROM forktune_studies ORDER BY id")]
        if not self.path.exists():
            raise StorageError(f"There is no database at {self.path}. Check the path.")
        return names

    def flush(self) -> None:
        if self._writing:
            self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._writing = None, False

    @property
    def _in_transaction(self) -> bool:
        return self._connection is not None and self._connection.in_transaction

    @property
    def _writable(self) -> bool:
        places = [self.path.parent, self.path] if self.path.exists() else [self.path.parent]
        return all(os.access(place, os.W_OK) for place in places)

    def _reading_mode(self) -> str:
        if Path(f"{self.path}-wal").exists():
            return "mode=ro"
        # A connection that may write removes its -wal and -shm files; a read-only one leaves them.
        return "mode=rw" if self._writable else "immutable=1"

    def _check_place(self) -> None:
        try:
            if not self.path.parent.is_dir():
                raise StorageError(
                    f"The folder {self.path.parent} does not exist. Create it, or check the path."
                )
            if self.path.is_dir():
                raise StorageError(f"{self.path} is a folder. Name a file, such as forktune.db.")
            # SQLite takes the very shortest files for empty ones, and would overwrite them.
            if self.path.exists() and 0 < self.path.stat().st_size < _SMALLEST_DATABASE:
                raise self._not_a_database()
        except OSError as error:
            raise StorageError(f"Cannot reach {self.path}: {error.strerror}.") from error

    def _connect(self, mode: str) -> None:
        try:
            self._connection = sqlite3.connect(
                f"{self.path.as_uri()}?{mode}",
                uri=True,
                timeout=_SPELL_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            self._inspect()
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error):
                raise self._explain(error) from error
            raise

    def _open_for_writing(self) -> None:
        self.close()
        self._check_place()
        if not self._writable:
            raise StorageError(
                f"{self.path} or its folder is read-only. Store the study somewhere that you can "
                "write to; to read one where it is, use forktune.load."
            )
        self._connect("mode=rwc")
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("PRAGMA synchronous = NORMAL")
        if not self._has_schema:
            self.execute("BEGIN IMMEDIATE")
            self._inspect()
            if not self._has_schema:
                for statement in _FIRST_SCHEMA:
                    self.execute(statement)
                formats.migrate(self.execute, str(self.path))
            self.execute("COMMIT")
        self._has_schema, self._writing, self._durable = True, True, False

    def _inspect(self) -> None:
        """Refuse, before any write, a file that this version or this host must not use."""
        sql = "SELECT 1 FROM sqlite_master WHERE name = 'forktune_format'"
        self._has_schema = bool(self.execute(sql))
        if not self._has_schema:
            return
        formats.tables_version(self.execute, str(self.path))
        for row in self.execute(f"SELECT {LEASE_COLUMNS} FROM forktune_leases"):
            lease = Lease(*row)
            if lease.host and lease.host != socket.gethostname() and lease.expires > time.time():
                raise StorageError(
                    f"A driver on host {lease.host!r} is writing to {self.path}, and a SQLite file "
                    "is not safe to share between hosts. Work on that host, or wait until it "
                    "ends. Several hosts need PostgreSQL storage or the Ray executor."
                )

    def _explain(self, error: sqlite3.Error) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_database()
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
            return Outage(f"Cannot write to {self.path}: the disk is full.")
        if code & 0xFF == sqlite3.SQLITE_CORRUPT:
            return StorageError(f"{self.path} is cut short or damaged. Restore a backup.")
        return StorageError(f"Cannot use {self.path}: {error}.")

    def _not_a_database(self) -> StorageError:
        return StorageError(f"{self.path} is not a SQLite database. Name another file.")

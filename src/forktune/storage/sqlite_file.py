"""A SQLite file: opening it safely, its schema, and its format version."""

import os
import sqlite3
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from forktune.core.errors import StorageError
from forktune.diagnostics.warning import warn
from forktune.storage import formats, sqlite_guards
from forktune.storage.network_files import HostNote
from forktune.storage.outages import Outage
from forktune.storage.sqlite_sync import WalSyncer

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

_IMMUTABLE = "immutable=1"
_SMALLEST_DATABASE = 512
# About as often as SQLite would merge its write-ahead log by itself.
_COMMITS_BETWEEN_MERGES = 400
_BYTES_PER_COMMIT = 10_000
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
        self.syncer = WalSyncer(sqlite_guards.wal_of(path))
        weakref.finalize(self, self.syncer.close)  # Python calls this at exit too.
        # The file that was opened, which the path may cease to name.
        self._inode: int | None = None
        # The state of a file that was opened as immutable, as SQLite then sees no change in it.
        self._frozen_as: tuple[object, ...] | None = None
        self._host_note = HostNote(path)
        self._version_seen: list[Any] | None = None
        self._changes_at_begin = 0
        self._commits_until_merge = 0

    def __del__(self) -> None:
        self.close()

    def query(self, sql: str, arguments: Sequence[Any] = ()) -> list[Any]:
        """Rows of forktune's tables; none if the file or the tables are yet to be made."""
        if self._connection and not self._in_transaction:
            self._check_unmoved()
            if self._frozen_as and self._frozen_as != self._state_on_disk():
                self.close()
        if self._connection is None:
            self._check_place()
            if not self.path.exists():
                return []
            state, mode = self._state_on_disk(), self._reading_mode()
            self._connect(mode)
            self._frozen_as = state if mode == _IMMUTABLE else None
        elif not self._has_schema:
            self._inspect()
        return self.execute(sql, arguments) if self._has_schema else []

    def begin(self) -> bool:
        """Take the lock, and return whether another may have written since it was last held."""
        if self._writing:
            self._check_unmoved()
        else:
            self._open_for_writing()
        self.execute("BEGIN IMMEDIATE")
        assert self._connection is not None
        self._changes_at_begin = self._connection.total_changes
        try:
            if (version := self.execute("PRAGMA data_version")) == self._version_seen:
                return False
            sqlite_guards.require_one_host(self.execute, self.path)
        except BaseException:
            self.rollback()
            raise
        self._version_seen = version
        return True

    def commit(self) -> None:
        assert self._connection is not None
        self.execute("COMMIT")
        if self._connection.total_changes != self._changes_at_begin:
            self._commits_until_merge -= 1
            self.syncer.note_commit()
        if self._commits_until_merge < 0:
            with suppress(StorageError):  # The commit stands. The next meets a lasting fault.
                self._merge(mark=True)

    def note_large_write(self, size: int) -> None:
        """Merge sooner, so that the write-ahead log stays as small as it does otherwise."""
        self._commits_until_merge -= size // _BYTES_PER_COMMIT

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
                warn("storage-waiting", message)

    def study_names(self) -> list[str]:
        names = [name for (name,) in self.query("SELECT name FROM forktune_studies ORDER BY id")]
        if not self.path.exists():
            raise StorageError(f"There is no database at {self.path}. Check the path.")
        return names

    def flush(self) -> None:
        """Merge the log into the database. Unless a run is live, the file alone is then whole."""
        if self._writing:
            self.syncer.sync(others_too=False)
            self._merge(mark=bool(self.execute("SELECT 1 FROM forktune_leases LIMIT 1")))

    def _merge(self, *, mark: bool) -> None:
        self._commits_until_merge = _COMMITS_BETWEEN_MERGES if mark else 0
        if mark and formats.tables_version(self.execute, str(self.path)) > 1:
            sqlite_guards.merge_and_mark(self.execute, self.path)
        else:
            self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        if self._connection:
            self.syncer.close()
            self._connection.close()
            self._host_note.release()
        self._frozen_as = None
        self._connection, self._writing, self._version_seen = None, False, None

    @property
    def _in_transaction(self) -> bool:
        return self._connection is not None and self._connection.in_transaction

    @property
    def _writable(self) -> bool:
        places = [self.path.parent, self.path] if self.path.exists() else [self.path.parent]
        return all(os.access(place, os.W_OK) for place in places)

    def _reading_mode(self) -> str:
        if sqlite_guards.wal_of(self.path).exists():
            return "mode=ro"
        # A connection that may write removes its -wal and -shm files; a read-only one leaves them.
        return "mode=rw" if self._writable else _IMMUTABLE

    def _state_on_disk(self) -> tuple[object, ...]:
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size, sqlite_guards.wal_of(self.path).exists()

    def _check_unmoved(self) -> None:
        """A reader goes on with the file that is there now. A writer must not lose its commits."""
        try:
            if self.path.stat().st_ino == self._inode:
                return
        except OSError:
            pass
        was_writing = self._writing
        if was_writing:
            # The open file may live on under another name, and its log must not pass to another.
            with suppress(StorageError):
                self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.close()
        if was_writing:
            raise self._moved()

    def _moved(self) -> StorageError:
        return StorageError(
            f"{self.path} was moved, deleted or replaced while it was open. Open the study where "
            "it is now, and keep its checkpoint folder with it."
        )

    def _check_place(self) -> None:
        try:
            if self._inode is not None and not self.path.exists():
                raise self._moved()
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
        had_wal = sqlite_guards.wal_of(self.path).exists()
        self._host_note.claim()
        try:
            self._connection = sqlite3.connect(
                f"{self.path.as_uri()}?{mode}",
                uri=True,
                timeout=_SPELL_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            is_new, self._inode = self._inode is None, self.path.stat().st_ino
            if self._inspect() > 1 and is_new:
                sqlite_guards.check_whole(self.execute, self.path, had_wal=had_wal)
        except BaseException as error:
            if not had_wal:
                self._inode = None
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
        self.execute("PRAGMA wal_autocheckpoint = 0")  # `commit` does it.
        self._commits_until_merge = 0
        if not self._has_schema:
            self.execute("BEGIN IMMEDIATE")
            self._inspect()
            if not self._has_schema:
                for statement in _FIRST_SCHEMA:
                    self.execute(statement)
                formats.migrate(self.execute, str(self.path))
            self.execute("COMMIT")
        self._has_schema, self._writing = True, True

    def _inspect(self) -> int:
        """Return the tables' format, or 0. Refuse a file that this version or host must not use."""
        sql = "SELECT 1 FROM sqlite_master WHERE name = 'forktune_format'"
        self._has_schema = bool(self.execute(sql))
        if not self._has_schema:
            return 0
        version = formats.tables_version(self.execute, str(self.path))
        sqlite_guards.require_one_host(self.execute, self.path)
        return version

    def _explain(self, error: sqlite3.Error) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_database()
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
            return Outage(f"Cannot write to {self.path}: the disk is full.")
        is_closed = code & 0xFF in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
        if is_closed and (wal := sqlite_guards.wal_of(self.path)).exists() and not self._writable:
            return StorageError(
                f"{self.path} has a write-ahead log, which SQLite cannot read in a read-only "
                f"place. Copy it and {wal.name} to a folder that you can write to."
            )
        if code & 0xFF == sqlite3.SQLITE_CORRUPT:
            return StorageError(f"{self.path} is cut short or damaged. Restore a backup.")
        return StorageError(f"Cannot use {self.path}: {error}.")

    def _not_a_database(self) -> StorageError:
        return StorageError(f"{self.path} is not a SQLite database. Name another file.")

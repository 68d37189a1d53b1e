"""Syncing SQLite's write-ahead log: on demand, and otherwise soon after a commit.

SQLite could sync each commit itself, but only inside its transaction, while other writers wait.
It holds no lock on this file, so opening and closing it here releases none.
"""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from forktune.core.errors import StorageError

# Half of the second that is promised, so that the disk has the other half.
_SECONDS_BEFORE_SYNC = 0.5


class WalSyncer:
    def __init__(self, wal: Path) -> None:
        self._wal = wal
        self._is_behind = False
        self._timer: threading.Timer | None = None
        # Reentrant, as a collection may close the file from within a sync.
        self._lock = threading.RLock()
        # The system reports a failed write only once, so a later success would prove nothing.
        self._fault: OSError | None = None

    def note_commit(self) -> None:
        self._is_behind = True
        if not ((timer := self._timer) and timer.is_alive()):
            self._timer = timer = threading.Timer(_SECONDS_BEFORE_SYNC, self._on_timer)
            timer.name, timer.daemon = "forktune-sync", True
            try:
                timer.start()
            except RuntimeError:  # Python is exiting.
                self._on_timer()

    def sync(self, *, others_too: bool) -> None:
        if others_too:
            self._is_behind = True
        self._catch_up()
        fault, self._fault = self._fault, None
        if fault:
            raise StorageError(f"Cannot write to {self._wal}: {fault.strerror}.") from fault

    def close(self) -> None:
        """Sync, and leave no thread behind, as the process may be about to fork."""
        if sys.is_finalizing():  # Python has frozen the timer, which may be holding the lock.
            self._timer, self._lock = None, threading.RLock()
        if (timer := self._timer) and timer.is_alive():
            timer.cancel()
            timer.join()
        self._on_timer()

    def _on_timer(self) -> None:
        self._timer = None
        self._catch_up()

    def _catch_up(self) -> None:
        with self._lock:
            if self._is_behind:
                self._is_behind = False
                try:
                    # SQLite removes it only once the database has all of it, and is synced.
                    with suppress(FileNotFoundError), self._wal.open("rb", buffering=0) as file:
                        getattr(os, "fdatasync", os.fsync)(file)
                except OSError as error:
                    self._fault = error

"""Reading a study, and changing it: lock, fold what is new, do the work, append, commit."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar

from forktune.checkpoints import orphans
from forktune.checkpoints.places import store_for
from forktune.checkpoints.store import CheckpointStore
from forktune.core import codec
from forktune.core.engine import Turn
from forktune.core.errors import ForktuneError, StorageError
from forktune.core.events import Event
from forktune.core.settings import NO_LIMITS, Limits, Settings
from forktune.core.view import SlowWorkNeeded, StudyView
from forktune.diagnostics.warning import WarnOnce
from forktune.driver import fork_safety
from forktune.driver.cached_view import BATCH, CachedView, decoded, read_events, require_unaltered
from forktune.driver.plugins import PluginFinder
from forktune.storage import outages
from forktune.storage.leases import DEFAULT_LEASE
from forktune.storage.log import Head, Log, Row

T = TypeVar("T")
Work: TypeAlias = Callable[[Turn], Any]


class MissingCheckpoint(Exception):
    """Undoes a transaction that would have started work from a checkpoint that is not there."""


class _Try:
    """How far a transaction got, which says what to do if the storage failed under it."""

    began = 0.0
    start = 0
    rows: list[Row] | None = None
    outcome: tuple[Any, Turn]


class Transactions:
    """One process's door to one study. Any number may share a log, and threads may share one."""

    def __init__(self, log: Log, plugins: PluginFinder) -> None:
        self.log = log
        self.plugins = plugins
        # How long it may hold the study's lock in silence, and wait for a storage that is down.
        self.hold: float = DEFAULT_LEASE
        self.patience: float | None = None
        self._cache = CachedView(log)
        self._view_lock = threading.RLock()
        # Separate, so that a slow reader, which holds the view, does not hold up a lease.
        self._log_lock = fork_safety.lock_for(log)
        # Not a method, as the store would then keep the driver alive.
        self._embedded = partial(_read_embedded, log)
        self._store: tuple[Settings, CheckpointStore] | None = None
        self.warn = WarnOnce()

    @property
    def store(self) -> CheckpointStore:
        # A study in PostgreSQL may be given its place later, and a copy moves to its own.
        settings = getattr(self._cache.view, "settings", None)
        if self._store is None or (settings and _place_of(settings) != _place_of(self._store[0])):
            if settings is None:
                with self.reading() as view:
                    settings = view.settings
            self._store = (settings, store_for(settings, self.log, self._embedded))
        return self._store[1]

    @property
    def settings(self) -> Settings:
        with self.reading() as view:
            return view.settings

    @property
    def head(self) -> Head:
        """The end of the log, as the view last saw it."""
        return self._cache.head

    @contextmanager
    def reading(self) -> Iterator[StudyView]:
        """The study as it is now. No other thread changes it within the block."""
        with self._view_lock:
            self.use_log(self._cache.catch_up)
            yield self._cache.view

    @contextmanager
    def glancing(self) -> Iterator[StudyView | None]:
        """The study as last seen, or None if another thread is busy with it. For displays."""
        locked = self._view_lock.acquire(timeout=0.1)
        try:
            yield self._cache.view if locked and self._cache.sound else None
        finally:
            if locked:
                self._view_lock.release()

    @contextmanager
    def history(self, about: int | None = None) -> Iterator[tuple[StudyView, list[Event]]]:
        """As `reading`, with the events that the view is the fold of, or those `about` a trial."""
        with self.reading() as view:
            head = self._cache.head
            events, reached = self.use_log(lambda: read_events(self.log, head.length, about))
            require_unaltered(self.log, reached, head)
            yield view, events

    def events(self, start: int, stop: int) -> Iterator[Event]:
        """Those between two positions, read a batch at a time."""
        for first in range(start, stop, BATCH):
            yield from self.use_log(partial(decoded, self.log, first, min(first + BATCH, stop)))

    def audit(self) -> tuple[list[Event], bool]:
        """Every event, though it may have been edited, and whether all are as they were written."""
        head = self.use_log(self.log.head)
        events, reached = self.use_log(lambda: read_events(self.log, head.length))
        return events, reached == head

    def flush(self) -> None:
        self.use_log(self.log.flush)

    def close(self) -> None:
        with self._log_lock:
            self.log.close()

    def snapshot_if_due(self, *, leaving: bool = False) -> None:
        with self._view_lock:
            with self._log_lock:
                due = self._cache.sound and self._cache.consider_snapshot(leaving=leaving)
            if due and (data := self._cache.pack()):
                # It is only a cache, so a full disk must not stop the request that it follows.
                with self._log_lock, suppress(StorageError):
                    self.log.save_snapshot(self._cache.head.length, data)

    def use_log(self, action: Callable[[], T]) -> T:
        """Call `action` while no other thread uses the log, again if the storage is down."""

        def locked() -> T:
            with self._log_lock:
                return action()

        return outages.patiently(locked, self.patience)

    def transact(self, work: Work, limits: Limits = NO_LIMITS) -> tuple[Any, Turn]:
        """Try until the storage is back. A commit that was not answered may have been made."""
        progress, hold, wait = _Try(), self.hold, None
        while True:
            try:
                with self._view_lock, self._log_lock:
                    return self._try(work, limits, hold, progress)
            except outages.Outage as outage:
                # A slow scheduler may be why the lock was taken away.
                if progress.began:
                    hold, progress.began = max(hold, 2 * (time.time() - progress.began)), 0.0
                wait = wait or outages.Wait(self.patience)
                wait.pause(outage)

    def _try(self, work: Work, limits: Limits, hold: float, progress: _Try) -> tuple[Any, Turn]:
        log, cache, turn = self.log, self._cache, None
        if not cache.sound:
            cache.catch_up()  # It may be slow, so the study is not locked yet.
        try:
            head = log.begin(hold=hold)
            if head != cache.head:
                cache.catch_up(head)
            if progress.rows and self._was_stored(progress.start, progress.rows):
                log.rollback()
                return progress.outcome
            turn, cache.sound = Turn(cache.view, self.plugins, limits), False
            now = progress.began = cache.view.time = time.time()
            outcome = (work(turn), turn)
            head = cache.head
            if turn.events:
                if not all(map(self._is_ready, orphans.needed_to_start(turn.events))):
                    raise MissingCheckpoint
                rows = [(now, codec.encode(event)) for event in turn.events]
                progress.start, progress.rows, progress.outcome = head.length, rows, outcome
                log.append(rows, head := head.after(rows))
            log.commit()
        except BaseException as error:
            log.rollback()
            # A refusal that came before any event leaves the view as it was.
            if turn and not turn.events and isinstance(error, ForktuneError | SlowWorkNeeded):
                cache.sound = True
            raise
        cache.head, cache.sound = head, True
        return outcome

    def _is_ready(self, ref: str) -> bool:
        """Whether a worker, which cannot read the database, will find the checkpoint."""
        return self.store.unpack(ref) or self.store.exists(ref)

    def _was_stored(self, start: int, rows: list[Row]) -> bool:
        return self.log.read(start, start + len(rows)) == rows


def _read_embedded(log: Log, ref: str) -> bytes | None:
    with fork_safety.lock_for(log):
        return log.embedded(ref)


def _place_of(settings: Settings) -> tuple[str | None, str]:
    return settings.checkpoints, settings.uid

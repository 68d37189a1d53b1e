"""The driver: lock the study, fold what is new, call the engine, append, commit, reply."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

from forktune.core import codec, engine
from forktune.core.engine import Turn
from forktune.core.engine.params import needs_draw
from forktune.core.errors import ForktuneError, StorageError
from forktune.core.events import Event
from forktune.core.requests import Assignment, Claim, Done, Postponable, Request, Suggest, Wait
from forktune.core.settings import NO_LIMITS, Limits, Settings
from forktune.core.view import SlowWorkNeeded, StudyView
from forktune.driver import expired_leases, fork_safety
from forktune.driver.cached_view import BATCH, CachedView, decoded, read_events, require_unaltered
from forktune.driver.checkpoint_upkeep import CheckpointUpkeep, MissingCheckpoint
from forktune.driver.plugins import PluginFinder
from forktune.driver.slow_work import Drawer, Postponed, with_result
from forktune.storage import outages
from forktune.storage.checkpoints import CheckpointStore
from forktune.storage.leases import DEFAULT_LEASE, Lease
from forktune.storage.log import Head, Log, Row
from forktune.storage.places import store_for
from forktune.warning import warn

T = TypeVar("T")

# Is shown each turn once it is committed.
Hear: TypeAlias = Callable[[Turn], None]
Work: TypeAlias = Callable[[Turn], Any]
Handle: TypeAlias = Callable[[Turn, Request], Any]


class _Try:
    """How far a transaction got, which says what to do if the storage failed under it."""

    began = 0.0
    start = 0
    rows: list[Row] | None = None
    outcome: tuple[Any, Turn]


class Driver:
    """One process's door to one study. Any number may share a log, and threads may share one."""

    def __init__(self, log: Log, plugins: PluginFinder) -> None:
        self.log = log
        self.plugins = plugins
        # Not the driver itself: a cycle would keep its database open until the next collection.
        self.checkpoints = CheckpointUpkeep(weakref.proxy(self))
        # How long it may hold the study's lock in silence, and wait for a storage that is down.
        self.hold: float = DEFAULT_LEASE
        self.patience: float | None = None
        self._cache = CachedView(log)
        self._drawer = Drawer(log, plugins)
        # Those that have submitted a request.
        self._threads: set[int] = set()
        self._view_lock = threading.RLock()
        # Separate, so that a slow reader, which holds the view, does not hold up a lease.
        self._log_lock = fork_safety.lock_for(log)
        self._store: tuple[Settings, CheckpointStore] | None = None
        self._warned: set[str] = set()

    @property
    def store(self) -> CheckpointStore:
        # A study in PostgreSQL may be given its place later, and a copy moves to its own.
        settings = getattr(self._cache.view, "settings", None)
        if self._store is None or (settings and _place_of(settings) != _place_of(self._store[0])):
            if settings is None:
                with self.reading() as view:
                    settings = view.settings
            self._store = (settings, store_for(settings, self.log))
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

    def submit(
        self,
        request: Request,
        limits: Limits = NO_LIMITS,
        lease: Lease | None = None,
        hear: Hear | None = None,
        *,
        wait: bool = True,
    ) -> Any:
        """Carry out one request in one transaction, which also renews `lease`.

        If it needs slow work first, and the caller cannot `wait`, it raises `Postponed`.
        """
        self._threads.add(threading.get_ident())

        def handle(turn: Turn, request: Request) -> Any:
            reply = engine.handle(turn, request)
            if lease:
                self.log.renew(lease)
            return reply

        if type(request) is Suggest:
            request = self._with_draw(request, wait=wait)
        return self._serve(handle, request, limits, hear, wait=wait)

    def claim(
        self,
        request: Claim,
        limits: Limits,
        lease: Lease | None,
        hear: Hear | None = None,
        *,
        wait: bool = True,
    ) -> Assignment | Wait | Done:
        """Take back what dead owners held, then ask for work. `wait` is as in `submit`."""

        def release_and_claim(turn: Turn, claim: Request) -> Any:
            expired_leases.release_expired(turn, self.log, spare=request.owner)
            reply = engine.handle(turn, claim)
            if lease and isinstance(reply, Assignment):
                self.log.renew(lease)
            return reply

        reply = self._serve(release_and_claim, request, limits, hear, wait=wait)
        return cast(Assignment | Wait | Done, reply)

    def renew(self, lease: Lease) -> None:
        """One try, which must not keep the log from the thread that runs the study."""
        with self._log_lock:
            try:
                self.log.begin(hold=self.hold)
                self.log.renew(lease)
                self.log.commit()
            finally:
                self.log.rollback()

    def resign(self, owner: str, reason: str, hear: Hear) -> None:
        """Give up a lease, and put whatever it still holds back in line, with no blame."""
        with self._view_lock:
            hear(
                self.transact(lambda turn: expired_leases.resign(turn, self.log, owner, reason))[1]
            )

    def lease_of(self, owner: str | None) -> Lease | None:
        leases = self.use_log(self.log.leases)
        return next((lease for lease in leases if lease.owner == owner), None)

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)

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

    def _with_draw(self, request: Suggest, *, wait: bool) -> Suggest:
        if request.draw:
            return request
        with self.reading() as view:
            if not needs_draw(view, request):
                return request
            # A second view costs a second fold, so this one serves while nobody can need it.
            if wait and len(self._threads) == 1:
                return self._drawer.draw(request, self.use_log, view)
        prepare = partial(self._drawer.draw, request, self.use_log)
        if not wait:
            raise Postponed(prepare)
        return prepare()

    def _serve(
        self, handle: Handle, request: Request, limits: Limits, hear: Hear | None, *, wait: bool
    ) -> Any:
        def work(turn: Turn) -> Any:
            turn.may_postpone = isinstance(request, Postponable) and not request.computed
            return handle(turn, request)

        try:
            with self._view_lock:
                return self._commit_and_tell(work, limits, hear)
        except SlowWorkNeeded as needed:
            assert isinstance(request, Postponable)
            prepare = partial(with_result, request, needed)
        if not wait:
            raise Postponed(prepare)
        return self._serve(handle, prepare(), limits, hear, wait=wait)

    def _commit_and_tell(self, work: Work, limits: Limits, hear: Hear | None) -> Any:
        while True:
            try:
                reply, turn = self.transact(work, limits)
                break
            except MissingCheckpoint:
                self.checkpoints.record_missing()
        if hear:
            hear(turn)
        self.checkpoints.sweep_if_due(turn)
        if self._cache.snapshot_may_be_due():
            self.snapshot_if_due()
        for topic, message in turn.notices.items():
            self.warn(topic, message)
        return reply

    def transact(
        self, work: Work, limits: Limits = NO_LIMITS, *, durable: bool = False
    ) -> tuple[Any, Turn]:
        """Try until the storage is back. A commit that was not answered may have been made."""
        progress, hold, wait = _Try(), self.hold, None
        while True:
            try:
                with self._view_lock, self._log_lock:
                    return self._try(work, limits, durable, hold, progress)
            except outages.Outage as outage:
                # A slow scheduler may be why the lock was taken away.
                if progress.began:
                    hold, progress.began = max(hold, 2 * (time.time() - progress.began)), 0.0
                wait = wait or outages.Wait(self.patience)
                wait.pause(outage)

    def _try(
        self, work: Work, limits: Limits, durable: bool, hold: float, progress: _Try
    ) -> tuple[Any, Turn]:
        log, cache, turn = self.log, self._cache, None
        if not cache.sound:
            cache.catch_up()  # It may be slow, so the study is not locked yet.
        try:
            head = log.begin(durable=durable, hold=hold)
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
                self.checkpoints.require_present(turn.events)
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

    def _was_stored(self, start: int, rows: list[Row]) -> bool:
        return self.log.read(start, start + len(rows)) == rows


def _place_of(settings: Settings) -> tuple[str | None, str]:
    return settings.checkpoints, settings.uid

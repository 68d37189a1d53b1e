"""The driver: lock the study, fold what is new, call the engine, append, commit, reply."""

import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePath
from typing import Any, TypeAlias

from forktune.core import codec, engine
from forktune.core.engine import Turn
from forktune.core.engine.params import with_draw
from forktune.core.errors import ForktuneError, ForktuneWarning, StorageError
from forktune.core.events import Checkpoint, Ended, Event, Forked, Reported, Started
from forktune.core.fold import apply
from forktune.core.records import AttemptId
from forktune.core.requests import (
    Assignment,
    Claim,
    Done,
    Forget,
    Release,
    Request,
    Suggest,
    Sweep,
    Wait,
)
from forktune.core.settings import NO_LIMITS, Limits
from forktune.core.view import StudyView
from forktune.runtime.plugins import PluginFinder
from forktune.storage.checkpoints import CheckpointStore, folder_of
from forktune.storage.leases import Lease
from forktune.storage.log import Log

# A sweep looks at every managed checkpoint, so with many it waits for a share of them to change.
_CHECKPOINTS_PER_CHANGE = 16

# Is shown each turn once it is committed.
Hear: TypeAlias = Callable[[Turn], None]


class _MissingCheckpoint(Exception):
    """Undoes a request that would have started work from a folder that is not there."""


class Driver:
    """One process's door to one study. Any number may share a log, and threads may share one."""

    def __init__(self, log: Log, plugins: PluginFinder) -> None:
        self.log = log
        self.plugins = plugins
        self._view = StudyView()
        self._view_is_sound = True
        self._earlier_view = StudyView()
        self._view_lock = threading.RLock()
        # Separate, so that a slow sampler, which holds the view, does not hold up a lease.
        self._log_lock = threading.RLock()
        self._changes_since_sweep = 0
        self._warned: set[str] = set()
        _DRIVERS.add(self)

    @cached_property
    def store(self) -> CheckpointStore:
        with self.reading() as view:
            return CheckpointStore.of(view.settings, self.log.path)

    @contextmanager
    def reading(self) -> Iterator[StudyView]:
        """The study as it is now. No other thread changes it within the block."""
        with self._view_lock:
            with self._log_lock:
                self._catch_up()
            yield self._view

    @contextmanager
    def glancing(self) -> Iterator[StudyView | None]:
        """The study as last seen, or None if another thread is busy with it. For displays."""
        locked = self._view_lock.acquire(timeout=0.1)
        try:
            yield self._view if locked and self._view_is_sound else None
        finally:
            if locked:
                self._view_lock.release()

    @contextmanager
    def history(self) -> Iterator[tuple[StudyView, list[Event]]]:
        """As `reading`, with the events that the view is the fold of."""
        with self.reading() as view:
            with self._log_lock:
                bodies = self.log.read(0)[: view.position]
            yield view, [codec.decode(body) for _, body in bodies]

    def submit(
        self,
        request: Request,
        limits: Limits = NO_LIMITS,
        lease: Lease | None = None,
        hear: Hear | None = None,
    ) -> Any:
        """Carry out one request in one transaction, which also renews `lease`."""
        with self._view_lock:
            if isinstance(request, Suggest):
                with self.reading() as view:
                    request = with_draw(view, self.plugins, request, self._as_of)
            return self._serve(lambda turn: engine.handle(turn, request), limits, lease, hear)

    def claim(
        self, request: Claim, limits: Limits, lease: Lease | None, hear: Hear | None = None
    ) -> Assignment | Wait | Done:
        """Take back what dead owners held, then ask for work."""
        # Read before waiting for the lock, which keeps others from renewing too.
        now = time.time()

        def reap_and_claim(turn: Turn) -> Any:
            self._reap(turn, now, spare=request.owner)
            reply = engine.handle(turn, request)
            if lease and isinstance(reply, Assignment):
                self.log.renew(lease)
            return reply

        with self._view_lock:
            reply: Assignment | Wait | Done = self._serve(reap_and_claim, limits, None, hear)
        return reply

    def renew(self, lease: Lease) -> None:
        with self._log_lock:
            try:
                self.log.begin()
                self.log.renew(lease)
                self.log.commit()
            finally:
                self.log.rollback()

    def resign(self, owner: str, reason: str, hear: Hear) -> None:
        """Give up a lease, and put whatever it still holds back in line, with no blame."""

        def release_all(turn: Turn) -> None:
            for attempt in list(turn.view.open_attempts.values()):
                if attempt.owner == owner:
                    engine.handle(turn, Release(attempt.id, reason, counts=False))
            self.log.drop_lease(owner)

        with self._view_lock:
            hear(self._transact(release_all, NO_LIMITS)[1])

    def sweep(self, *, keep_donors: bool = True) -> int:
        """Delete the managed checkpoints that nothing needs, and say how many."""
        with self._view_lock:
            self._changes_since_sweep = 0
            # Durable, or a power cut could take the log back to a checkpoint that was deleted.
            refs = self._transact(
                lambda turn: engine.handle(turn, Sweep(keep_donors)), NO_LIMITS, durable=True
            )[0]
        # A program may still be using its files, so those wait for `delete_strays`.
        self.store.delete(ref for ref in refs if ref == folder_of(ref))
        return len(refs)

    def delete_strays(self) -> None:
        """Delete what the log does not name and no running attempt can still report."""
        on_disk = self.store.contents()
        with self.reading() as view:
            in_use = {folder_of(ref) for ref in view.managed}
            ended = {
                folder: attempt
                for folder, attempt in on_disk.items()
                if attempt not in view.open_attempts and view.knows(attempt)
            }
            spent = [
                ref
                for folder in ended.keys() & in_use
                for ref in _spent_files(view, ended[folder], folder)
            ]
        self.store.delete([*(ended.keys() - in_use), *spent])

    def lease_of(self, owner: str | None) -> Lease | None:
        with self._log_lock:
            return next((lease for lease in self.log.leases() if lease.owner == owner), None)

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, ForktuneWarning, stacklevel=2)

    def flush(self) -> None:
        with self._log_lock:
            self.log.flush()

    def close(self) -> None:
        with self._log_lock:
            self.log.close()

    def _serve(
        self, work: Callable[[Turn], Any], limits: Limits, lease: Lease | None, hear: Hear | None
    ) -> Any:
        while True:
            try:
                reply, turn = self._transact(work, limits, lease=lease)
                break
            except _MissingCheckpoint:
                self._forget_missing()
        if hear:
            hear(turn)
        if managed := len(turn.view.managed):
            self._changes_since_sweep += any(map(_may_free_a_checkpoint, turn.events))
            if self._changes_since_sweep * _CHECKPOINTS_PER_CHANGE >= managed:
                self.sweep()
        for topic, message in turn.notices.items():
            self.warn(topic, message)
        return reply

    def _transact(
        self,
        work: Callable[[Turn], Any],
        limits: Limits,
        *,
        lease: Lease | None = None,
        durable: bool = False,
    ) -> tuple[Any, Turn]:
        log, turn = self.log, None
        with self._log_lock:
            try:
                log.begin(durable=durable)
                self._catch_up()
                turn = Turn(self._view, self.plugins, limits)
                start, self._view_is_sound = self._view.position, False
                now = self._view.time = time.time()
                reply = work(turn)
                if turn.events:
                    self._require_checkpoints(turn.events)
                    log.append(start, [(now, codec.encode(event)) for event in turn.events])
                if lease:
                    log.renew(lease)
                log.commit()
            except BaseException as error:
                log.rollback()
                # A refusal that came before any event leaves the view as it was.
                if turn and not turn.events and isinstance(error, ForktuneError):
                    self._view_is_sound = True
                raise
            self._view_is_sound = True
        return reply, turn

    def _catch_up(self) -> None:
        if not self._view_is_sound:
            self._view = StudyView()
        view = self._view
        bodies = self.log.read(view.position)
        self._view_is_sound = False
        try:
            for view.time, body in bodies:
                apply(view, codec.decode(body))
        except (ValueError, TypeError, LookupError, AttributeError, StorageError) as error:
            raise StorageError(
                f"Event {view.position} in {self.log.path} is damaged, or comes from a newer "
                f"forktune ({error}). Restore a backup, or upgrade."
            ) from error
        self._view_is_sound = True

    def _as_of(self, position: int) -> StudyView:
        """A second view, that lags behind. It is only ever asked to move forward."""
        view, self._earlier_view = self._earlier_view, StudyView()  # In case this is interrupted.
        if view.position < position:
            with self._log_lock:
                bodies = self.log.read(view.position)[: position - view.position]
            for view.time, body in bodies:
                apply(view, codec.decode(body))
        self._earlier_view = view
        return view

    def _reap(self, turn: Turn, now: float, spare: str | None) -> None:
        leases = {lease.owner: lease for lease in self.log.leases() if lease.owner != spare}
        lapses = {owner: why for owner, lease in leases.items() if (why := lease.lapse(now))}
        for attempt in list(turn.view.open_attempts.values()):
            owner = attempt.owner
            if owner in lapses:
                engine.handle(
                    turn, Release(attempt.id, lapses[owner], leases[owner].runs_objective)
                )
            elif owner not in (None, spare) and owner not in leases:
                engine.handle(turn, Release(attempt.id, "Its driver left.", counts=False))
        busy = {attempt.owner for attempt in turn.view.open_attempts.values()}
        for owner, lease in leases.items():
            if owner in lapses or (lease.pid is None and owner not in busy):
                self.log.drop_lease(owner)

    def _require_checkpoints(self, events: list[Event]) -> None:
        for event in events:
            for checkpoint in _starts_work_from(event):
                if checkpoint.managed and not self.store.exists(checkpoint.ref):
                    raise _MissingCheckpoint

    def _forget_missing(self) -> None:
        def forget(turn: Turn) -> None:
            missing = tuple(ref for ref in turn.view.managed if not self.store.exists(ref))
            engine.handle(turn, Forget(missing))

        self._transact(forget, NO_LIMITS)
        self.warn(
            "missing checkpoints",
            f"Checkpoints are missing from {self.store.root}. Their donors are skipped, and their "
            "trials train again from an earlier step. Keep that folder with the database.",
        )


def _spent_files(view: StudyView, attempt: AttemptId, folder: str) -> list[str]:
    """The discarded references in a program's folder, unless one holds or lies in a live one."""
    recorded = view.trials[attempt.trial].replicas[attempt.replicate].step_of_ref
    paths = {ref: PurePath(ref) for ref in recorded if folder_of(ref) == folder}
    live = [path for ref, path in paths.items() if ref in view.managed]
    return [
        ref
        for ref, path in paths.items()
        if not any(path.is_relative_to(kept) or kept.is_relative_to(path) for kept in live)
    ]


def _starts_work_from(event: Event) -> tuple[Checkpoint, ...]:
    if isinstance(event, Started) and event.checkpoint:
        return (event.checkpoint,)
    return event.checkpoints if isinstance(event, Forked) else ()


def _may_free_a_checkpoint(event: Event) -> bool:
    return isinstance(event, Ended) or (
        isinstance(event, Reported) and event.checkpoint is not None
    )


_DRIVERS: weakref.WeakSet[Driver] = weakref.WeakSet()
_FORKING: list[Driver] = []


def _before_fork() -> None:
    """A SQLite connection that crosses os.fork can corrupt the file, so each side reconnects."""
    for driver in list(_DRIVERS):
        driver._log_lock.acquire()
        _FORKING.append(driver)
        driver.log.close()


def _after_fork() -> None:
    while _FORKING:
        _FORKING.pop()._log_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )

"""The driver: each request is one transaction, followed by the upkeep that it calls for."""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, cast

from forktune.core import engine
from forktune.core.engine import Turn
from forktune.core.engine.params import needs_draw
from forktune.core.errors import ForktuneError
from forktune.core.requests import (
    Assignment,
    Claim,
    CloseRun,
    Done,
    Postponable,
    Report,
    Request,
    Suggest,
    Wait,
)
from forktune.core.settings import NO_LIMITS, Limits
from forktune.core.view import SlowWorkNeeded
from forktune.diagnostics.notices import handle_and_notice
from forktune.driver import expired_leases
from forktune.driver.checkpoint_upkeep import CheckpointUpkeep
from forktune.driver.plugins import PluginFinder
from forktune.driver.slow_work import Drawer, Postponed, with_result
from forktune.driver.transactions import MissingCheckpoint, Transactions, Work
from forktune.storage.leases import Lease
from forktune.storage.log import Log

# Is shown each turn once it is committed.
Hear: TypeAlias = Callable[[Turn], None]
# What took longer to train is synced before it is acknowledged.
_DEAR_SECONDS = 0.1


class Driver(Transactions):
    def __init__(self, log: Log, plugins: PluginFinder) -> None:
        super().__init__(log, plugins)
        # Not the driver itself: a cycle would keep its database open until the next collection.
        self.checkpoints = CheckpointUpkeep(weakref.proxy(self))
        self._drawer = Drawer(log, plugins)
        # Those that have submitted a request.
        self._threads: set[int] = set()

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
        if type(request) is Suggest:
            request = self._with_draw(request, wait=wait)

        def work(turn: Turn) -> Any:
            turn.may_postpone = isinstance(request, Postponable) and not request.computed
            return handle_and_notice(turn, request, lambda: self._handle(turn, request, lease))

        try:
            with self._view_lock:
                return self._commit_and_tell(request, work, limits, hear)
        except SlowWorkNeeded as needed:
            assert isinstance(request, Postponable)
            prepare = partial(with_result, request, needed)
        if not wait:
            raise Postponed(prepare)
        return self.submit(prepare(), limits, lease, hear)

    def claim(
        self, request: Claim, limits: Limits, lease: Lease | None, hear: Hear | None = None
    ) -> Assignment | Wait | Done:
        return cast(Assignment | Wait | Done, self.submit(request, limits, lease, hear))

    def renew(self, lease: Lease) -> None:
        """One try, which must not keep the log from the thread that runs the study."""
        with self._log_lock:
            try:
                self.log.begin(hold=self.hold)
                self.log.renew(lease)
                self.log.commit()
            finally:
                self.log.rollback()

    def resign(self, ending: CloseRun, hear: Hear) -> None:
        """Give up a lease, and put whatever it still holds back in line, with no blame."""
        with self._view_lock:
            _, turn = self.transact(partial(expired_leases.resign, self.log, ending))
            hear(turn)

    def lease_of(self, owner: str | None) -> Lease | None:
        leases = self.use_log(self.log.leases)
        return next((lease for lease in leases if lease.owner == owner), None)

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

    def _handle(self, turn: Turn, request: Request, lease: Lease | None) -> Any:
        if type(request) is Claim and not request.peek:  # First take back what dead owners held.
            expired_leases.release_expired(turn, self.log, spare=request.owner)
        reply = engine.handle(turn, request)
        # A report that is repeated, or comes after a stop, leaves no event.
        if type(request) is Report and request.state and request.checkpoint and turn.events:
            self.log.embed(request.checkpoint.ref, request.state)
        if lease and not isinstance(reply, Wait | Done):
            self.log.renew(lease)
        return reply

    def _commit_and_tell(
        self, request: Request, work: Work, limits: Limits, hear: Hear | None
    ) -> Any:
        while True:
            try:
                (reply, notices), turn = self.transact(work, limits)
                break
            except MissingCheckpoint:
                self.checkpoints.record_missing()
        if hear:
            hear(turn)
        self.checkpoints.sweep_if_due(turn, embeds=type(request) is Report and bool(request.state))
        if turn.events and _is_dear(request):
            self.log.sync()
        if self._cache.snapshot_may_be_due():
            self.snapshot_if_due()
        for notice in notices:
            self.warn(*notice)
        if isinstance(reply, ForktuneError):  # A refusal whose events had to be stored.
            raise reply
        return reply


def _is_dear(request: Request) -> bool:
    """Whether it hands in training that took long, or for an unknown time."""
    seconds = getattr(request, "seconds", 0)
    return seconds is None or seconds + (getattr(request, "startup", 0) or 0) > _DEAR_SECONDS

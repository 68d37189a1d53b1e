"""`Run`: passes an executor's requests to the driver, under the limits of one `Study.run`."""

import math
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from forktune.checkpoints.integrity import DamagedCheckpoint
from forktune.core import events
from forktune.core.direction import doubt_about_direction
from forktune.core.engine import Turn
from forktune.core.engine.turn import STOP_REQUESTED
from forktune.core.errors import ForktuneError, StaleAttemptError
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Claim, Done, Fail, Finish, Release, Request, Wait
from forktune.core.settings import Limits
from forktune.core.states import TrialState
from forktune.diagnostics.codes import Code
from forktune.driver.driver import Driver
from forktune.running.failures import FailureCount
from forktune.running.lease import holding_lease
from forktune.running.listeners import Listeners
from forktune.running.objective import Ending
from forktune.running.options import RunOptions
from forktune.running.patience import Patience
from forktune.running.summary import StoppedBy
from forktune.storage.leases import Lease
from forktune.trial.attempt import AttemptLost

# SQLite cannot tell a process that another has written, so an idle worker asks again.
POLL_SECONDS = 0.1
_PLANS_PER_TIMEOUT = 50
# What seldom brings work for an idle worker. If it does, the next poll finds it.
_ROUTINE = frozenset({events.Reported, events.ParamSet, events.AttrSet, events.StateKept})


class Run:
    """One call of `Study.run`, whichever executor trains."""

    def __init__(
        self, driver: Driver, limits: Limits, options: RunOptions, *, inline: bool, external: bool
    ) -> None:
        self.driver = driver
        with driver.reading() as view:
            self.limits = replace(limits, stops_seen=view.stop_requests)
        self._planned_at = -math.inf
        self.options = options
        self.timeout = options.timeout
        self.failures = FailureCount()
        # Why the run is winding down, if that is its own doing.
        self.halted_by: StoppedBy | None = None
        self.on_preemption: Callable[[], None] | None = None
        # Whether anything that may bring work has happened since the last claim.
        self.may_have_work = False
        self.note_on_workers = ""
        self._began = time.monotonic()
        self.lease = Lease.for_this_process(
            secrets.token_hex(6),
            options.lease,
            driver.log.host,
            runs_objective=inline and not external,
        )
        self._listeners = Listeners(
            options.listeners,
            stop=partial(self._halt, "listener"),
        )
        self._label = f"{socket.gethostname().partition('.')[0]}:{os.getpid()}"
        self._patience = Patience(options.patience) if options.patience else None
        self._external = external
        self._claims = 0
        self._preempted = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @contextmanager
    def holding_lease(self) -> Iterator[None]:
        try:
            with holding_lease(self.driver, self.lease, self._on_commit):
                yield
        finally:
            self._listeners.finish()

    def preempt(self) -> None:
        """Have running trials save and wait. Called from a signal handler."""
        self._preempted = True
        self._halt("preempted", "The run got SIGTERM.")
        if self.on_preemption:
            self.on_preemption()

    def is_over(self) -> bool:
        """Return whether there is no work, and none can come."""
        return isinstance(self.peek(), Done)

    def peek(self) -> Wait | Done:
        """Return what a claim would bring, and take nothing."""
        reply: Wait | Done = self.send(Claim(self.lease.owner, peek=True, rehearses=True))
        return reply

    def claim(self, slot: int = 0) -> Assignment | Wait | Done:
        """Ask for work for the worker in `slot`."""
        self._claims += 1
        self._plan_for_timeout()
        with self.driver.glancing() as seen:
            if doubt := seen and doubt_about_direction(seen):
                self._halt("direction", doubt)
            if stall := seen and self._patience and self._patience.why_spent(seen):
                self._halt("patience", stall)
        token = f"{self.lease.owner}-{self._claims}"
        request = Claim(token, self.lease.owner, worker=f"{self._label}/{slot}", rehearses=True)
        reply = self.driver.claim(request, self._limits_now(), self.lease, self._on_commit)
        self.may_have_work = False
        if isinstance(reply, Assignment):
            self.failures.record_start(reply.attempt.trial)
        elif isinstance(reply, Wait):
            with self.driver.reading() as view:
                attempts = view.open_attempts.values()
                # Work asked for without a lease may never come back.
                if attempts and not any(attempt.owner for attempt in attempts):
                    return Done("trials")
        return reply

    def send(self, request: Request, *, wait: bool = True, halt: str | None = None) -> Any:
        """Carry out a worker's request, and return the reply. `wait` is as in `Driver.submit`.

        With a reason to `halt`, a trial that reports must save and leave its worker.
        """
        limits = self._limits_now()
        limits = replace(limits, halt=limits.halt or halt) if halt else limits
        return self.driver.submit(request, limits, None, self._on_commit, wait=wait)

    def warn(self, code: Code, message: str) -> None:
        self.driver.warn(code, message)

    def conclude(
        self, attempt: AttemptId, ending: Ending | Release, *, raised: bool = True
    ) -> None:
        """Hand in the end of an attempt. A failure counts towards giving up if `raised`."""
        try:
            self._conclude(attempt, ending, raised=raised)
        finally:
            self._listeners.left(attempt.trial)

    def _conclude(self, attempt: AttemptId, ending: Ending | Release, *, raised: bool) -> None:
        if isinstance(ending, AttemptLost):
            ending = Release(attempt, str(ending), counts=True)
        if self._preempted and self.may_be_due_to_sigterm(ending):
            ending = Release(attempt, "Its run got SIGTERM.", counts=False)
        try:
            if isinstance(ending, ForktuneError):
                ending = self._ending_after(attempt, ending)
            if raised and isinstance(ending, Fail):
                ending = replace(ending, retries=self.options.retries)
            self.send(ending)
        except StaleAttemptError as error:
            self.driver.warn("lease-lost", str(error))
            return
        # A worker may have died in the middle of a save, and a program leaves its whole folder.
        if isinstance(ending, Release) or self._external:
            self.driver.checkpoints.delete_orphans()
        self._count_ending(attempt.trial, raised=raised and isinstance(ending, Fail | Release))

    def _ending_after(self, attempt: AttemptId, fault: ForktuneError) -> Release:
        """Return how an attempt ends after a fault outside its objective, or raise that fault."""
        # The files of an attempt that was stopped or taken over are deleted under its feet.
        with self.driver.reading() as view:
            is_open = Turn(view, self.driver.plugins).attempt(attempt).open
        if is_open and not isinstance(fault, DamagedCheckpoint):
            raise fault
        if is_open and isinstance(fault, DamagedCheckpoint):
            self.driver.checkpoints.record_damaged(fault)
        return Release(attempt, str(fault), counts=False)

    def _count_ending(self, number: int, *, raised: bool) -> None:
        with self.driver.reading() as view:
            state = view.trials[number].state
        # One replicate's return says nothing of its trial.
        if state not in (TrialState.RUNNING, TrialState.WAITING):
            self.failures.record_end(number, raised=raised and state is TrialState.FAILED)
            if self.failures.too_many:
                self._halt("failures", "The run stopped, as its trials kept failing.")

    def may_be_due_to_sigterm(self, ending: Ending | Release) -> bool:
        """Return whether the signal may have caused this ending, which is then no verdict.

        A batch system also signals programs and data loaders.
        """
        if isinstance(ending, Finish) and self._external and ending.values is None:
            with self.driver.reading() as view:
                if view.is_side_run(ending.attempt):
                    return True
                replica = view.trials[ending.attempt.trial].replicas[ending.attempt.replicate]
                return replica.last_step is None or not view.is_final(replica, replica.last_step)
        return isinstance(ending, Fail | Release)

    def _on_commit(self, turn: Turn) -> None:
        self.may_have_work = self.may_have_work or not _ROUTINE.issuperset(map(type, turn.events))
        if turn.limits.halt == STOP_REQUESTED:
            self._halt("stopped", STOP_REQUESTED)
        self._listeners.publish(turn.view, turn.events)

    def _plan_for_timeout(self) -> None:
        """Tell the scheduler how much time is left. Not every second passes in an objective."""
        timeout, workers = self.timeout, self.options.workers
        if timeout and self.seconds - self._planned_at >= timeout / _PLANS_PER_TIMEOUT:
            self._planned_at = self.seconds
            with self.driver.reading() as view:
                planned = round(view.seconds_spent + (timeout - self.seconds) * workers, 3)
            self.limits = replace(
                self.limits, timeout=timeout, planned_seconds=planned, workers=workers
            )

    def _limits_now(self) -> Limits:
        if self.timeout is not None and self.seconds >= self.timeout:
            self._halt("timeout", f"The timeout of {self.timeout:g} s has passed.")
        return self.limits

    def _halt(self, cause: StoppedBy, reason: str) -> None:
        if self.halted_by is None:
            self.halted_by = cause
            self.limits = replace(self.limits, halt=reason)

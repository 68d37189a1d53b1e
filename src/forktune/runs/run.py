"""`Run`: passes an executor's requests to the driver, under the limits of one `Study.run`."""

import os
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import msgspec

from forktune.core import events
from forktune.core.engine import Turn
from forktune.core.errors import ForktuneError, StaleAttemptError
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Claim, Done, Fail, Finish, Release, Request, Wait
from forktune.core.settings import Limits
from forktune.core.states import TrialState
from forktune.driver.driver import Driver
from forktune.runs.failures import FailureCount
from forktune.runs.lease import holding_lease
from forktune.runs.listeners import Listeners
from forktune.runs.options import RunOptions
from forktune.runs.summary import StoppedBy
from forktune.storage.leases import Lease
from forktune.workers.objective import Ending

# SQLite cannot tell a process that another has written, so an idle worker asks again.
POLL_SECONDS = 0.1
# What seldom brings work for an idle worker. If it does, the next poll finds it.
_ROUTINE = frozenset({events.Reported, events.ParamSet, events.AttrSet, events.StateKept})


class Run:
    """One call of `Study.run`, whichever executor trains."""

    def __init__(
        self, driver: Driver, limits: Limits, options: RunOptions, *, inline: bool, external: bool
    ) -> None:
        self.driver = driver
        self.limits = limits
        self.options = options
        self.timeout = options.timeout
        self.failures = FailureCount()
        # Why the run is winding down, if that is its own doing.
        self.halted_by: StoppedBy | None = None
        self.on_preemption: Callable[[], None] | None = None
        # Whether anything that may bring work has happened since the last claim.
        self.may_have_work = False
        self._began = time.monotonic()
        self._lease = Lease.for_this_process(
            secrets.token_hex(6),
            options.lease,
            driver.log.host,
            runs_objective=inline and not external,
        )
        self._listeners = Listeners(
            options.listeners,
            stop=partial(self._halt, "listener"),
            warn=lambda message: self.warn(f"{self._lease.owner}: {message}", message),
        )
        self._label = f"{socket.gethostname().partition('.')[0]}:{os.getpid()}"
        self._external = external
        self._claims = 0
        self._preempted = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def holding_lease(self) -> AbstractContextManager[None]:
        return holding_lease(self.driver, self._lease, self._on_commit)

    def preempt(self) -> None:
        """Have running trials save and wait. Called from a signal handler."""
        self._preempted = True
        self._halt("preempted", "The run got SIGTERM.")
        if self.on_preemption:
            self.on_preemption()

    def is_over(self) -> bool:
        """Return whether there is no work, and none can come."""
        return isinstance(self.send(Claim(self._lease.owner, peek=True)), Done)

    def claim(self, slot: int = 0) -> Assignment | Wait | Done:
        """Ask for work for the worker in `slot`."""
        self._claims += 1
        token = f"{self._lease.owner}-{self._claims}"
        request = Claim(token, self._lease.owner, worker=f"{self._label}/{slot}")
        reply = self.driver.claim(request, self._limits_now(), self._lease, self._on_commit)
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

    def send(self, request: Request) -> Any:
        """Carry out a worker's request, and return the engine's reply."""
        return self.driver.submit(request, self._limits_now(), None, self._on_commit)

    def warn(self, topic: str, message: str) -> None:
        self.driver.warn(topic, message)

    def conclude(
        self, attempt: AttemptId, ending: Ending | Release, *, raised: bool = True
    ) -> None:
        """Hand in the end of an attempt. A `Fail` counts towards giving up if it was `raised`."""
        if self._preempted and self._may_be_due_to_sigterm(ending):
            ending = Release(attempt, "Its run got SIGTERM.", counts=False)
        try:
            if isinstance(ending, ForktuneError):
                # The new owner of a trial deletes the folders of the old, under its feet.
                with self.driver.reading() as view:
                    Turn(view, self.driver.plugins).attempt(attempt)
                raise ending
            self.send(ending)
        except StaleAttemptError as error:
            self.warn(str(error), str(error))
            return
        # A worker may have died in the middle of a save, and a program leaves its whole folder.
        if isinstance(ending, Release) or self._external:
            self.driver.checkpoints.delete_orphans()
        if not isinstance(ending, Release):
            self._count_ending(attempt.trial, raised=raised and isinstance(ending, Fail))

    def _count_ending(self, number: int, *, raised: bool) -> None:
        with self.driver.reading() as view:
            state = view.trials[number].state
        # One replicate's return says nothing of its trial.
        if state not in (TrialState.RUNNING, TrialState.WAITING):
            self.failures.record_end(number, raised=raised and state is TrialState.FAILED)
            if self.failures.too_many:
                self._halt("failures", "The run stopped, as its trials kept raising.")

    def _may_be_due_to_sigterm(self, ending: Ending | Release) -> bool:
        """Return whether the signal may have caused this ending, which is then no verdict.

        A batch system also signals programs and data loaders.
        """
        if isinstance(ending, Finish) and self._external and ending.values is None:
            with self.driver.reading() as view:
                replica = view.trials[ending.attempt.trial].replicas[ending.attempt.replicate]
                return replica.last_step is None or not view.is_final(replica, replica.last_step)
        return isinstance(ending, Fail | Release)

    def _on_commit(self, turn: Turn) -> None:
        self.may_have_work = self.may_have_work or not _ROUTINE.issuperset(map(type, turn.events))
        self._listeners.publish(turn.view, turn.events)

    def _limits_now(self) -> Limits:
        if self.timeout is not None and self.seconds >= self.timeout:
            self._halt("timeout", f"The timeout of {self.timeout:g} s has passed.")
        return self.limits

    def _halt(self, cause: StoppedBy, reason: str) -> None:
        if self.halted_by is None:
            self.halted_by = cause
            self.limits = msgspec.structs.replace(self.limits, halt=reason)

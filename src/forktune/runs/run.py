"""One call of `Study.run`: its lease, its limits and its tally, whichever executor trains."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import msgspec

from forktune.core import events, results
from forktune.core.engine import Turn
from forktune.core.errors import ForktuneError, RunFailedError, StaleAttemptError, StorageError
from forktune.core.records import AttemptId
from forktune.core.requests import (
    Assignment,
    Claim,
    Done,
    Fail,
    Finish,
    Refund,
    Release,
    Request,
    Sweep,
    Wait,
)
from forktune.core.settings import Limits
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import count
from forktune.driver.driver import Driver
from forktune.runs.listeners import STOP, Event, Listener, name_of, published
from forktune.runs.options import RunOptions
from forktune.runs.summary import RunSummary, StoppedBy
from forktune.storage.leases import Lease
from forktune.workers.objective import Ending

FIRST_FAILURES = 5
FAILURES_IN_A_ROW = 20
# SQLite cannot tell a process that another has written, so an idle worker asks again.
POLL_SECONDS = 0.1
_SECONDS_TO_LEAVE = 1.0
# What seldom brings work for a free worker. If it does, the next poll finds it.
_ROUTINE = frozenset({events.Reported, events.ParamSet, events.AttrSet, events.StateKept})


class Run:
    def __init__(
        self, driver: Driver, limits: Limits, options: RunOptions, *, inline: bool, external: bool
    ) -> None:
        self.driver = driver
        self.limits = limits
        self.options = options
        self.timeout = options.timeout
        self._began = time.monotonic()
        self._lease = Lease.for_this_process(
            secrets.token_hex(6),
            options.lease,
            driver.log.host,
            runs_objective=inline and not external,
        )
        self._label = f"{socket.gethostname().partition('.')[0]}:{os.getpid()}"
        self._external = external
        self._claims = 0
        # Its trials in the order that they started, and whether each raised.
        self._raised: dict[int, bool] = {}
        self._streak = 0
        self._stopped_by: StoppedBy | None = None
        self._preempted = False
        self.on_preemption: Callable[[], None] | None = None
        # Whether anything that may bring work has happened since the last claim.
        self.has_news = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @contextmanager
    def holding_lease(self) -> Iterator[None]:
        """Keep the lease alive. However the block ends, no trial stays behind as running."""
        leaving = threading.Event()
        heart = threading.Thread(
            target=self._beat, args=(leaving,), name="forktune-lease", daemon=True
        )
        self.driver.hold = self._lease.seconds
        try:
            heart.start()
            self.driver.checkpoints.delete_orphans()
            yield
            self.driver.checkpoints.sweep(Sweep())
        except BaseException:
            # If the storage is what failed, that error is the one to show.
            self.driver.patience = _SECONDS_TO_LEAVE
            try:
                with suppress(StorageError):
                    self._leave(leaving, heart)
            finally:
                self.driver.patience = None
            raise
        self._leave(leaving, heart)

    def preempt(self) -> None:
        """Have running trials save and wait. Called from a signal handler."""
        self._preempted = True
        self._halt("preempted", "The run got SIGTERM.")
        if self.on_preemption:
            self.on_preemption()

    def is_over(self) -> bool:
        """Whether there is no work, and none can come."""
        return isinstance(self.send(Claim(self._lease.owner, peek=True)), Done)

    def claim(self, slot: int = 0) -> Assignment | Wait | Done:
        self._claims += 1
        token = f"{self._lease.owner}-{self._claims}"
        request = Claim(token, self._lease.owner, worker=f"{self._label}/{slot}")
        reply = self.driver.claim(request, self._limits_now(), self._lease, self._hear)
        self.has_news = False
        if isinstance(reply, Assignment):
            self._raised.setdefault(reply.attempt.trial, False)
        elif isinstance(reply, Wait):
            with self.driver.reading() as view:
                attempts = view.open_attempts.values()
                # Work asked for without a lease may never come back.
                if attempts and not any(attempt.owner for attempt in attempts):
                    return Done("trials")
        return reply

    def send(self, request: Request) -> Any:
        return self.driver.submit(request, self._limits_now(), None, self._hear)

    def warn(self, topic: str, message: str) -> None:
        self.driver.warn(topic, message)

    def conclude(
        self, attempt: AttemptId, ending: Ending | Release, *, raised: bool = True
    ) -> None:
        """Hand in the end of an attempt. A `Fail` counts towards giving up if it was `raised`."""
        if self._preempted and self._may_be_of_the_signal(ending):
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
        if isinstance(ending, Release):
            return
        number = attempt.trial
        with self.driver.reading() as view:
            state = view.trials[number].state
        # One replicate's return says nothing of its trial, and a fan fails only once.
        if state in (TrialState.RUNNING, TrialState.WAITING) or self._raised[number]:
            return
        self._raised[number] = raised and isinstance(ending, Fail) and state is TrialState.FAILED
        self._streak = self._streak + 1 if self._raised[number] else 0
        first = list(islice(self._raised.values(), FIRST_FAILURES))
        if self._streak >= FAILURES_IN_A_ROW or first == [True] * FIRST_FAILURES:
            self._halt("failures", "The run stopped, as its trials kept raising.")

    def summary(self) -> RunSummary:
        """Raises instead if every trial failed, which is a fault to fix rather than a result."""
        with self.driver.reading() as view:
            mine = [view.trials[number] for number in self._raised]
            if mine and all(trial.state is TrialState.FAILED for trial in mine):
                self.driver.submit(Refund(tuple(self._raised)))
                raise RunFailedError(
                    f"Every trial of this run failed ({len(mine)}), so none counts towards "
                    f"`trials`. Fix the cause and run again. "
                    f"Trial {mine[0].number}: {mine[0].reason}"
                )
            stopped_by, reason = self._why_stopped(view)
            best = results.best(view) if len(view.directions) == 1 else None
            summary = RunSummary(
                reason=reason + self._fork_note(view),
                stopped_by=stopped_by,
                trials_run=len(mine),
                seconds=self.seconds,
                states={state: len(trials) for state, trials in view.by_state.items() if trials},
                steps=view.steps_spent,
                forks=view.forks,
                forks_refused=view.forks_refused,
                best=results.freeze(view, best, self.driver.store.locate) if best else None,
            )
        if stopped_by == "failures":
            self.warn(reason, reason)
        return summary

    def _may_be_of_the_signal(self, ending: Ending | Release) -> bool:
        """A batch system also signals programs and data loaders. Their end is no verdict."""
        if isinstance(ending, Finish) and self._external and ending.values is None:
            with self.driver.reading() as view:
                replica = view.trials[ending.attempt.trial].replicas[ending.attempt.replicate]
                return replica.last_step is None or not view.is_final(replica, replica.last_step)
        return isinstance(ending, Fail | Release)

    def _hear(self, turn: Turn) -> None:
        self.has_news = self.has_news or not _ROUTINE.issuperset(map(type, turn.events))
        if listeners := self.options.listeners:
            # All are made first, since a listener that reads the study may move the view on.
            for event in list(published(turn.view, turn.events)):
                for listener in listeners:
                    self._tell(listener, event)

    def _tell(self, listener: Listener, event: Event) -> None:
        try:
            if listener(event) is STOP:
                self._halt("listener", f"The listener {name_of(listener)} stopped the run.")
        except Exception as error:
            self.warn(
                f"listener {id(listener)} of {self._lease.owner}",
                f"The listener {name_of(listener)} raised {type(error).__name__}: {error}. The "
                "run goes on, and its later errors are not shown.",
            )

    def _limits_now(self) -> Limits:
        if self.timeout is not None and self.seconds >= self.timeout:
            self._halt("timeout", f"The timeout of {self.timeout:g} s has passed.")
        return self.limits

    def _halt(self, stopped_by: StoppedBy, reason: str) -> None:
        if self._stopped_by is None:
            self._stopped_by = stopped_by
            self.limits = msgspec.structs.replace(self.limits, halt=reason)

    def _why_stopped(self, view: StudyView) -> tuple[StoppedBy, str]:
        limits = self.limits
        if self._stopped_by == "failures":
            last = next(number for number, raised in reversed(self._raised.items()) if raised)
            error = (view.trials[last].reason or "").partition("\n")[0]
            return "failures", f"{limits.halt} The last was trial {last}: {error}"
        if self._stopped_by:
            return self._stopped_by, f"{limits.halt} Run it again to go on."
        if limits.budget is not None and view.steps_spent >= limits.budget:
            spent = count(limits.budget, view.unit)
            return "budget", f"The study's budget of {spent} is spent. Raise budget= to go on."
        if asked := sum(attempt.owner is None for attempt in view.open_attempts.values()):
            return "asked", f"Nothing is left but {count(asked, 'trial')} from ask, yet to be told."
        if ran_out := self.driver.plugins.sampler(view.settings.sampler).ran_out(view):
            return "sampler", ran_out
        return "trials", f"The study has run its {limits.trials} trials. Raise trials= to go on."

    def _fork_note(self, view: StudyView) -> str:
        bound = self.limits.max_forks
        if view.forks_refused and bound is not None and view.forks >= bound:
            return f" max_forks={bound} held back {count(view.forks_refused, 'fork')}."
        return ""

    def _beat(self, leaving: threading.Event) -> None:
        while not leaving.wait(min(self._lease.seconds / 4, threading.TIMEOUT_MAX)):
            # The run itself meets and reports a storage that stays broken.
            with suppress(StorageError):
                self.driver.renew(self._lease)

    def _leave(self, leaving: threading.Event, heart: threading.Thread) -> None:
        leaving.set()
        if heart.is_alive():
            heart.join()
        self.driver.resign(self._lease.owner, "Its run was interrupted.", self._hear)
        self.driver.checkpoints.delete_orphans()
        self.driver.snapshot_if_due(leaving=True)
        self.driver.flush()

"""`Pool`: hands out work to an executor's workers, and answers their messages."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

from forktune.core.errors import ForktuneError, InvalidArgumentError, StaleAttemptError
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Done, Fail, Release, Report, Request, Wait
from forktune.driver.slow_work import Postponed
from forktune.running.executors.interface import Executor, WorkerDied, WorkerHandle
from forktune.running.executors.log_relay import deliver
from forktune.running.executors.messages import (
    Booted,
    CtrlC,
    Idle,
    LoadFailed,
    Logged,
    Notice,
    Setup,
)
from forktune.running.objective import Ending
from forktune.running.run import POLL_SECONDS, Run

_EXIT_SECONDS = 3.0
_FAILED_STARTS = 3
_SECONDS_OF_A_QUICK_DRAW = 0.003
_SECONDS_BETWEEN_PEEKS = 2.0
_LEAVING = "Its worker's job is about to end."


@dataclass
class _Slot:
    """One worker, and what it is doing."""

    worker: WorkerHandle
    loaded: bool = False
    attempt: AttemptId | None = None
    assigned_at: float = 0.0
    # Stopping a program can take its whole grace period, which the others must not wait out.
    stopping: Future[str] | None = None
    timed_out: bool = False
    # Its request, once the sampler or the scheduler's slow work is done with it.
    postponed: Future[Request] | None = None
    # When it was last given work, ended it or could have saved; and the longest wait for the last.
    active_at: float = 0.0
    longest_unsaved: float = 0.0
    given_back: bool = False

    @property
    def must_leave(self) -> bool:
        """Whether its job may end before a trial could next save."""
        return self.worker.seconds_left <= 1.5 * self.longest_unsaved

    def reason_to_halt(self, request: Request) -> str | None:
        """Return why the trial should stop at this request. With nothing to save, it trains on."""
        if not (isinstance(request, Report) and (request.can_save or request.checkpoint)):
            return None
        now = time.monotonic()
        self.longest_unsaved, self.active_at = max(self.longest_unsaved, now - self.active_at), now
        return _LEAVING if self.must_leave else None

    @property
    def is_silent(self) -> bool:
        return bool(self.stopping or self.postponed)

    @property
    def idle(self) -> bool:
        # Only a worker that has loaded the objective claims, so one that cannot creates no trial.
        return self.loaded and not (self.attempt or self.stopping)


class Pool:
    """Keeps the executor's slots filled, and reuses each worker from trial to trial.

    If the objective supervises a program, that gets `grace` seconds to stop.
    """

    def __init__(
        self, run: Run, executor: Executor[Any], setup: Setup, grace: float | None
    ) -> None:
        self._run, self._executor, self._setup, self._grace = run, executor, setup, grace or 0
        self._trains_in_worker = grace is None
        self._thinker = ThreadPoolExecutor(1, "forktune-slow-work")
        self._booted = 0
        # How many slots to keep filled. It is fewer while some are given back.
        self._wanted = executor.size
        self._peeked_at = time.monotonic()
        self._slots: dict[int, _Slot] = {}
        self._stoppers = ThreadPoolExecutor(executor.size, "forktune-stopping")
        self._failed_starts = 0
        self._asked_at = time.monotonic()
        self._done = False

    def serve(self) -> None:
        """Serve the workers until the study has nothing left for them."""
        patience, grace = 0.0, min(self._grace, _EXIT_SECONDS)
        self._run.on_preemption = self._executor.announce_preemption
        try:
            while self._hand_out_work():
                self._answer_workers()
            patience, grace = _EXIT_SECONDS, 0
        finally:
            self._run.on_preemption, self._run.note_on_workers = None, ""
            self._stop_all(patience, grace)

    def _hand_out_work(self) -> bool:
        """Give idle workers work, and return whether the run goes on."""
        slots = self._slots
        if self._run.limits.halt:
            return any(slot.attempt for slot in slots.values())
        self._adjust_to_demand()
        if (lacking := self._wanted - len(slots)) > 0:
            for number in sorted({*range(self._executor.size)} - slots.keys())[:lacking]:
                slots[number] = _Slot(self._executor.start_worker(number))
        waited = time.monotonic() - self._asked_at
        idle = [number for number, slot in slots.items() if slot.idle]
        if idle and (self._run.may_have_work or waited >= POLL_SECONDS):
            all(map(self._assign, idle))
        elif waited >= _SECONDS_BETWEEN_PEEKS and not any(slot.loaded for slot in slots.values()):
            # A cluster may have no room for a worker until long after others finish the study.
            self._asked_at, self._done = time.monotonic(), self._run.is_over()
        elif not idle and self._run.may_have_work and not any(s.attempt for s in slots.values()):
            # Nor is a worker's replacement waited for, if the study has nothing left.
            self._run.may_have_work, self._done = False, self._run.is_over()
        return not self._done or any(slot.attempt for slot in slots.values())

    def _adjust_to_demand(self) -> None:
        """Give back workers that have had nothing to do, and ask for them again if there is."""
        slots, now = self._slots.values(), time.monotonic()
        idle = [slot for slot in slots if slot.idle]
        if any(now - slot.active_at > self._executor.idle_seconds for slot in idle):
            self._wanted = sum(slot.attempt is not None for slot in slots)
            for slot in (slot for slot in slots if not slot.attempt):
                slot.given_back = True
                self._stop(slot, _EXIT_SECONDS * slot.loaded, 0)
        for slot in idle:
            if slot.must_leave:
                slot.worker.retire()
                self._stop(slot, _EXIT_SECONDS, 0)
        is_short = self._wanted < self._executor.size and not idle
        if is_short and now - self._peeked_at >= _SECONDS_BETWEEN_PEEKS:
            self._peeked_at = now
            if self._run.peek() == Wait(has_work=True):
                self._wanted = self._executor.size

    def _assign(self, number: int) -> bool:
        """Claim work for one worker, and return whether there was any."""
        work, slot = self._run.claim(number), self._slots[number]
        self._asked_at, self._done = time.monotonic(), isinstance(work, Done)
        if isinstance(work, Assignment):
            slot.attempt = work.attempt
            slot.assigned_at = slot.active_at = self._asked_at
            slot.worker.send(work)
        return slot.attempt is not None

    def _answer_workers(self) -> None:
        live = [slot.worker for slot in self._slots.values() if not slot.is_silent]
        seconds = POLL_SECONDS if len(live) == len(self._slots) else _SECONDS_OF_A_QUICK_DRAW
        messages, limit = self._executor.receive(live, seconds), self._run.options.trial_timeout
        self._run.note_on_workers = self._executor.note
        for number, slot in list(self._slots.items()):
            if slot.worker in messages:
                self._answer(slot, messages[slot.worker])
            self._pass_on_if_prepared(slot)
            if slot.stopping:
                if slot.stopping.done():
                    self._record_exit(self._slots.pop(number), slot.stopping.result())
            elif slot.attempt and limit and time.monotonic() - slot.assigned_at > limit:
                slot.timed_out = True
                self._stop(slot, 0, self._grace)

    def _answer(self, slot: _Slot, message: Any) -> None:
        match message:
            case Booted():
                slot.worker.send(replace(self._setup, ordinal=self._booted))
                self._booted += 1
            case LoadFailed(error):
                raise InvalidArgumentError(error)
            case Idle():
                ending: Ending | Release | None = message.ending
                attempt, slot.attempt, slot.loaded = slot.attempt, None, True
                self._failed_starts, self._asked_at, self._done = 0, 0.0, False
                slot.active_at = time.monotonic()
                if attempt and ending is not None:
                    if message.trouble and self._run.may_be_due_to_sigterm(ending):
                        ending = Release(attempt, message.trouble, counts=True)
                    self._run.conclude(attempt, ending)
                # What raised may have broken the process for good, as a CUDA error does.
                if isinstance(ending, Fail) and self._trains_in_worker:
                    self._stop(slot, _EXIT_SECONDS, 0)
            case Logged():
                deliver(message)
                slot.worker.send(None)
            case Notice(code, text):
                self._run.driver.warn(code, text)
                slot.worker.send(None)
            case WorkerDied():
                self._stop(slot, 1, self._grace)
            case CtrlC():
                raise KeyboardInterrupt
            case _:
                self._pass_on(slot, message)

    def _pass_on(self, slot: _Slot, request: Request) -> None:
        """Answer a request to the engine, unless it needs slow work that others would wait for."""
        try:
            halt = slot.reason_to_halt(request)
            slot.worker.send(self._run.send(request, wait=self._executor.size == 1, halt=halt))
        except (InvalidArgumentError, StaleAttemptError) as error:
            slot.worker.send(error)
        except Postponed as postponed:
            slot.postponed = self._thinker.submit(postponed.prepare)
            wait([slot.postponed], _SECONDS_OF_A_QUICK_DRAW)
        self._pass_on_if_prepared(slot)

    def _pass_on_if_prepared(self, slot: _Slot) -> None:
        if slot.postponed and slot.postponed.done() and not slot.stopping:
            request, slot.postponed = slot.postponed.result(), None
            self._pass_on(slot, request)

    def _stop(self, slot: _Slot, patience: float, grace: float) -> Future[str]:
        if slot.stopping is None:
            grace = grace if slot.attempt else 0
            slot.stopping = self._stoppers.submit(slot.worker.stop, patience=patience, grace=grace)
        return slot.stopping

    def _record_exit(self, slot: _Slot, how: str) -> None:
        """Hand in the attempt of a worker that has stopped, or count it as a failed start."""
        if attempt := slot.attempt:
            self._done = False
            if slot.timed_out:
                limit = self._run.options.trial_timeout
                reason = f"It timed out: it ran for longer than trial_timeout={limit:g} s."
                self._run.conclude(attempt, Fail(attempt, reason), raised=False)
            else:
                self._run.conclude(attempt, Release(attempt, f"Its worker {how}.", counts=True))
        elif not (slot.loaded or slot.given_back or self._run.limits.halt):
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS * self._executor.size:
                raise ForktuneError(
                    f"Workers keep dying before they load the objective; the last {how}. "
                    "See their output above."
                )

    def _stop_all(self, patience: float, grace: float) -> None:
        stops = [self._stop(slot, patience * slot.loaded, grace) for slot in self._slots.values()]
        try:
            wait(stops, patience + grace + 1)
        finally:
            for slot, stop in zip(self._slots.values(), stops, strict=True):
                if not stop.done():
                    slot.worker.kill()
            self._stoppers.shutdown()
            self._thinker.shutdown(wait=False, cancel_futures=True)
            self._executor.close()

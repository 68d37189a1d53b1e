"""`Pool`: hands out work to an executor's workers, and answers their messages."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from forktune.core.errors import ForktuneError, InvalidArgumentError, StaleAttemptError
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Done, Fail, Release
from forktune.executors.interface import Executor, WorkerDied, WorkerHandle
from forktune.runs.run import POLL_SECONDS, Run
from forktune.workers.messages import Booted, CtrlC, Idle, LoadFailed, Notice, Setup
from forktune.workers.packing import HOW_TO_SEND

_EXIT_SECONDS = 3.0
_FAILED_STARTS = 3
_SECONDS_BETWEEN_PEEKS = 5.0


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

    @property
    def idle(self) -> bool:
        # Only a worker that has loaded the objective claims, so one that cannot creates no trial.
        return self.loaded and not (self.attempt or self.stopping)


class Pool:
    """Keeps the executor's slots filled, and reuses each worker from trial to trial.

    A program that a worker has started gets `grace` seconds to stop.
    """

    def __init__(self, run: Run, executor: Executor[Any], setup: Setup, grace: float) -> None:
        self._run, self._executor, self._setup, self._grace = run, executor, setup, grace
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
            self._run.on_preemption = None
            self._stop_all(patience, grace)

    def _hand_out_work(self) -> bool:
        """Give idle workers work, and return whether the run goes on."""
        slots = self._slots
        if self._run.limits.halt:
            return any(slot.attempt for slot in slots.values())
        if len(slots) < self._executor.size:
            for number in sorted({*range(self._executor.size)} - slots.keys()):
                slots[number] = _Slot(self._executor.start_worker(number))
        waited = time.monotonic() - self._asked_at
        idle = [number for number, slot in slots.items() if slot.idle]
        if idle and (self._run.may_have_work or waited >= POLL_SECONDS):
            all(map(self._assign, idle))
        elif waited >= _SECONDS_BETWEEN_PEEKS and not any(slot.loaded for slot in slots.values()):
            # A cluster may have no room for a worker until long after others finish the study.
            self._asked_at, self._done = time.monotonic(), self._run.is_over()
        return not self._done or any(slot.attempt for slot in slots.values())

    def _assign(self, number: int) -> bool:
        """Claim work for one worker, and return whether there was any."""
        work, slot = self._run.claim(number), self._slots[number]
        self._asked_at, self._done = time.monotonic(), isinstance(work, Done)
        if isinstance(work, Assignment):
            slot.attempt, slot.assigned_at = work.attempt, self._asked_at
            slot.worker.send(work)
        return slot.attempt is not None

    def _answer_workers(self) -> None:
        live = [slot.worker for slot in self._slots.values() if not slot.stopping]
        seconds = POLL_SECONDS if len(live) == len(self._slots) else POLL_SECONDS / 10
        messages, limit = self._executor.receive(live, seconds), self._run.options.trial_timeout
        for number, slot in list(self._slots.items()):
            if slot.worker in messages:
                self._answer(slot, messages[slot.worker])
            if slot.stopping:
                if slot.stopping.done():
                    self._record_exit(self._slots.pop(number), slot.stopping.result())
            elif slot.attempt and limit and time.monotonic() - slot.assigned_at > limit:
                slot.timed_out = True
                self._stop(slot, 0, self._grace)

    def _answer(self, slot: _Slot, message: Any) -> None:
        match message:
            case Booted():
                slot.worker.send(self._setup)
            case LoadFailed(error):
                raise InvalidArgumentError(
                    f"The objective cannot be loaded in a worker process: {error}. {HOW_TO_SEND}"
                )
            case Idle(ending):
                attempt, slot.attempt, slot.loaded = slot.attempt, None, True
                self._failed_starts, self._asked_at, self._done = 0, 0.0, False
                if attempt and ending is not None:
                    self._run.conclude(attempt, ending)
            case Notice(topic, text):
                self._run.warn(topic, text)
                slot.worker.send(None)
            case WorkerDied():
                self._stop(slot, 1, self._grace)
            case CtrlC():
                raise KeyboardInterrupt
            case _:
                try:
                    slot.worker.send(self._run.send(message))
                except (InvalidArgumentError, StaleAttemptError) as error:
                    slot.worker.send(error)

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
        elif not slot.loaded and not self._run.limits.halt:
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
            self._executor.close()

"""Serving workers, each of which is reused from trial to trial."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from forktune.core.errors import ForktuneError, InvalidArgumentError, StaleAttemptError
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Done, Fail, Release
from forktune.executors.interface import Crew, Gone, Worker
from forktune.runs.run import POLL_SECONDS, Run
from forktune.workers.packing import HOW_TO_SEND
from forktune.workers.worker import Booted, CtrlC, Free, LoadFailed, Notice

_EXIT_SECONDS = 3.0
_FAILED_STARTS = 3
_SECONDS_BETWEEN_PEEKS = 5.0


@dataclass
class _Slot:
    worker: Worker
    loaded: bool = False
    attempt: AttemptId | None = None
    since: float = 0.0
    # Stopping a program can take its whole grace period, which the others must not wait out.
    ending: Future[str] | None = None
    timed_out: bool = False


class Pool:
    def __init__(self, run: Run, crew: Crew[Any], grace: float) -> None:
        self._run, self._crew, self._grace = run, crew, grace
        self._slots: dict[int, _Slot] = {}
        self._enders = ThreadPoolExecutor(crew.size, "forktune-ending")
        self._failed_starts = 0
        self._asked_at = time.monotonic()
        self._done = False

    def work(self) -> None:
        """Serve the workers until the study has nothing left for them."""
        patience, grace = 0.0, min(self._grace, _EXIT_SECONDS)
        self._run.on_preemption = self._crew.announce_preemption
        try:
            while self._hand_out():
                self._listen()
            patience, grace = _EXIT_SECONDS, 0
        finally:
            self._run.on_preemption = None
            self._dismiss(patience, grace)

    def _hand_out(self) -> bool:
        """Give free workers work, and say whether the run goes on."""
        slots = self._slots
        if self._run.limits.halt:
            return any(slot.attempt for slot in slots.values())
        if len(slots) < self._crew.size:
            for number in sorted({*range(self._crew.size)} - slots.keys()):
                slots[number] = _Slot(self._crew.start(number))
        waited = time.monotonic() - self._asked_at
        # Only a worker that has loaded the objective claims, so one that cannot creates no trial.
        free = [n for n, slot in slots.items() if slot.loaded and not (slot.attempt or slot.ending)]
        if free and (self._run.has_news or waited >= POLL_SECONDS):
            all(map(self._give_work, free))
        elif waited >= _SECONDS_BETWEEN_PEEKS and not any(slot.loaded for slot in slots.values()):
            # A cluster may have no room for a worker until long after others finish the study.
            self._asked_at, self._done = time.monotonic(), self._run.is_over()
        return not self._done or any(slot.attempt for slot in slots.values())

    def _give_work(self, number: int) -> bool:
        work, slot = self._run.claim(number), self._slots[number]
        self._asked_at, self._done = time.monotonic(), isinstance(work, Done)
        if isinstance(work, Assignment):
            slot.attempt, slot.since = work.attempt, self._asked_at
            slot.worker.reply(work)
        return slot.attempt is not None

    def _listen(self) -> None:
        live = [slot.worker for slot in self._slots.values() if not slot.ending]
        seconds = POLL_SECONDS if len(live) == len(self._slots) else POLL_SECONDS / 10
        heard, limit = self._crew.listen(live, seconds), self._run.options.trial_timeout
        for number, slot in list(self._slots.items()):
            if slot.worker in heard:
                self._answer(slot, heard[slot.worker])
            if slot.ending:
                if slot.ending.done():
                    self._bury(self._slots.pop(number), slot.ending.result())
            elif slot.attempt and limit is not None and time.monotonic() - slot.since > limit:
                slot.timed_out = True
                self._end(slot, 0, self._grace)

    def _answer(self, slot: _Slot, message: Any) -> None:
        match message:
            case Booted():
                slot.worker.reply(self._crew.setup)
            case LoadFailed(error):
                raise InvalidArgumentError(
                    f"The objective cannot be loaded in a worker process: {error}. {HOW_TO_SEND}"
                )
            case Free(ending):
                attempt, slot.attempt, slot.loaded = slot.attempt, None, True
                self._failed_starts, self._asked_at, self._done = 0, 0.0, False
                if attempt and ending is not None:
                    self._run.conclude(attempt, ending)
            case Notice(topic, text):
                self._run.warn(topic, text)
                slot.worker.reply(None)
            case Gone():
                self._end(slot, 1, self._grace)
            case CtrlC():
                raise KeyboardInterrupt
            case _:
                try:
                    slot.worker.reply(self._run.send(message))
                except (InvalidArgumentError, StaleAttemptError) as error:
                    slot.worker.reply(error)

    def _end(self, slot: _Slot, patience: float, grace: float) -> Future[str]:
        if slot.ending is None:
            grace = grace if slot.attempt else 0
            slot.ending = self._enders.submit(slot.worker.end, patience=patience, grace=grace)
        return slot.ending

    def _bury(self, slot: _Slot, how: str) -> None:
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
            if self._failed_starts >= _FAILED_STARTS * self._crew.size:
                raise ForktuneError(
                    f"Workers keep dying before they load the objective; the last {how}. "
                    "See their output above."
                )

    def _dismiss(self, patience: float, grace: float) -> None:
        endings = [self._end(slot, patience * slot.loaded, grace) for slot in self._slots.values()]
        try:
            wait(endings, patience + grace + 1)
        finally:
            for slot, ending in zip(self._slots.values(), endings, strict=True):
                if not ending.done():
                    slot.worker.kill()
            self._enders.shutdown()
            self._crew.close()

"""The executor that trains on worker processes, each reused from trial to trial."""

import io
import marshal
import os
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import wait
from types import CodeType

import cloudpickle

from forktune.core.errors import ForktuneError, InvalidArgumentError, StaleAttemptError
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Done, Fail, Release
from forktune.runtime.gpus import VISIBLE
from forktune.runtime.objective import Objective
from forktune.runtime.process import WorkerProcess
from forktune.runtime.run import POLL_SECONDS, Run
from forktune.runtime.streams import Streams
from forktune.runtime.worker import Booted, CtrlC, Free, LoadFailed, Notice, Setup

_EXIT_SECONDS = 3.0
_FAILED_STARTS = 3
_HOW_TO_SEND = (
    "Make files, locks and connections inside the objective, keep its module importable, "
    "or use executor='inline'."
)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        # cloudpickle drops the file name from code, which would leave tracebacks without lines.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pack(objective: Objective) -> bytes:
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump(objective)
    except Exception as error:
        raise InvalidArgumentError(
            f"The objective cannot be sent to a worker process: {error}. {_HOW_TO_SEND}"
        ) from error
    return packed.getvalue()


@dataclass
class _Worker:
    process: WorkerProcess
    slot: int
    loaded: bool = False
    attempt: AttemptId | None = None
    since: float = 0.0


class Pool:
    def __init__(
        self,
        run: Run,
        objective: bytes,
        size: int,
        trial_timeout: float | None,
        grace: float,
        gpus: list[str],
        streams: Streams,
    ) -> None:
        self._run = run
        self._setup = Setup(objective, run.driver.store, sys.argv)
        self._size = size
        self._trial_timeout = trial_timeout
        self._grace = grace
        self._gpus = gpus
        self._streams = streams
        # Left alone, each worker's BLAS would start a thread for every core.
        share = {"OMP_NUM_THREADS": str(max(_cores() // size, 1))} if size > 1 else {}
        self._environment = share | dict(os.environ)
        self._workers: list[_Worker] = []
        self._failed_starts = 0

    def work(self) -> None:
        """Serve the workers until the study has nothing left for them."""
        patience, grace = 0.0, min(self._grace, _EXIT_SECONDS)
        try:
            while self._hand_out():
                self._listen()
            patience, grace = _EXIT_SECONDS, 0
        finally:
            began = time.monotonic()
            # All are told first, so that they use their time side by side.
            for worker in self._workers:
                worker.process.connection.close()
                if grace:
                    worker.process.terminate()
            for worker in self._workers:
                used = time.monotonic() - began
                worker.process.end(
                    patience=max(patience * worker.loaded - used, 0), grace=grace - used
                )

    def _hand_out(self) -> bool:
        """Give free workers work, and say whether the run goes on."""
        for slot in sorted({*range(self._size)} - {worker.slot for worker in self._workers}):
            # CUDA reads this once, so a worker keeps its share for life.
            pinned = {VISIBLE: self._gpus[slot]} if self._gpus else {}
            self._workers.append(
                _Worker(WorkerProcess(self._environment | pinned, self._streams), slot)
            )
        # Only a worker that has loaded the objective claims, so one that cannot creates no trial.
        for worker in self._workers:
            if worker.loaded and worker.attempt is None:
                work = self._run.claim(worker.slot)
                if not isinstance(work, Assignment):
                    busy = any(other.attempt for other in self._workers)
                    return busy or not isinstance(work, Done)
                worker.attempt, worker.since = work.attempt, time.monotonic()
                worker.process.reply(work)
        return True

    def _listen(self) -> None:
        speaking = wait([worker.process.connection for worker in self._workers], POLL_SECONDS)
        for worker in list(self._workers):
            if worker.process.connection in speaking:
                try:
                    message = worker.process.connection.recv()
                except (EOFError, OSError):
                    self._bury(worker)
                    continue
                self._answer(worker, message)
            elif worker.process.exited:  # A process that it forked may hold its pipe open.
                self._bury(worker)
                continue
            self._enforce_time_limit(worker)

    def _answer(self, worker: _Worker, message: object) -> None:
        match message:
            case Booted():
                worker.process.reply(self._setup)
            case LoadFailed(error):
                raise InvalidArgumentError(
                    f"The objective cannot be loaded in a worker process: {error}. {_HOW_TO_SEND}"
                )
            case Free(ending):
                worker.loaded, worker.attempt, self._failed_starts = True, None, 0
                if ending is not None:
                    self._run.conclude(ending)
            case Notice(topic, text):
                self._run.warn(topic, text)
                worker.process.reply(None)
            case CtrlC():
                raise KeyboardInterrupt
            case _:
                try:
                    worker.process.reply(self._run.send(message))  # type: ignore[arg-type]
                except (InvalidArgumentError, StaleAttemptError) as error:
                    worker.process.reply(error)

    def _bury(self, worker: _Worker) -> None:
        how = worker.process.end(patience=1, grace=self._grace)
        self._workers.remove(worker)
        if worker.attempt:
            self._run.conclude(Release(worker.attempt, f"Its worker {how}.", counts=True))
        elif not worker.loaded:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS * self._size:
                raise ForktuneError(
                    f"Workers keep dying before they load the objective; the last {how}. "
                    "See their output above."
                )

    def _enforce_time_limit(self, worker: _Worker) -> None:
        limit = self._trial_timeout
        if worker.attempt and limit is not None and time.monotonic() - worker.since > limit:
            worker.process.end(grace=self._grace)
            self._workers.remove(worker)
            reason = f"It timed out: it ran for longer than trial_timeout={limit:g} s."
            self._run.conclude(Fail(worker.attempt, reason), raised=False)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

"""A worker's side: load the objective once, then run attempt after attempt.

The worker always speaks first, and the driver answers each message once.
"""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from forktune.core.errors import ForktuneError
from forktune.core.requests import Request
from forktune.runtime.objective import Ending, run_objective
from forktune.storage.checkpoints import CheckpointStore

_SECONDS_FOR_THE_DRIVER_TO_SAY = 3.0


@dataclass(frozen=True)
class Setup:
    objective: bytes
    store: CheckpointStore
    argv: list[str]


@dataclass(frozen=True)
class Booted:
    """Answered with `Setup`."""


@dataclass(frozen=True)
class LoadFailed:
    error: str


@dataclass(frozen=True)
class Free:
    """Answered with an `Assignment` when there is one."""

    ending: Ending | None = None


@dataclass(frozen=True)
class Notice:
    topic: str
    message: str


@dataclass(frozen=True)
class CtrlC:
    """The objective raised KeyboardInterrupt, which ends the run as it would inline."""


class Line:
    """A worker's line to its driver, over any way of passing bytes."""

    def __init__(self, put: Callable[[bytes], None], get: Callable[[], bytes]) -> None:
        self._put, self._get = put, get
        self._lock = threading.Lock()

    def exchange(self, message: object) -> Any:
        with self._lock:
            try:
                self._put(pickle.dumps(message))
                return pickle.loads(self._get())
            except (EOFError, OSError):
                raise _DriverLeft from None

    def send(self, request: Request) -> Any:
        reply = self.exchange(request)
        if isinstance(reply, ForktuneError):
            raise reply
        return reply

    def warn(self, topic: str, message: str) -> None:
        self.exchange(Notice(topic, message))


class _DriverLeft(BaseException):
    pass


def main(descriptor: int, notices: int) -> None:
    os.set_inheritable(descriptor, False)
    os.set_inheritable(notices, False)
    _outlive_preemption(notices)
    connection = Connection(descriptor)
    with suppress(_DriverLeft):
        serve(Line(connection.send_bytes, connection.recv_bytes))


def _outlive_preemption(notices: int) -> None:
    """Slurm sends SIGTERM to every process of a job. If the driver had it too, go on and save."""

    def terminate(number: int, _: object) -> None:
        if not wait([notices], _SECONDS_FOR_THE_DRIVER_TO_SAY):
            _reset_sigterm()
            signal.raise_signal(number)

    signal.signal(signal.SIGTERM, terminate)
    # A process that the objective forks may be stuck where no Python handler can run.
    os.register_at_fork(after_in_child=_reset_sigterm)


def _reset_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def serve(pipe: Line) -> None:
    setup: Setup = pipe.exchange(Booted())
    sys.argv = setup.argv
    try:
        objective = pickle.loads(setup.objective)
    except Exception as error:
        pipe.exchange(LoadFailed(traceback.format_exception_only(error)[-1].strip()))
        return
    ending = None
    try:
        while True:
            ending = run_objective(objective, pipe.exchange(Free(ending)), pipe, setup.store)
    except KeyboardInterrupt:
        pipe.exchange(CtrlC())

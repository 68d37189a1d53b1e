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
from forktune.storage.checkpoints import CheckpointStore
from forktune.workers.objective import Ending, run_objective
from forktune.workers.signals import Handler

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
    signal.signal(signal.SIGTERM, _OutlivePreemption(notices))
    connection = Connection(descriptor)
    with suppress(_DriverLeft):
        serve(Line(connection.send_bytes, connection.recv_bytes))


class _OutlivePreemption(Handler):
    """Slurm sends SIGTERM to every process of a job. If the driver had it too, go on and save."""

    def __init__(self, notices: int) -> None:
        self._notices = notices

    def __call__(self, number: int, _: object) -> None:
        if not wait([self._notices], _SECONDS_FOR_THE_DRIVER_TO_SAY):
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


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

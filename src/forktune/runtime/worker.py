"""The worker process's side: load the objective once, then run attempt after attempt.

The worker always speaks first, and the driver answers each message once.
"""

import os
import pickle
import sys
import threading
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from forktune.core.errors import ForktuneError
from forktune.core.requests import Request
from forktune.runtime.objective import Ending, run_objective
from forktune.storage.checkpoints import CheckpointStore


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


class _Pipe:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def exchange(self, message: object) -> Any:
        with self._lock:
            try:
                self._connection.send(message)
                return self._connection.recv()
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


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    pipe = _Pipe(Connection(descriptor))
    try:
        _serve(pipe)
    except _DriverLeft:
        return


def _serve(pipe: _Pipe) -> None:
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

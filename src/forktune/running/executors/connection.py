"""A worker's connection to its driver."""

import os
import pickle
import threading
from collections.abc import Callable
from typing import Any

from forktune.core.errors import ForktuneError
from forktune.core.requests import Request
from forktune.diagnostics.codes import Code
from forktune.running.executors.messages import Notice
from forktune.running.signals import DriverLeft


class DriverConnection:
    """Sends messages to the driver and waits for its replies, over any way of passing bytes."""

    def __init__(self, put: Callable[[bytes], None], get: Callable[[], bytes]) -> None:
        self._put, self._get = put, get
        self._lock = threading.Lock()
        self._speaker: int | None = None
        self._pid = os.getpid()

    @property
    def is_usable(self) -> bool:
        """False in a fork of the worker, and in a signal handler that interrupts an exchange."""
        return os.getpid() == self._pid and self._speaker != threading.get_ident()

    def exchange(self, message: object) -> Any:
        """Send a message, and return the reply."""
        with self._lock:
            self._speaker = threading.get_ident()
            try:
                self._put(pickle.dumps(message))
                return pickle.loads(self._get())
            except (EOFError, OSError):
                raise DriverLeft from None
            finally:
                self._speaker = None

    def send(self, request: Request) -> Any:
        """Return the engine's reply to a request, or raise its refusal."""
        reply = self.exchange(request)
        if isinstance(reply, ForktuneError):
            raise reply
        return reply

    def warn(self, code: Code, message: str) -> None:
        self.exchange(Notice(code, message))

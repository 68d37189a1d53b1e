"""Handling Ctrl-C and SIGTERM: unwind through the run's clean-up, then exit as a shell expects."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

# It is set in a worker on a cluster, which has no keyboard.
REMOTE_VARIABLE = "FORKTUNE_REMOTE"


class Terminated(SystemExit):
    """SIGTERM ends the run, where an objective's own `sys.exit` only fails its trial."""


class Interrupted(KeyboardInterrupt, SystemExit):
    """Caught as any Ctrl-C is. Uncaught, it ends a script with status 130 and no traceback."""


class DriverLeft(BaseException):
    """A worker's driver has closed the connection, or died."""


class ProcessLocalHandler:
    """A handler of SIGTERM that is for this process alone: a fork of it has the `previous` one."""

    previous: Any = signal.SIG_DFL

    def __call__(self, number: int, frame: FrameType | None) -> None:
        raise NotImplementedError


class _Preemption(ProcessLocalHandler):
    """The handler of SIGTERM. It has the run wind down, and cuts it short after `grace` seconds."""

    def __init__(self, previous: Any, wind_down: Callable[[], None], grace: float) -> None:
        self.previous = previous
        # What ends the process afterwards, unless a handler of the user's chose not to exit.
        self.exit: Terminated | None = None
        self._wind_down, self._grace = wind_down, grace
        self._timer: threading.Timer | None = None
        self._heard = self._overdue = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._overdue:
            self._overdue = False
            raise self.exit or Terminated(128 + number)
        if not self._heard:
            # Batch systems often send it twice, and the second may interrupt this very handler.
            self._heard = True
            self._timer = threading.Timer(min(self._grace, threading.TIMEOUT_MAX), self._expire)
            self._timer.start()
            self._wind_down()
            self.exit = self._pass_on(number, frame)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()

    def _pass_on(self, number: int, frame: FrameType | None) -> Terminated | None:
        if callable(self.previous):
            try:
                self.previous(number, frame)
            except SystemExit as exiting:
                # Ray's handler exits with the bare number of the signal.
                return Terminated(128 + number if exiting.code == number else exiting.code)
            # An inner run must not hand half a result to the objective of an outer one.
            if not isinstance(self.previous, _Preemption):
                return None
        return Terminated(128 + number)

    def _expire(self) -> None:
        self._overdue = True
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def sigint_ends_the_job() -> bool:
    """Return whether SIGINT can only be the batch system's. LSF sends it ahead of SIGTERM."""
    is_lsf_batch = "LSB_JOBID" in os.environ and os.environ.get("LSB_INTERACTIVE") != "Y"
    return is_lsf_batch or REMOTE_VARIABLE in os.environ


@contextmanager
def sigint_as_sigterm_in_a_job() -> Iterator[None]:
    if not sigint_ends_the_job():
        yield
        return
    previous = signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def orderly_exit(wind_down: Callable[[], None], grace: float) -> Iterator[None]:
    """Call `wind_down` on SIGTERM, and exit after the block, or after `grace` seconds."""
    handler = _Preemption(signal.getsignal(signal.SIGTERM), wind_down, grace)
    handles = threading.current_thread() is threading.main_thread() and (
        handler.previous is signal.SIG_DFL or callable(handler.previous)
    )
    if handles:
        signal.signal(signal.SIGTERM, handler)
    # A prompt or a notebook must not exit, and has a keyboard even inside a job.
    is_interactive = hasattr(sys, "ps1")
    try:
        with sigint_as_sigterm_in_a_job() if handles and not is_interactive else nullcontext():
            yield
    except KeyboardInterrupt:
        if is_interactive:
            raise
        interrupted = Interrupted(128 + signal.SIGINT)
        interrupted.code = 128 + signal.SIGINT
        raise interrupted from None
    finally:
        try:
            handler.cancel()
        finally:
            if handles:
                signal.signal(signal.SIGTERM, handler.previous)
    if handler.exit:
        raise handler.exit


# Python drops a signal that reaches a new fork before it has started, and a multiprocessing.Pool
# would then wait for ever on a process that it has terminated. So the signal is held back.
_forking = threading.local()


def _before_fork() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_fork() -> None:
    while isinstance(handler := signal.getsignal(signal.SIGTERM), ProcessLocalHandler):
        signal.signal(signal.SIGTERM, handler.previous)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_fork)

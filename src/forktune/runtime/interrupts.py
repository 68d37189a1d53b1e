"""Ctrl-C and SIGTERM: unwind through the run's clean-up, then exit as a shell expects."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Terminated(SystemExit):
    """SIGTERM ends the run, where an objective's own `sys.exit` only fails its trial."""


class Interrupted(KeyboardInterrupt, SystemExit):
    """Caught as any Ctrl-C is. Uncaught, it ends a script with status 130 and no traceback."""


@contextmanager
def orderly_exit() -> Iterator[None]:
    previous, pid = signal.getsignal(signal.SIGTERM), os.getpid()
    handles = threading.current_thread() is threading.main_thread() and (
        previous is signal.SIG_DFL or callable(previous)
    )

    def terminate(number: int, frame: FrameType | None) -> None:
        if os.getpid() != pid:  # A process that the objective forked.
            signal.signal(number, previous)
            signal.raise_signal(number)
        elif not callable(previous):
            raise Terminated(128 + number)
        else:
            try:
                previous(number, frame)
            except SystemExit as exiting:
                raise Terminated(exiting.code) from None

    if handles:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except KeyboardInterrupt:
        if hasattr(sys, "ps1"):  # A prompt or a notebook, which must not exit.
            raise
        interrupted = Interrupted(128 + signal.SIGINT)
        interrupted.code = 128 + signal.SIGINT
        raise interrupted from None
    finally:
        if handles:
            signal.signal(signal.SIGTERM, previous)

"""A rank's link to its supervisor, and what the rank does when it is signalled or cut off."""

import multiprocessing
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import util
from typing import Any

from forktune.core.errors import ForktuneError
from forktune.core.requests import Request, Suggest
from forktune.diagnostics.codes import Code
from forktune.programs import rank_messages as messages
from forktune.programs.channel import Channel
from forktune.programs.dialing import dial
from forktune.running.executors.messages import Notice
from forktune.running.launchers import Place, place_by_launcher, place_in_group
from forktune.running.signals import ProcessLocalHandler
from forktune.trial import Unwind


class Exit(Unwind, SystemExit):
    """Ends the program quietly, with status 0."""

    def __init__(self) -> None:
        super().__init__()
        self.code = 0


class SupervisorLink:
    """Connects at first use, and again in a fork of the process."""

    def __init__(self, at_exit: Callable[[], None]) -> None:
        self._at_exit = at_exit
        self._channel: Channel | None = None
        self._lock = threading.Lock()
        self._place_in_group: Place | None = None
        self._is_cut_off = False
        self.grace = 0.0
        os.register_at_fork(after_in_child=self._forget)

    @property
    def place(self) -> Place:
        """PyTorch's, which is kept once the process group is destroyed, or else its launcher's."""
        self._place_in_group = place_in_group() or self._place_in_group
        return self._place_in_group or place_by_launcher()

    @property
    def is_networked(self) -> bool:
        return bool(self._channel and self._channel.is_networked)

    def exchange(self, message: object) -> Any:
        with self._lock:
            channel = self._channel or self._connect()
            try:
                channel.send((self.place, message))
                reply = channel.receive()
            except (EOFError, OSError):  # The trial is over.
                if channel.is_networked:
                    self._end_process()
                raise Exit from None
        if isinstance(reply, ForktuneError):
            raise reply
        return reply

    def send(self, request: Request) -> Any:
        return self.exchange(request) if self.place.rank == 0 or type(request) is Suggest else None

    def warn(self, code: Code, message: str) -> None:
        self.exchange(Notice(code, message))

    def may_stay_to_save(self) -> bool:
        """Tell of a signal. It has a connection of its own, as it may interrupt an exchange."""
        # A pool ends its processes, which are daemons, by SIGTERM as a matter of course.
        if not (self._is_cut_off or multiprocessing.current_process().daemon):
            with suppress(ForktuneError, EOFError, OSError), (channel := dial()).socket:
                channel.send((self.place, messages.Signalled()))
                return bool(channel.receive())
        return False

    def _connect(self) -> Channel:
        self._channel = channel = dial()
        # Unlike atexit, this also runs in a process that multiprocessing has forked.
        util.Finalize(None, self._at_exit, exitpriority=0)
        if channel.is_networked:
            threading.Thread(target=self._watch, args=(channel,), daemon=True).start()
        if threading.current_thread() is threading.main_thread():
            for number in messages.preemption_signals():
                # A handler of the program's own is left in charge.
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    signal.signal(number, _StayToSave(self, signal.getsignal(number)))
        return channel

    def _watch(self, channel: Channel) -> None:
        """No signal of the supervisor's reaches another machine, where this may wait for ever."""
        hang_up = select.poll()
        hang_up.register(channel.socket, getattr(select, "POLLRDHUP", select.POLLHUP))
        hang_up.poll()
        self._end_process()

    def _end_process(self) -> None:
        """Stop as the processes on the supervisor's machine are stopped."""
        if not self._is_cut_off:
            self._is_cut_off = True
            with suppress(OSError):
                os.write(2, b"This rank has lost touch with its trial, so forktune ends it.\n")
            os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(self.grace)
        os.kill(os.getpid(), signal.SIGKILL)

    def _forget(self) -> None:
        if self._channel:
            self._channel.socket.close()
        self._channel, self._lock = None, threading.Lock()


class _StayToSave(ProcessLocalHandler):
    """Puts off a preemption until the next report. Any other such signal has its usual effect."""

    def __init__(self, link: SupervisorLink, previous: Any) -> None:
        self._link, self.previous = link, previous
        self._is_asking = False

    def __call__(self, number: int, _: object) -> None:
        if self._is_asking:  # A launcher passes on the signal that the batch system sent to both.
            return
        self._is_asking = True
        stays = self._link.may_stay_to_save()
        self._is_asking = False
        if not stays:
            signal.signal(number, self.previous)
            signal.raise_signal(number)

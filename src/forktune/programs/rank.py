"""The attempt of one process of a Python program. `supervisor` is the other end."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import util
from multiprocessing.connection import Client, Connection
from pathlib import Path
from threading import Lock
from typing import Any, NoReturn, cast

from forktune import __version__
from forktune.core.decisions import AnyDecision
from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.events import Checkpoint
from forktune.core.requests import Report, Request, Suggest
from forktune.programs import rank_messages as messages
from forktune.trial import RunningAttempt, Unwind
from forktune.trial.stopwatch import Stopwatch
from forktune.workers.messages import Notice


class _Exit(Unwind, SystemExit):
    """Ends the program quietly, with status 0."""

    def __init__(self) -> None:
        super().__init__()
        self.code = 0


def rank_and_ranks() -> tuple[int, int]:
    """Return this process's rank and their number: PyTorch's, or else its launcher's."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or 0
    return int(rank), int(os.environ.get("WORLD_SIZE") or 1)


class _SupervisorLink:
    """Connects at first use, and again in a fork of the process."""

    def __init__(self) -> None:
        self._connection: Connection | None = None
        self._lock = Lock()
        self._place = (0, 1)
        os.register_at_fork(after_in_child=self._forget)

    @property
    def place(self) -> tuple[int, int]:
        """Its rank and their number, which are kept once the process group is destroyed."""
        if (found := rank_and_ranks())[1] > 1:
            self._place = found
        return self._place

    def exchange(self, message: object) -> Any:
        with self._lock:
            try:
                connection = self._connection or self._connect()
                connection.send((*self.place, message))
                reply = connection.recv()
            except (EOFError, ConnectionError):
                raise _Exit from None  # The trial is over.
        if isinstance(reply, ForktuneError):
            raise reply
        return reply

    def send(self, request: Request) -> Any:
        return self.exchange(request) if self.place[0] == 0 or type(request) is Suggest else None

    def warn(self, topic: str, message: str) -> None:
        self.exchange(Notice(topic, message))

    def _connect(self) -> Connection:
        if (theirs := os.environ.get(messages.VERSION_VARIABLE)) != __version__:
            raise ForktuneError(
                f"This program has forktune {__version__}, and its study is run by {theirs}. "
                "Install the same version for both."
            )
        try:
            self._connection = Client(os.environ[messages.SOCKET_VARIABLE], "AF_UNIX")
        except OSError as error:
            raise ForktuneError(
                f"This process cannot reach its trial at {os.environ[messages.SOCKET_VARIABLE]} "
                f"({error.strerror}). All of a trial's ranks must be on the machine that started "
                "its command, and a container must mount that folder."
            ) from None
        # Unlike atexit, this also runs in a process that multiprocessing has forked.
        util.Finalize(None, lambda: this_attempt().say_goodbye(), exitpriority=0)
        return self._connection

    def _forget(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._lock = None, Lock()


class RankAttempt(RunningAttempt):
    """Rank 0 reports and saves as any attempt does. The others follow its decisions."""

    def __init__(self) -> None:
        self._supervisor = _SupervisorLink()
        welcome: messages.Welcome = self._supervisor.exchange(messages.Hello())
        super().__init__(welcome.assignment, self._supervisor, welcome.store, asked=False)
        # The supervisor's own, so that all ranks share what is downloaded or still to upload.
        self.saver.store = welcome.store
        self.stopwatch = Stopwatch(welcome.seconds)
        self._reports = 0
        self._shard_is_whole = True
        self._shared: Checkpoint | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return this_attempt, ()  # So that a trial can be passed to a spawned rank.

    @property
    def is_a_programs(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return self._supervisor.place[0]

    def leave(self) -> NoReturn:
        raise _Exit

    def report(self, request: Report, state: object) -> AnyDecision:
        is_whole, self._shard_is_whole = self._shard_is_whole, True
        self._reports += 1
        if self.rank:
            decision = self._supervisor.exchange(messages.AwaitDecision(request.step, is_whole))
            self.stopped, self.has_reported, self.saver.pending = decision.stops, True, None
            return cast(AnyDecision, decision)
        if shared := self._shared:
            self._shared = None
            if self._supervisor.exchange(messages.AwaitRanks(request.step)) and is_whole:
                self.saver.bind(shared)
        return super().report(request, state)

    @contextmanager
    def new_checkpoint_folder(self) -> Iterator[Path]:
        self._shared = self._supervisor.exchange(messages.SharedFolder(self._reports))
        self._shard_is_whole = False
        with self.storage_errors_unwind():
            try:
                yield self.saver.store.folder(cast(Checkpoint, self._shared).ref)
            except Exception as error:
                self.saver.store.blame_a_full_disk(error)
                raise
        self._shard_is_whole = True

    def say_goodbye(self) -> None:
        """Hand in the last state, unless the program is ending with an uncaught exception."""
        if not hasattr(sys, "last_value"):
            with suppress(Unwind):
                if self._shared and self._shard_is_whole and self._supervisor.place[1] == 1:
                    self.saver.bind(self._shared)
                finish = self.finish(None) if self.has_reported and not self.rank else None
                self._supervisor.exchange(messages.Goodbye(finish))

    def _as_seen_by_objective(self, error: ForktuneError) -> BaseException:
        if isinstance(error, InvalidArgumentError):
            return error
        self._supervisor.exchange(messages.Fault(error))
        return _Exit()


@cache
def this_attempt() -> RankAttempt:
    return RankAttempt()

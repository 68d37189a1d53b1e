"""The attempt of one process of a Python program. `supervisor` is the other end."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, cast

from forktune.core.decisions import AnyDecision, Decision
from forktune.core.errors import ForktuneError, InvalidArgumentError, StorageError
from forktune.core.events import Checkpoint
from forktune.core.requests import Report
from forktune.programs import rank_messages as messages
from forktune.programs.rank_link import Exit, SupervisorLink
from forktune.trial import RunningAttempt, Unwind
from forktune.trial.stopwatch import Stopwatch


class RankAttempt(RunningAttempt):
    """Rank 0 reports and saves as any attempt does. The others follow its decisions."""

    def __init__(self) -> None:
        self.has_reported = False  # For a goodbye that comes before the welcome.
        self._supervisor = SupervisorLink(at_exit=self._say_goodbye)
        welcome: messages.Welcome = self._supervisor.exchange(messages.Hello(socket.gethostname()))
        self._supervisor.grace = welcome.grace
        self._sees_the_store = not self._supervisor.is_networked or welcome.landmark.is_dir()
        super().__init__(welcome.assignment, self._supervisor, welcome.store, asked=False)
        # The supervisor's own, so that all ranks share what is downloaded or still to upload.
        self.saver.store = welcome.store
        self.saver.trust(welcome.assignment.checkpoint)
        self.stopwatch = Stopwatch(welcome.seconds)
        self._calls_of_report = self._step = 0
        self._shard_is_whole = True
        self._shared: Checkpoint | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return this_attempt, ()  # So that a trial can be passed to a spawned rank.

    @property
    def comes_from_a_script(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return self._supervisor.place.rank

    @property
    def ranks(self) -> int:
        return self._supervisor.place.ranks

    def instruct_ranks(self, instruction: object) -> None:
        if self.ranks > 1:
            self._supervisor.exchange(messages.AwaitRanks(self._step, instruction))

    def leave(self) -> NoReturn:
        raise Exit

    def report(self, request: Report, state: object) -> AnyDecision:
        if not self.has_reported and self._supervisor.place.spans_machines:
            self._supervisor.exchange(messages.AwaitJoining())
        is_whole, self._shard_is_whole = self._shard_is_whole, True
        self._calls_of_report, self._step = self._calls_of_report + 1, request.step
        if self.rank:
            arrival = messages.AwaitDecision(request.step, is_whole)
            while not isinstance(decision := self._supervisor.exchange(arrival), Decision):
                self.progress.follow(decision)
            self.stopped, self.has_reported, self.saver.pending = decision.stops, True, None
            return cast(AnyDecision, decision)
        if shared := self._shared:
            self._shared = None
            if self._supervisor.exchange(messages.AwaitRanks(request.step)) and is_whole:
                self.saver.bind(shared)
        return super().report(request, state)

    @contextmanager
    def new_checkpoint_folder(self) -> Iterator[Path]:
        self._shared = self._supervisor.exchange(messages.SharedFolder(self._calls_of_report))
        self._shard_is_whole = False
        with self.storage_errors_unwind():
            try:
                yield self.saver.store.folder(cast(Checkpoint, self._shared).ref)
            except Exception as error:
                self.saver.store.blame_a_full_disk(error)
                raise
        self._shard_is_whole = True

    @contextmanager
    def storage_errors_unwind(self) -> Iterator[None]:
        with super().storage_errors_unwind():
            if not self._sees_the_store:
                store = self.saver.store
                raise StorageError(
                    f"Rank {self.rank}, on {socket.gethostname()}, does not see {store.root}. A "
                    "trial on several machines needs checkpoints= to be a folder that they all "
                    "mount. If it is a URL, TMPDIR must be such a folder. No trial is lost."
                )
            yield

    def _say_goodbye(self) -> None:
        """Hand in the last state, unless the program is ending with an uncaught exception."""
        raised, finish = hasattr(sys, "last_value"), None
        with suppress(Unwind):
            if self.has_reported and not (raised or self.rank):
                if self._shared and self._shard_is_whole and self.ranks == 1:
                    self.saver.bind(self._shared)
                finish = self.finish(None)
            self._supervisor.exchange(messages.Goodbye(finish, raised))

    def _as_seen_by_objective(self, error: ForktuneError) -> BaseException:
        if isinstance(error, InvalidArgumentError):
            return error
        self._supervisor.exchange(messages.Fault(error))
        return Exit()


@cache
def this_attempt() -> RankAttempt:
    return RankAttempt()

"""Answering the processes of a program that calls `current_trial`, and keeping its ranks in step.

They all connect to one socket, so they agree before `torch.distributed` is initialised too, and a
rank's death is seen at once.
"""

import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from selectors import EVENT_READ, BaseSelector
from typing import Any

from msgspec.structs import replace

from forktune import __version__
from forktune.core.decisions import AnyDecision, Prune
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Checkpoint
from forktune.core.requests import Finish, GiveUp, Report, SaveFirst
from forktune.programs import rank_messages as messages
from forktune.trial import RunningAttempt, Unwind
from forktune.workers.messages import Notice

# A socket's whole path may have about a hundred bytes.
_LONGEST_FOLDER = 60
_SECONDS_BEFORE_WARNING = 60.0


@dataclass
class _Peer:
    connection: Connection
    rank: int = 0
    ranks: int = 1
    awaits: messages.AwaitRanks | messages.AwaitDecision | None = None
    since: float = 0.0
    said_goodbye: bool = False


class Supervisor:
    """After a rank has died, the others have `grace` seconds to end, and to show its error."""

    def __init__(self, attempt: RunningAttempt, grace: float) -> None:
        self._attempt, self._grace = attempt, grace
        self.finish: Finish | None = None
        self._peers: list[_Peer] = []
        # When each rank's last process went, and whether it had said goodbye.
        self._gone: dict[int, tuple[float, bool]] = {}
        self._folders: dict[int, Checkpoint] = {}
        self._decisions: dict[int, AnyDecision] = {}
        self._stop: AnyDecision | None = None
        self._fault: BaseException | None = None

    @contextmanager
    def listening(self) -> Iterator[dict[str, str]]:
        """Open the socket, and yield the variables that lead a program to it."""
        parent = None if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(None, "forktune-", parent))
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(path := str(Path(folder, "socket")))
            self._listener.listen(socket.SOMAXCONN)
            stack.callback(self._hang_up)
            yield {messages.SOCKET_VARIABLE: path, messages.VERSION_VARIABLE: __version__}

    def serve_through(self, selector: BaseSelector) -> None:
        """Have whoever selects call the `data` of each key that is ready."""
        self._selector = selector
        selector.register(self._listener, EVENT_READ, self._accept)

    def check(self) -> None:
        """Raise if the program cannot go on."""
        if self._fault:
            raise self._fault
        now, waiting = time.monotonic(), [peer for peer in self._peers if peer.awaits]
        for rank, (since, was_clean) in self._gone.items():
            is_needed = any(rank in self._awaited_by(peer) for peer in waiting)
            if now - since > self._grace and (is_needed or not was_clean) and not self._stop:
                how = "left while the others were still training" if was_clean else "died"
                raise InvalidArgumentError(
                    f"Rank {rank} of the program {how}, so all were stopped."
                )
        for peer in waiting:
            if peer.rank == 0 and now - peer.since > _SECONDS_BEFORE_WARNING:
                self._attempt.link.warn(
                    "ranks",
                    f"Rank 0 has waited a minute for rank {min(self._awaited_by(peer))} to finish "
                    "its checkpoint. Every rank must call trial.report, at the same steps.",
                )

    def _hang_up(self) -> None:
        for peer in self._peers:
            peer.connection.close()

    def _accept(self) -> None:
        peer = _Peer(Connection(self._listener.accept()[0].detach()))
        self._peers.append(peer)
        self._selector.register(peer.connection, EVENT_READ, partial(self._hear, peer))

    def _hear(self, peer: _Peer) -> None:
        try:
            peer.rank, peer.ranks, message = peer.connection.recv()
        except (EOFError, OSError):
            self._part_with(peer)
            return
        self._gone.pop(peer.rank, None)
        if isinstance(message, messages.AwaitRanks | messages.AwaitDecision):
            peer.awaits, peer.since = message, time.monotonic()
        elif not self._fault:
            try:
                _send(peer, self._answer(peer, message))
            except InvalidArgumentError as error:
                _send(peer, error)
            except Unwind as fault:
                self._fault = fault
        self._release_those_that_can_go_on()

    def _answer(self, peer: _Peer, message: Any) -> object:
        attempt = self._attempt
        match message:
            case messages.Hello():
                assignment = replace(attempt.assignment, params=dict(attempt.params))
                assignment = replace(assignment, undeclared=attempt.unused_parameters())
                return messages.Welcome(assignment, attempt.saver.store, attempt.stopwatch.lap())
            case messages.SharedFolder(reports):
                if reports not in self._folders:
                    with attempt.storage_errors_unwind():
                        self._folders[reports] = attempt.saver.new_folder()
                return self._folders[reports]
            case messages.Fault(error):
                raise Unwind(error)
            case messages.Goodbye(finish):
                peer.said_goodbye = True
                # A launcher that only asked for parameters must not displace its rank 0.
                if finish and (finish.checkpoint or not self.finish):
                    self.finish = finish
            case Notice(topic, text):
                attempt.link.warn(topic, text)
            case _:
                return self._pass_on(message)
        return None

    def _pass_on(self, request: Any) -> object:
        attempt = self._attempt
        reply = attempt.send(request)
        if isinstance(request, Report) and not isinstance(reply, SaveFirst):
            self._decisions[request.step], attempt.has_reported = reply, True
            attempt.stopwatch.lap()
            attempt.stopwatch.note_reported()
            self._stop = reply if reply.stops else self._stop
        elif isinstance(request, GiveUp):
            self._stop = Prune(request.reason)
        attempt.stopped = self._stop is not None
        return reply

    def _release_those_that_can_go_on(self) -> None:
        for peer in self._peers:
            if peer.awaits and not self._awaited_by(peer):
                awaited, peer.awaits = peer.awaits, None
                if isinstance(awaited, messages.AwaitDecision):
                    _send(peer, self._decisions.get(awaited.step, self._stop))
                else:
                    _send(peer, all(self._arrivals(awaited.step).values()))

    def _awaited_by(self, peer: _Peer) -> set[int]:
        """Return the ranks that it is waiting for."""
        if peer.awaits is None or self._stop or peer.awaits.step in self._decisions:
            return set()
        if isinstance(peer.awaits, messages.AwaitDecision):
            return {0}
        return set(range(1, peer.ranks)) - self._arrivals(peer.awaits.step).keys()

    def _arrivals(self, step: int) -> dict[int, bool]:
        """Return the ranks that have reported at this step, and whether their shards are whole."""
        awaited = ((peer.rank, peer.awaits) for peer in self._peers)
        return {
            rank: each.is_whole
            for rank, each in awaited
            if isinstance(each, messages.AwaitDecision) and each.step == step
        }

    def _part_with(self, peer: _Peer) -> None:
        self._selector.unregister(peer.connection)
        peer.connection.close()
        self._peers.remove(peer)
        # A data loader's process has its parent's rank, and may be killed as a matter of course.
        others = (each for each in self._peers if each.ranks > 1)
        if peer.ranks > 1 and all(each.rank != peer.rank for each in others):
            self._gone[peer.rank] = (time.monotonic(), peer.said_goodbye)


def _send(peer: _Peer, reply: object) -> None:
    with suppress(OSError):  # Its death is noticed by the next read.
        peer.connection.send(reply)

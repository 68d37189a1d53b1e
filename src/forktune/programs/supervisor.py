"""Answering the processes of a program that calls `current_trial`, and keeping its ranks in step.

They all connect to it, so they agree before `torch.distributed` is initialised too, and a rank's
death is seen at once.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from selectors import EVENT_READ, BaseSelector, DefaultSelector
from typing import Any

from msgspec.structs import replace

from forktune.core.decisions import AnyDecision, Pause, Prune
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Checkpoint
from forktune.core.requests import Finish, GiveUp, Report, SaveFirst
from forktune.programs import channel
from forktune.programs import rank_messages as messages
from forktune.programs.channel import Channel
from forktune.programs.roster import Peer, Roster
from forktune.running.executors.messages import Notice
from forktune.trial import RunningAttempt, Unwind

_SECONDS_BEFORE_WARNING = _SECONDS_TO_JOIN = 60.0


class Supervisor:
    """After a rank has died, the others have `grace` seconds to end, and to show its error."""

    def __init__(self, attempt: RunningAttempt, grace: float, folder: Path) -> None:
        self._attempt, self._grace, self._folder = attempt, grace, folder
        self.finish: Finish | None = None
        self.roster = Roster()
        # Whether it stopped the ranks for a preemption, of which the study knows nothing yet.
        self._has_interrupted = False
        self._folders: dict[int, Checkpoint] = {}
        self._decisions: dict[int, AnyDecision] = {}
        self._stop: AnyDecision | None = None
        self._fault: BaseException | None = None

    def admit(self, selector: BaseSelector, connection: Channel) -> None:
        """Have whoever selects call the `data` of the connection's key when it is ready."""
        self.roster.peers.append(peer := Peer(connection))
        selector.register(connection.socket, EVENT_READ, partial(self._hear, selector, peer))

    def check(self) -> None:
        """Raise if the program cannot go on."""
        if self._fault:
            raise self._fault
        roster, now = self.roster, time.monotonic()
        waiting = [peer for peer in roster.peers if peer.awaits]
        awaited = {rank for peer in waiting for rank in self._awaited_by(peer)}
        if not self._stop and (departure := roster.overdue(awaited, self._grace)):
            raise InvalidArgumentError(str(departure))
        for peer in waiting:
            is_joining = isinstance(peer.awaits, messages.AwaitJoining)
            if is_joining and now - peer.since > _SECONDS_TO_JOIN:
                raise InvalidArgumentError(
                    f"Only {roster.joined} of the program's {roster.ranks} ranks have joined its "
                    "trial. Each must call forktune.current_trial(). The command must start those "
                    f"on other machines too, and pass {channel.KEY_VARIABLE} on, as srun does."
                )
            if not (is_joining or peer.place.rank) and now - peer.since > _SECONDS_BEFORE_WARNING:
                self._attempt.link.warn(
                    "rank-waiting",
                    f"Rank 0 has waited a minute for rank {min(self._awaited_by(peer))} to finish "
                    "its checkpoint. Every rank must call trial.report, at the same steps.",
                )

    def outlives_launcher(self, status: int) -> bool:
        """Whether ranks are still to save, though the preemption has ended what started them."""
        if any(status in (-number, 128 + number) for number in messages.preemption_signals()):
            self.roster.note_signal()
        return self.roster.is_preempted and bool(self.roster.peers)

    def dismiss_other_machines(self) -> None:
        """Hang up on their ranks, which ends them, and note any that does not answer."""
        far = [peer for peer in self.roster.peers if peer.channel.is_networked]
        deadline = time.monotonic() + self._grace + channel.SILENCE_SECONDS
        with DefaultSelector() as selector:
            for peer in far:
                peer.channel.hang_up()
                selector.register(peer.channel.socket, EVENT_READ, peer)
            while far and (ready := selector.select(deadline - time.monotonic())):
                for peer in (key.data for key, _ in ready):
                    if not self._reads(selector, peer, peer.channel.skip):
                        far.remove(peer)
            for peer in far:
                peer.manner = "silent"
                self._part_with(selector, peer)

    def interruption(self, *, has_failed: bool) -> str | None:
        """Once the program has ended, return what cut it short, if it is not to blame."""
        # A launcher may exit with status 0 though its ranks were killed.
        has_finished = self.finish or any(map(self._is_final, self._decisions))
        is_cut_short = not self._attempt.stopped and (has_failed or not has_finished)
        return self.roster.outside_cause() if is_cut_short or self._has_interrupted else None

    def close(self) -> None:
        for peer in self.roster.peers:
            peer.channel.socket.close()

    def _reads(self, selector: BaseSelector, peer: Peer, read: Callable[[], Any]) -> Any:
        """Return what was read, or None once it has gone."""
        if peer.channel.has_timed_out() and peer.manner != "left":
            peer.manner = "silent"
        try:
            return read()
        except (EOFError, OSError):
            self._part_with(selector, peer)
            return None

    def _part_with(self, selector: BaseSelector, peer: Peer) -> None:
        selector.unregister(peer.channel.socket)
        peer.channel.socket.close()
        self.roster.part_with(peer)

    def _hear(self, selector: BaseSelector, peer: Peer) -> None:
        if not (heard := self._reads(selector, peer, peer.channel.receive)):
            return
        place, message = heard
        if isinstance(message, messages.Signalled):
            is_rehearsal = self._attempt.assignment.side_run_until is not None
            _send(peer, self.roster.note_signal() and not (self._stop or is_rehearsal))
            return
        self.roster.note_message(peer, place)
        if isinstance(message, messages.Await):
            peer.awaits, peer.since = message, time.monotonic()
        elif not self._fault:
            try:
                _send(peer, self._answer(peer, message))
            except InvalidArgumentError as error:
                _send(peer, error)
            except Unwind as fault:
                self._fault = fault
        self._release_those_that_can_go_on()

    def _answer(self, peer: Peer, message: Any) -> object:
        attempt = self._attempt
        match message:
            case messages.Hello(machine):
                peer.machine = machine if peer.channel.is_networked else ""
                assignment = replace(attempt.assignment, params=dict(attempt.params))
                assignment = replace(assignment, undeclared=attempt.unused_parameters())
                store, seconds = attempt.saver.store, attempt.stopwatch.lap()
                return messages.Welcome(assignment, store, seconds, self._grace, self._folder)
            case messages.SharedFolder(reports):
                if reports not in self._folders:
                    with attempt.storage_errors_unwind():
                        self._folders[reports] = attempt.saver.new_folder()
                return self._folders[reports]
            case messages.Fault(error):
                raise Unwind(error)
            case messages.Goodbye(finish, raised):
                peer.manner = "raised" if raised else "left"
                # A launcher that only asked for parameters must not displace its rank 0.
                if finish and (finish.checkpoint or not self.finish):
                    self.finish = finish
            case Notice(code, text):
                attempt.link.warn(code, text)
            case _:
                return self._pass_on(message)
        return None

    def _pass_on(self, request: Any) -> object:
        attempt, is_report = self._attempt, isinstance(request, Report)
        must_leave = is_report and self.roster.is_preempted and not self._stop
        if must_leave and request.can_save and not request.checkpoint:
            return SaveFirst()
        reply = attempt.send(request)
        if is_report and not isinstance(reply, SaveFirst):
            if must_leave and not reply.stops and not self._is_final(request.step):
                reply, self._has_interrupted = Pause("The program was signalled to end."), True
            self._decisions[request.step], attempt.has_reported = reply, True
            attempt.stopwatch.lap()
            attempt.stopwatch.note_reported()
            self._stop = reply if reply.stops else self._stop
        elif isinstance(request, GiveUp):
            self._stop = Prune(request.reason)
        attempt.stopped = self._stop is not None
        return reply

    def _is_final(self, step: int) -> bool:
        return step >= (self._attempt.assignment.horizon or math.inf)

    def _release_those_that_can_go_on(self) -> None:
        for peer in self.roster.peers:
            match awaited := peer.awaits:
                case messages.AwaitJoining() if self.roster.is_complete:
                    _release(peer, None)
                case messages.AwaitDecision(step) if not self._awaited_by(peer):
                    _release(peer, self._decisions.get(step, self._stop))
                case messages.AwaitRanks(step) if not self._awaited_by(peer):
                    arrivals = self._arrivals(step)
                    _release(peer, all(arrivals.values()))
                    for other in arrivals if awaited.instruction else ():
                        _release(other, awaited.instruction)

    def _awaited_by(self, peer: Peer) -> set[int]:
        """Return the ranks whose reports it is waiting for."""
        if not isinstance(peer.awaits, messages.AwaitRanks | messages.AwaitDecision):
            return set()
        if self._stop or peer.awaits.step in self._decisions:
            return set()
        if isinstance(peer.awaits, messages.AwaitDecision):
            return {0}
        arrived = {each.place.rank for each in self._arrivals(peer.awaits.step)}
        return set(range(1, peer.place.ranks)) - arrived

    def _arrivals(self, step: int) -> dict[Peer, bool]:
        """Return those that have reported at this step, and whether their shards are whole."""
        return {
            peer: peer.awaits.is_whole
            for peer in self.roster.peers
            if isinstance(peer.awaits, messages.AwaitDecision) and peer.awaits.step == step
        }


def _release(peer: Peer, reply: object) -> None:
    peer.awaits = None
    _send(peer, reply)


def _send(peer: Peer, reply: object) -> None:
    with suppress(OSError):  # Its death is noticed by the next read.
        peer.channel.send(reply)

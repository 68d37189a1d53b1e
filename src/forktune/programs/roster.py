"""Which of a program's ranks have joined and gone, and what that says about its end.

One fault ends every rank, each in its own way, so only the first to go tells the cause.
"""

import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from forktune.programs import rank_messages as messages
from forktune.programs.channel import Channel
from forktune.running.launchers import Place

Manner: TypeAlias = Literal["left", "raised", "killed", "silent"]

_WORDS: dict[Manner, str] = {
    "left": "left while the others were still training",
    "raised": "died",
    "killed": "died",
    "silent": "stopped answering",
}


@dataclass(eq=False)
class Peer:
    """One process of the program."""

    channel: Channel
    place: Place = field(default_factory=Place)
    machine: str = ""
    has_joined: bool = False
    awaits: messages.Await | None = None
    since: float = 0.0
    # How it will have gone, when its connection ends.
    manner: Manner = "killed"


class Departure(NamedTuple):
    rank: int
    machine: str
    manner: Manner
    at: float

    def __str__(self) -> str:
        where = f", on {self.machine}," if self.machine else ""
        return f"Rank {self.rank} of the program{where} {_WORDS[self.manner]}, so all were stopped."


class Roster:
    def __init__(self) -> None:
        self.peers: list[Peer] = []
        self.joined = 0
        self.ranks = 1
        # Whether a batch system has asked the program to end, while all was well.
        self.is_preempted = False
        self._spans_machines = False
        self._is_closed = False
        # Of each rank's last process, in the order in which they went.
        self._gone: dict[int, Departure] = {}
        self._silent: Departure | None = None

    @property
    def is_complete(self) -> bool:
        return self.joined >= self.ranks

    def note_message(self, peer: Peer, place: Place) -> None:
        self.joined += not peer.has_joined
        peer.place, peer.has_joined = place, True
        self.ranks = max(self.ranks, place.ranks)
        self._spans_machines |= place.spans_machines or peer.channel.is_networked
        if not self._is_closed:
            self._gone.pop(place.rank, None)

    def note_signal(self) -> bool:
        """Return whether it is a preemption. A launcher sends the same one after a rank's fault."""
        is_in_order = self.is_complete and not (self._gone or self._is_closed)
        self.is_preempted |= is_in_order
        return is_in_order

    def part_with(self, peer: Peer) -> None:
        self.peers.remove(peer)
        if not peer.has_joined:
            return
        rank, ranks, _ = peer.place
        departure = Departure(rank, peer.machine, peer.manner, time.monotonic())
        if peer.manner == "silent":
            self._silent = self._silent or departure
        # A data loader's process has its parent's rank, and may be killed as a matter of course.
        others = (each.place for each in self.peers if each.has_joined)
        is_last = not any(each.rank == rank and each.ranks >= ranks for each in others)
        if is_last and (ranks > 1 or peer.channel.is_networked) and not self._is_closed:
            self._gone[rank] = departure

    def close(self) -> None:
        """The program is being stopped, so whoever goes from now on is no cause of that."""
        self._is_closed = True

    def overdue(self, awaited: set[int], grace: float) -> Departure | None:
        """Return a rank that the others cannot do without, once they have had time to notice."""
        for each in self._gone.values():
            is_missed = each.manner != "left" or each.rank in awaited
            if is_missed and time.monotonic() - each.at > grace:
                return each
        return self._silent

    def outside_cause(self) -> str | None:
        """Return why the program ended, if that was no doing of its own."""
        if self._silent:
            return str(self._silent)
        if self.is_preempted:
            return "Its program was signalled to end."
        first = next(iter(self._gone.values()), None)
        if first and first.manner == "killed" and self._spans_machines and self.is_complete:
            return str(first)
        return None

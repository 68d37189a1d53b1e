"""Leases: who is alive, as far as the storage can tell."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

DEFAULT_LEASE = 60
LEASE_COLUMNS = "owner, seconds, expires, host, pid, born, runs_objective"

# The owners of this process's runs that have ended, though the storage may not have heard so.
ENDED_HERE: set[str] = set()


def this_host() -> str:
    """Machines and containers may share a name, and must not judge each other's pids."""
    return socket.gethostname() + _boot_and_container()


def on_this_machine(host: str) -> bool:
    """Whether a lease's host shares this kernel, though maybe from another container."""
    theirs, ours = host.split(" ")[:2], this_host().split(" ")[:2]
    return theirs == ours[: len(theirs)]  # 0.1.0 stored only the name.


@dataclass(frozen=True)
class Lease:
    """One owner's hold on its attempts, until `expires` or until its process is seen to be dead."""

    owner: str
    seconds: float
    expires: float = 0.0
    # Asked work has no owning process, so it has no pid. Its host only keeps others from SQLite.
    host: str | None = None
    pid: int | None = None
    born: float | None = None
    # Whether the owner runs the objective itself, which may then be what killed it.
    runs_objective: bool = True

    @classmethod
    def for_this_process(
        cls, owner: str, seconds: float, host: str, *, runs_objective: bool
    ) -> Self:
        pid = os.getpid()
        return cls(owner, seconds, 0.0, host, pid, _birth(pid), runs_objective)

    @property
    def row(self) -> tuple[Any, ...]:
        """In the order of `LEASE_COLUMNS`."""
        return tuple(vars(self).values())

    def lapse(self, now: float, host: str) -> str | None:
        """Why it no longer holds, as seen from `host`; None while it does."""
        if self.owner in ENDED_HERE:
            return "Its run had ended."
        if self.pid is not None and self.host in (host, host.partition(" ")[0]):
            # The time of birth tells the owner from a later process with its pid.
            born = _birth(self.pid)
            if born is None or abs(born - (self.born or 0)) > 2:
                return "Its driver died."
        return f"Its lease of {self.seconds:g} s ended." if self.expires < now else None


def _birth(pid: int) -> float | None:
    """Seconds from boot to the start of a live process, which no change of the clock moves."""
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return process.create_time() - psutil.boot_time()
    except psutil.Error:
        return None


@cache
def _boot_and_container() -> str:
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f" {boot} {Path('/proc/self/ns/pid').stat().st_ino}"
    return ""

"""`ProcessTree`: a process and all that it starts, none of which can outlive its holder."""

import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psutil

# Its input ends when its holder does, even by kill -9. Being a process of its own, it then acts
# whatever the tree is stuck in: on the group at once, and then on those that have left it.
_GUARD = 'trap "" INT TERM HUP; read -r pid; read -r _; kill -s "$0" -- "-$pid"; exec "$@" "$pid"'
_SWEEP = (
    "import sys; sys.path[:] = sys.argv[3:-1]; "
    "from forktune.running.executors.process_tree import TreeMembers; "
    "TreeMembers(sys.argv[1], int(sys.argv[-1] or -1)).stop(float(sys.argv[2]))"
)
_POLL_SECONDS = 0.01
# A process that is stuck in the kernel cannot be killed, and must not hang the run.
_KILL_SECONDS = 10.0


class TreeMembers:
    """The processes in the leader's session or with `mark` in their environment, and theirs."""

    def __init__(self, mark: str, leader: int) -> None:
        self._mark = mark
        self._leader = leader
        self._known: set[psutil.Process] = set()

    def signal(self, number: int) -> bool:
        """Send a signal to every member, and return whether there was any."""
        members = self.find()
        for process in members:
            with suppress(psutil.Error):
                process.send_signal(number)
        return bool(members)

    def stop(self, grace: float, pause: Callable[[float], object] = time.sleep) -> None:
        """Send SIGTERM, spend up to `grace` seconds in calls of `pause`, and then send SIGKILL."""
        deadline = time.monotonic() + grace
        try:
            if grace > 0 and self.signal(signal.SIGTERM):
                while time.monotonic() < deadline and any(map(_is_alive, self._known)):
                    pause(_POLL_SECONDS)
        finally:
            deadline = time.monotonic() + _KILL_SECONDS
            while self.signal(signal.SIGKILL) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS / 5)

    def find(self) -> set[psutil.Process]:
        """Return the live members. One that was found stays a member, even once its parent dies."""
        found = set(filter(_is_alive, self._known))
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if os.getsid(pid) == self._leader or self._mark in process.environ():
                    found.add(process)
        for process in list(filter(_is_alive, found)):
            with suppress(psutil.Error):
                found.update(process.children(recursive=True))
        self._known = set(filter(_is_alive, found))
        return self._known


class ProcessTree:
    """Starts `command` in a session of its own, so that Ctrl-C reaches only the holder."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], grace: float, **options: Any
    ) -> None:
        mark = f"FORKTUNE_TREE_{secrets.token_hex(8)}"
        sweep = [sys.executable, "-c", _SWEEP, mark, str(grace), *map(str, sys.path)]
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "TERM" if grace else "KILL", *sweep],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        try:
            self.process = subprocess.Popen(
                command, env={**environment, mark: "1"}, start_new_session=True, **options
            )
        except (OSError, ValueError):
            self._dismiss_guard()
            raise
        assert self._guard.stdin is not None
        self._guard.stdin.write(f"{self.process.pid}\n".encode())
        self.members = TreeMembers(mark, self.process.pid)

    def end(self, grace: float, pause: Callable[[float], object] = time.sleep) -> int:
        """Stop every member, and return the exit status of the first."""
        self.members.stop(grace, pause)
        self._dismiss_guard()
        return self.process.wait()

    def _dismiss_guard(self) -> None:
        with self._guard:
            self._guard.kill()


def fate(status: int) -> str:
    """Return an exit status in words, such as "exited with status 1"."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, 'a signal')} (signal {-status})"


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False

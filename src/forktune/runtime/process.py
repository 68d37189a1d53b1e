"""A worker process as its driver holds it: it cannot outlive the driver, nor can its children."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import NamedTuple

# Not multiprocessing's spawn, which would run the user's script again from the top.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from forktune.runtime.worker import main; main(int(sys.argv[1]))"
)
# Its input ends when the driver does, even by kill -9. Being a process of its own, it then acts
# whatever the worker is stuck in.
_GUARD = 'trap "" INT TERM HUP; read -r _; kill -s KILL -- "-$0"'


class Streams(NamedTuple):
    """File descriptors for a worker's output. None is the driver's own."""

    stdout: int | None = None
    stderr: int | None = None


class WorkerProcess:
    def __init__(self, environment: Mapping[str, str], streams: Streams) -> None:
        self.connection, far_end = Pipe()
        with far_end:
            # In its own session, so that Ctrl-C reaches only the driver, which tidies up.
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, str(far_end.fileno()), *map(str, sys.path)],
                env=environment,
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=streams.stdout,
                stderr=streams.stderr,
                start_new_session=True,
            )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def exited(self) -> bool:
        return self._process.poll() is not None

    def reply(self, message: object) -> None:
        # A worker that has died is noticed by the next read.
        with suppress(OSError):
            self.connection.send(message)

    def end(self, grace: float = 0) -> str:
        """Give it `grace` seconds to exit, kill its whole group, and say how it went."""
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._guard.kill()
        self._guard.communicate()
        if (status := self._process.wait()) >= 0:
            return f"exited with status {status}"
        names = {number.value: number.name for number in signal.Signals}
        return f"was killed by {names.get(-status, 'a signal')} (signal {-status})"

"""A worker process as its driver holds it."""

import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe

from forktune.runtime.streams import Streams
from forktune.runtime.tree import ProcessTree, fate

# Not multiprocessing's spawn, which would run the user's script again from the top.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from forktune.runtime.worker import main; main(int(sys.argv[1]))"
)


class WorkerProcess:
    def __init__(self, environment: Mapping[str, str], streams: Streams) -> None:
        self.connection, far_end = Pipe()
        with far_end:
            self._tree = ProcessTree(
                [sys.executable, "-u", "-c", _BOOT, str(far_end.fileno()), *map(str, sys.path)],
                environment,
                grace=0,
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=streams.stdout,
                stderr=streams.stderr,
            )

    @property
    def exited(self) -> bool:
        return self._tree.process.poll() is not None

    def reply(self, message: object) -> None:
        # A worker that has died is noticed by the next read.
        with suppress(OSError):
            self.connection.send(message)

    def terminate(self) -> None:
        self._tree.members.signal(signal.SIGTERM)

    def end(self, *, patience: float = 0, grace: float = 0) -> str:
        """Give it `patience` seconds to exit by itself, stop its tree, and say how it went."""
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._tree.process.wait(patience)
        return fate(self._tree.end(grace))

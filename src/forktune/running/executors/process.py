"""The executor whose workers are processes on this machine."""

import math
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait

from forktune.running.executors.gpus import pinned_to
from forktune.running.executors.interface import WorkerDied
from forktune.running.executors.process_tree import ProcessTree, fate
from forktune.running.executors.streams import Streams

# Not multiprocessing's spawn, which would run the user's script again from the top.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from forktune.running.executors.worker import main; main(*map(int, sys.argv[1:3]))"
)


class WorkerProcess:
    """The driver's end of a worker process, and of all that the worker starts."""

    seconds_left = math.inf

    def __init__(
        self,
        environment: Mapping[str, str],
        streams: Streams,
        preemption_pipe: int,
        path: Sequence[str] | None = None,
        folder: str | None = None,
    ) -> None:
        self.connection, far_end = Pipe()
        with far_end:
            passed = [far_end.fileno(), preemption_pipe]
            self._tree = ProcessTree(
                [sys.executable, "-u", "-c", _BOOT, *map(str, [*passed, *(path or sys.path)])],
                environment,
                grace=0,
                cwd=folder,
                pass_fds=passed,
                stdin=subprocess.DEVNULL,
                stdout=streams.stdout,
                stderr=streams.stderr,
            )

    @property
    def exited(self) -> bool:
        return self._tree.process.poll() is not None

    def receive(self) -> object:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            return WorkerDied()

    def retire(self) -> None:
        """Do nothing: it has no job."""

    def send(self, reply: object) -> None:
        # A worker that has died is noticed by the next read.
        with suppress(OSError):
            self.connection.send(reply)

    def stop(self, *, patience: float = 0, grace: float = 0) -> str:
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._tree.process.wait(patience)
        if grace:  # That is for its program. The worker would sit it out.
            self._tree.members.find()
            self._tree.process.kill()
        return fate(self._tree.end(grace))

    def kill(self) -> None:
        self._tree.members.signal(signal.SIGKILL)


class ProcessExecutor:
    """Starts `size` processes, and shares out the cores and the `gpus` among them."""

    idle_seconds, note = math.inf, ""

    def __init__(self, size: int, cpus: float | None, gpus: list[str], streams: Streams) -> None:
        self.size = size
        self._gpus, self._streams = gpus, streams
        # Left alone, each worker's BLAS would start a thread for every core.
        share = {"OMP_NUM_THREADS": str(max(_cores() // size, 1))} if size > 1 else {}
        chosen = thread_limits(cpus)
        self._environment = share | dict(os.environ) | chosen
        # Nobody reads it, so one byte leaves it readable for all.
        self._preemption_reader, self._preemption_writer = os.pipe()

    def start_worker(self, slot: int) -> WorkerProcess:
        # CUDA reads this once, so a worker keeps its share for life.
        pinned = pinned_to(self._gpus[slot]) if self._gpus else {}
        return WorkerProcess(self._environment | pinned, self._streams, self._preemption_reader)

    def receive(
        self, workers: Sequence[WorkerProcess], seconds: float
    ) -> dict[WorkerProcess, object]:
        readable = wait([worker.connection for worker in workers], seconds)
        # A process that a dead worker forked may hold its pipe open.
        return {
            worker: worker.receive() if worker.connection in readable else WorkerDied()
            for worker in workers
            if worker.connection in readable or worker.exited
        }

    def announce_preemption(self) -> None:
        os.write(self._preemption_writer, b"!")

    def close(self) -> None:
        os.close(self._preemption_reader)
        os.close(self._preemption_writer)


def thread_limits(cpus: float | None) -> dict[str, str]:
    """Return the variables for `cpus_per_trial`. A library's own overrules OpenMP's."""
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys(names, str(math.ceil(cpus))) if cpus else {}


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

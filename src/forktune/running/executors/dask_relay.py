"""The Dask task that keeps a worker process on a Dask worker, and passes its messages on.

The objective runs in a process of its own, as it does on one machine. So it can be timed out or
replaced, and cannot stall the Dask worker. The task holds one of Dask's threads for as long as that
process lives, which is how Dask knows that the place is taken.
"""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Status, get_worker

from forktune import __version__
from forktune.core.errors import ForktuneError
from forktune.running.executors import several_nodes
from forktune.running.executors.gpu_claims import claimed
from forktune.running.executors.gpus import pinned_to
from forktune.running.executors.process import WorkerProcess
from forktune.running.executors.streams import Streams
from forktune.running.signals import REMOTE_VARIABLE

_POLL_SECONDS, _SECONDS_TO_END = 0.1, 2.0

_relays: set["_Relay"] = set()


@dataclass(frozen=True)
class Launch:
    """How to start a worker process."""

    version: str
    # Where the task says that it has started.
    topic: str
    folder: str
    path: list[str]
    variables: dict[str, str]
    gpus: float
    # Those of the Dask worker's batch job, if the run has submitted it; and otherwise 0.
    nodes: int


def keep_worker(key: str, launch: Launch) -> None:
    """Serve the driver's calls until the process has ended, or Dask has dropped this task."""
    if launch.version != __version__:
        raise ForktuneError(f"it has forktune {__version__}, and the driver {launch.version}")
    worker = get_worker()
    with _Relay(launch).running() as relay:
        if launch.nodes:
            worker.loop.add_callback(_outlive_sigterm)
        served = (relay.greet, relay.exchange, relay.watch, relay.call_the_roll, relay.end)
        calls = {f"{key} {call.__name__}": call for call in served}
        worker.handlers.update(calls)
        worker.log_event(
            launch.topic, {"key": key, "address": worker.address, "is_crowded": relay.is_crowded}
        )
        while not relay.ended.wait(_POLL_SECONDS):
            task = worker.state.tasks.get(key)
            if not task or task.state != "executing" or worker.status is Status.closing:
                worker.loop.add_callback(relay.end, 0, 0)
                relay.ended.wait(_SECONDS_TO_END)  # The loop may have stopped.
                break
    for name in calls:
        del worker.handlers[name]


class _Relay:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.ended = threading.Event()
        # Whether its GPUs are shared with more trials than they hold.
        self.is_crowded = False
        self._preempted = False
        self._fate: str | None = None
        self._resources = ExitStack()
        self._stopping = threading.Lock()
        # The descriptor that an exchange is waiting to read.
        self._descriptor: int | None = None

    @contextmanager
    def running(self) -> Iterator["_Relay"]:
        launch = self._launch
        with self._resources:
            reader, self._preemption_writer = os.pipe()
            self._resources.callback(os.close, reader)
            self._resources.callback(os.close, self._preemption_writer)
            _relays.add(self)
            self._resources.callback(_relays.remove, self)
            environment = several_nodes.environment(launch.nodes) | launch.variables
            environment[REMOTE_VARIABLE] = "1"
            if launch.gpus:
                share, self.is_crowded = self._resources.enter_context(claimed(launch.gpus))
                environment |= pinned_to(share)
            # Where the machines share files, the objective finds what it would on the driver's.
            folder = launch.folder if Path(launch.folder).is_dir() else None
            path = [*sys.path, *(entry for entry in launch.path if entry not in sys.path)]
            self._process = WorkerProcess(environment, Streams(), reader, path, folder)
            try:
                yield self
            finally:
                self._stop(0, 0)

    async def greet(self) -> bool:
        return True

    async def call_the_roll(self) -> dict[str, Any]:
        silence = await asyncio.to_thread(several_nodes.call_the_roll, self._launch.nodes)
        return {"silence": silence, "preempted": self._preempted}

    async def exchange(self, answer: bytes | None) -> dict[str, Any]:
        """Pass an answer to the process, and return its next message, or None if it has died."""
        connection, loop, message = self._process.connection, asyncio.get_running_loop(), None
        with suppress(OSError, EOFError):
            if answer is not None:
                connection.send_bytes(answer)
            self._readable, self._descriptor = asyncio.Event(), connection.fileno()
            loop.add_reader(self._descriptor, self._readable.set)
            await self._readable.wait()
            self._stop_reading()
            message = connection.recv_bytes()
        return {"message": message, "preempted": self._preempted}

    async def watch(self, preempted: bool) -> dict[str, Any]:
        """Return when the process has exited, or when `preempted` is no longer the case."""
        while not self._process.exited and self._preempted == preempted:
            await asyncio.sleep(_POLL_SECONDS)
        return {"exited": self._process.exited, "preempted": self._preempted}

    async def end(self, patience: float, grace: float) -> str:
        self._stop_reading()
        fate = await asyncio.to_thread(self._stop, patience, grace)
        self.ended.set()
        return fate

    def preempt(self) -> None:
        self._preempted = True
        with suppress(OSError):
            os.write(self._preemption_writer, b"!")

    def _stop_reading(self) -> None:
        if self._descriptor is not None:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            self._descriptor = None
            self._readable.set()

    def _stop(self, patience: float, grace: float) -> str:
        with self._stopping:
            if self._fate is None:
                self._fate = self._process.stop(patience=patience, grace=grace)
                self._resources.close()
            return self._fate


def _outlive_sigterm() -> None:
    """Have this Dask worker stay, after its job's SIGTERM, until its trials have saved."""

    def leave_when_done() -> None:
        while _relays:
            time.sleep(_POLL_SECONDS)
        time.sleep(_POLL_SECONDS)  # For the last answer to be sent.
        os.kill(os.getpid(), signal.SIGKILL)  # Dask's own exit logs errors, and saves nothing.

    def handle(*_: object) -> None:
        for relay in list(_relays):
            relay.preempt()
        threading.Thread(target=leave_when_done, daemon=True).start()

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)  # LSF sends this first.

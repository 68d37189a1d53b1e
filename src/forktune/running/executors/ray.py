"""The executor whose workers are actors on the user's Ray cluster. It never starts a cluster."""

import math
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.diagnostics.warning import warn
from forktune.running.executors.connection import DriverConnection
from forktune.running.executors.interface import WorkerDied
from forktune.running.executors.worker import serve

with needs_extra("ray", "executor='ray'"):
    import ray
    from ray.exceptions import RayError

_CONNECT_SECONDS = 5


class ForktuneWorker:
    """The actor. Each call brings the reply to its last message, and returns with its next."""

    def __init__(self, folder: str, path: list[str]) -> None:
        # Where the machines share files, the objective finds what it would find on the driver's.
        if not ray.get_runtime_context().runtime_env.get("working_dir"):
            with suppress(OSError):
                os.chdir(folder)
        sys.path += [entry for entry in path if entry not in sys.path]
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._messages: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._serve, name="forktune-objective", daemon=True).start()

    def exchange(self, reply: bytes | None) -> bytes:
        if reply is not None:
            self._replies.put(reply)
        return self._messages.get()

    def _serve(self) -> None:
        try:
            serve(DriverConnection(self._messages.put, self._replies.get))
        except BaseException:
            traceback.print_exc()
        os._exit(1)


class RayWorker:
    """The driver's end of an actor. Its pending `call` returns the actor's next message."""

    seconds_left = math.inf

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._fate = "was stopped"
        self._killed = threading.Event()
        self.call = actor.exchange.remote(None)

    def receive(self) -> object:
        try:
            return pickle.loads(ray.get(self.call))
        except RayError as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            self._fate = f"was lost by Ray ({(lines or [type(error).__name__])[-1][:200]})"
            return WorkerDied()

    def retire(self) -> None:
        """Do nothing: it has no job."""

    def send(self, reply: object) -> None:
        self.call = self._actor.exchange.remote(pickle.dumps(reply))

    def stop(self, *, patience: float = 0, grace: float = 0) -> str:
        with suppress(RayError):
            ray.kill(self._actor)
        self._killed.wait(grace)  # A guard on its machine is stopping its program.
        return self._fate

    def kill(self) -> None:
        self._killed.set()


class RayExecutor:
    """Starts `size` actors, each of which reserves `cpus` and `gpus`."""

    idle_seconds, note = math.inf, ""

    def __init__(self, size: int, cpus: float, gpus: float) -> None:
        self.size = size
        self._actors: Any = ray.remote(ForktuneWorker).options(num_cpus=cpus, num_gpus=gpus)
        _warn_unless_it_fits({"CPU": cpus, "GPU": gpus})

    def start_worker(self, slot: int) -> RayWorker:
        return RayWorker(self._actors.remote(str(Path.cwd()), list(map(str, sys.path))))

    def receive(self, workers: Sequence[RayWorker], seconds: float) -> dict[RayWorker, object]:
        if not workers:
            time.sleep(seconds)
            return {}
        calls = [worker.call for worker in workers]
        ready, _ = ray.wait(calls, timeout=seconds)
        if ready and len(calls) > 1:  # Or the first in the list could starve the others.
            ready, _ = ray.wait(calls, num_returns=len(calls), timeout=0)
        return {worker: worker.receive() for worker in workers if worker.call in ready}

    def announce_preemption(self) -> None:
        """Do nothing: an actor hears of it in the reply to its next report."""

    def close(self) -> None:
        pass


def require_cluster() -> None:
    """Connect to the cluster at RAY_ADDRESS, unless Ray is already initialised."""
    if ray.is_initialized():
        return
    address = os.environ.get("RAY_ADDRESS", "")
    if address in ("", "local"):
        raise InvalidArgumentError(
            "executor='ray' needs a cluster. Call ray.init() first, or set RAY_ADDRESS to that of "
            "a running one."
        )
    host, _, port = address.rpartition("://")[2].rpartition(":")
    try:
        if port.isdigit():  # Ray itself keeps trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address=address)
    except (OSError, ValueError, OverflowError) as error:
        raise ForktuneError(f"Cannot reach Ray at RAY_ADDRESS={address}: {error}.") from error


def _warn_unless_it_fits(wanted: dict[str, float]) -> None:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    if not any(all(node.get(key, 0) >= wanted[key] for key in wanted) for node in nodes):
        message = (
            f"No node of the Ray cluster has {wanted['CPU']:g} CPU and {wanted['GPU']:g} GPU, so "
            "the run waits for one. Unless it autoscales, lower cpus_per_trial or gpus_per_trial."
        )
        warn("resources-short", message)

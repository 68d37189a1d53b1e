"""The executor whose workers are on a Dask cluster: the user's own, or that of a `[cluster]`."""

import asyncio
import math
import pickle
import secrets
import sys
import threading
import time
from collections import deque
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from forktune import __version__
from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.diagnostics.warning import warn
from forktune.running.executors.interface import WorkerDied
from forktune.running.executors.messages import Idle, LoadFailed
from forktune.running.executors.process import thread_limits
from forktune.running.executors.several_nodes import check_nodes, nodes_of
from forktune.running.objective import Objective
from forktune.running.options import Cluster, RunOptions

with needs_extra("dask", "Running on Dask or on a [cluster]"):
    from distributed import Client, KilledWorker, rpc

    from forktune.running.executors.batch_jobs import BatchJobs
    from forktune.running.executors.cluster_table import check_cluster
    from forktune.running.executors.dask_relay import Launch, keep_worker

_SECONDS_TO_ANSWER = 15.0
_CROWDED = (
    "A machine runs more trials at once than its GPUs hold, so they share them. The --resources "
    "GPU=N of its Dask workers should add up to its number of GPUs."
)


class DaskWorker:
    """The driver's end of a `keep_worker` task. Its coroutines run in the client's thread."""

    def __init__(self, client: Any, news: threading.Event, jobs: BatchJobs | None) -> None:
        self.key = f"forktune-{secrets.token_hex(8)}"
        self.inbox: deque[object] = deque()
        self.address: str | None = None
        self._client, self._news, self._jobs = client, news, jobs
        self._job = jobs.take_place() if jobs else None
        self._nodes = 0
        # Otherwise the scheduler passes its messages on, which is slower.
        self._is_direct = bool(jobs or client.direct_to_workers)
        self._task: Any = None
        self._peer: Any = None
        self._preempted = False
        self._trouble: str | None = None
        self._fate: str | None = None
        self._stopped = threading.Event()

    @property
    def seconds_left(self) -> float:
        if self._trouble:
            return -math.inf
        return self._job.leave_by - time.monotonic() if self._job else math.inf

    def retire(self) -> None:
        if self._job:
            self._job.is_spent = True

    def start(self, launch: Launch) -> None:
        self._nodes = launch.nodes
        needs = {self._job.name: 1} if self._job else {"GPU": launch.gpus} if launch.gpus else None
        self._task = self._client.submit(
            keep_worker, self.key, launch, key=self.key, resources=needs
        )
        self._task.add_done_callback(self._on_task_done)

    def arrive(self, address: str) -> None:
        """Begin to listen to the task. If Dask has started it twice, the first one was lost."""
        if self.address is None and not self._stopped.is_set():
            self.address = address
            self._peer = rpc(address, connection_args=self._client.connection_args)
            if not self._is_direct and self._client.direct_to_workers is None:
                self._spawn(self._try_the_direct_way())
            self._spawn(self._watch())
            self._spawn(self._exchange(None))

    def send(self, reply: object) -> None:
        self._spawn(self._exchange(pickle.dumps(reply)))

    def stop(self, *, patience: float = 0, grace: float = 0) -> str:
        if self._nodes > 1 and self.address:
            self.retire()  # Only the end of its job surely ends what it began on the other nodes.
        with suppress(ForktuneError):
            if self.address:
                self._spawn(self._end(patience, grace)).add_done_callback(lambda _: self.kill())
                self._stopped.wait(patience + grace + _SECONDS_TO_ANSWER)
        self._stopped.set()
        with suppress(Exception):  # The client may be closed.
            self._task.release()
        if self._job:
            self._job.give_back()
        return self._fate or "was stopped"

    def kill(self) -> None:
        self._stopped.set()

    async def _exchange(self, reply: bytes | None) -> None:
        answer = await self._call("exchange", answer=reply)
        message = pickle.loads(answer["message"]) if answer and answer["message"] else WorkerDied()
        if isinstance(message, Idle) and message.ending:
            if self._nodes > 1 and not self._trouble:
                await self._call_the_roll()
            message = replace(message, trouble=self._trouble)
        self._deliver(message)

    async def _call_the_roll(self) -> None:
        """A program fails in any way when a node dies, and Slurm takes minutes to notice that."""
        answer = await self._call("call_the_roll")
        if not self._trouble and (not answer or answer["silence"]):
            self._trouble = "Its worker's job lost a node."
            if self._jobs and self._job and answer:
                self._jobs.note_lost_node(self._job, answer["silence"])
            self.retire()

    async def _try_the_direct_way(self) -> None:
        """Behind a tunnel, or outside Kubernetes, a client reaches only the scheduler."""
        with suppress(Exception):
            greeting = getattr(self._peer, f"{self.key} greet")()
            self._is_direct = await asyncio.wait_for(greeting, _SECONDS_TO_ANSWER) is True

    async def _watch(self) -> None:
        """Notice a death or a preemption, also while the worker waits for work."""
        while (news := await self._call("watch", preempted=self._preempted)) and not news["exited"]:
            pass
        self._deliver(WorkerDied())

    async def _end(self, patience: float, grace: float) -> None:
        if self._fate is None:
            fate = await self._call("end", patience=patience, grace=grace)
            self._fate = self._fate or fate
        await self._peer.close_rpc()

    async def _call(self, name: str, **arguments: Any) -> Any:
        """Return the relay's answer, or None if it cannot be reached."""
        op, client = f"{self.key} {name}", self._client
        try:
            if not self._is_direct:
                message = {"op": op, **arguments}
                answer = await client.scheduler.proxy(worker=self.address, msg=message)
            else:
                answer = await getattr(self._peer, op)(**arguments)
        except Exception as error:
            self._fate = self._fate or f"at {self.address} was lost ({type(error).__name__})"
            return None
        if isinstance(answer, dict) and answer["preempted"]:
            self._preempted, self._trouble = True, self._trouble or "Its worker's job got SIGTERM."
            self.retire()
        return answer

    def _on_task_done(self, task: Any) -> None:
        if self._stopped.is_set() or task.status == "finished":
            return
        error = task.exception() if task.status == "error" else None
        if error is None or isinstance(error, KilledWorker):
            self._fate = self._fate or "was dropped by Dask"
            self._deliver(WorkerDied())
        else:
            self._deliver(LoadFailed(f"A Dask worker cannot run trials: {error}"))

    def _deliver(self, message: object) -> None:
        self.inbox.append(message)
        self._news.set()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        loop = self._client.loop
        if loop is None or self._client.status != "running":
            work.close()
            raise _closed()
        return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)


class DaskExecutor:
    """Keeps `size` tasks on the cluster, each of which starts when Dask has a place for it."""

    def __init__(self, options: RunOptions) -> None:
        self.size = options.workers
        self._jobs: BatchJobs | None = None
        self._client: Any = options.executor
        variables, gpus, nodes = (
            thread_limits(options.cpus_per_trial),
            options.gpus_per_trial or 0,
            0,
        )
        if isinstance(options.executor, Cluster):
            self._jobs = BatchJobs(options.executor, options.preemption_grace)
            self._client, nodes = self._jobs.client, nodes_of(options.executor)
            if nodes == 1:  # On more, the launcher knows how many ranks share the cores.
                variables.setdefault("OMP_NUM_THREADS", str(self._jobs.cores_per_trial))
        elif gpus:
            _warn_unless_it_has_gpus(self._client, gpus)
        topic, path = f"forktune-{secrets.token_hex(8)}", list(map(str, sys.path))
        self._launch = Launch(__version__, topic, str(Path.cwd()), path, variables, gpus, nodes)
        self._awaited: dict[str, DaskWorker] = {}
        self._news = threading.Event()
        self._is_crowded = self._has_warned = False
        self._client.subscribe_topic(topic, self._on_arrival)

    @property
    def idle_seconds(self) -> float:
        return self._jobs.idle_seconds if self._jobs else math.inf

    @property
    def note(self) -> str:
        return self._jobs.note if self._jobs else ""

    def start_worker(self, slot: int) -> DaskWorker:
        if self._client.status != "running":
            raise _closed()
        worker = DaskWorker(self._client, self._news, self._jobs)
        self._awaited[worker.key] = worker
        worker.start(self._launch)
        return worker

    def receive(self, workers: Sequence[DaskWorker], seconds: float) -> dict[DaskWorker, object]:
        if self._jobs:
            self._jobs.report_trouble()
        if self._is_crowded and not self._has_warned:
            self._has_warned = True
            warn("resources-short", _CROWDED)
        if not any(worker.inbox for worker in workers):
            self._news.wait(seconds)
        self._news.clear()
        return {worker: worker.inbox.popleft() for worker in workers if worker.inbox}

    def announce_preemption(self) -> None:
        """Do nothing: a worker hears of it in the reply to its next report."""

    def close(self) -> None:
        if self._jobs:
            self._jobs.close()
        elif self._client.status == "running":
            self._client.unsubscribe_topic(self._launch.topic)

    def _on_arrival(self, event: tuple[float, dict[str, Any]]) -> None:
        self._is_crowded |= event[1]["is_crowded"]
        if worker := self._awaited.pop(event[1]["key"], None):
            worker.arrive(event[1]["address"])


def check(objective: Objective, options: RunOptions) -> None:
    """Raise unless the run could start on its executor."""
    executor: Cluster | Client = options.executor
    if isinstance(executor, Cluster):
        check_nodes(executor, objective, options)
        check_cluster(executor)
    elif executor.asynchronous or executor.status != "running":
        raise InvalidArgumentError(
            "executor= needs a Dask Client that is open, and not asynchronous. Make a new one."
        )


def _closed() -> ForktuneError:
    return ForktuneError("The Dask client has lost its scheduler. Run again; no trial is lost.")


def _warn_unless_it_has_gpus(client: Any, gpus: float) -> None:
    def most(dask_scheduler: Any) -> float:
        return max(
            (w.resources.get("GPU", 0) for w in dask_scheduler.workers.values()), default=gpus
        )

    if client.run_on_scheduler(most) < gpus:
        message = (
            f"No Dask worker declares {gpus:g} GPU, so the run waits for one. Start them with "
            f"--resources GPU={math.ceil(gpus)}, or leave out gpus_per_trial."
        )
        warn("resources-short", message)

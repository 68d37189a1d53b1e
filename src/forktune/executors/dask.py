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
from pathlib import Path
from typing import Any

from forktune import __version__
from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.executors.interface import PREEMPTED, WorkerDied
from forktune.runs.options import Cluster, RunOptions
from forktune.warning import warn
from forktune.workers.messages import LoadFailed

with needs_extra("dask", "Running on Dask or on a [cluster]"):
    from distributed import Client, KilledWorker, rpc

    from forktune.executors.batch_jobs import BatchJob, BatchJobs
    from forktune.executors.cluster_table import check_cluster
    from forktune.executors.dask_relay import Launch, keep_worker

_SECONDS_TO_ANSWER = 15.0


class DaskWorker:
    """The driver's end of a `keep_worker` task. Its coroutines run in the client's thread."""

    def __init__(self, client: Any, news: threading.Event, job: BatchJob | None) -> None:
        self.key = f"forktune-{secrets.token_hex(8)}"
        self.inbox: deque[object] = deque()
        self.address: str | None = None
        self._client, self._news, self._job = client, news, job
        self._task: Any = None
        self._peer: Any = None
        self._preempted = False
        self._fate: str | None = None
        self._stopped = threading.Event()

    @property
    def seconds_left(self) -> float:
        if self._preempted:
            return PREEMPTED
        return self._job.leave_by - time.monotonic() if self._job else math.inf

    def retire(self) -> None:
        if self._job:
            self._job.is_spent = True

    def start(self, launch: Launch, resources: dict[str, float]) -> None:
        self._task = self._client.submit(
            keep_worker, self.key, launch, key=self.key, resources=resources or None
        )
        self._task.add_done_callback(self._on_task_done)

    def arrive(self, address: str) -> None:
        """Begin to listen to the task. If Dask has started it twice, the first one was lost."""
        if self.address is None and not self._stopped.is_set():
            self.address = address
            self._peer = rpc(address, connection_args=self._client.connection_args)
            self._spawn(self._watch())
            self._spawn(self._exchange(None))

    def send(self, reply: object) -> None:
        self._spawn(self._exchange(pickle.dumps(reply)))

    def stop(self, *, patience: float = 0, grace: float = 0) -> str:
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
        message = answer and answer["message"]
        self._deliver(pickle.loads(message) if message else WorkerDied())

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
            if client.direct_to_workers is False:
                message = {"op": op, **arguments}
                answer = await client.scheduler.proxy(worker=self.address, msg=message)
            else:
                answer = await getattr(self._peer, op)(**arguments)
        except Exception as error:
            self._fate = self._fate or f"at {self.address} was lost ({type(error).__name__})"
            return None
        if isinstance(answer, dict) and answer["preempted"]:
            self._preempted = True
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
        threads, gpus = math.ceil(options.cpus_per_trial or 0), options.gpus_per_trial or 0
        if isinstance(options.executor, Cluster):
            self._jobs = BatchJobs(options.executor, options.preemption_grace)
            self._client, threads = self._jobs.client, threads or self._jobs.cores_per_trial
        elif gpus:
            _warn_unless_it_has_gpus(self._client, gpus)
        topic, path = f"forktune-{secrets.token_hex(8)}", list(map(str, sys.path))
        self._launch = Launch(
            __version__, topic, str(Path.cwd()), path, threads, gpus, self._jobs is not None
        )
        self._awaited: dict[str, DaskWorker] = {}
        self._news = threading.Event()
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
        job, gpus = self._jobs.take_place() if self._jobs else None, self._launch.gpus
        worker = DaskWorker(self._client, self._news, job)
        self._awaited[worker.key] = worker
        worker.start(self._launch, {job.name: 1} if job else {"GPU": gpus} if gpus else {})
        return worker

    def receive(self, workers: Sequence[DaskWorker], seconds: float) -> dict[DaskWorker, object]:
        if self._jobs:
            self._jobs.report_trouble()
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

    def _on_arrival(self, event: tuple[float, dict[str, str]]) -> None:
        if worker := self._awaited.pop(event[1]["key"], None):
            worker.arrive(event[1]["address"])


def check(executor: Cluster | Client) -> None:
    """Raise unless a run could start on it."""
    if isinstance(executor, Cluster):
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
        warn(message)

"""The batch jobs of a `[cluster]`: submitting, replacing and cancelling them.

dask-jobqueue writes each job's script, which starts one Dask worker. Its own scaling is not
used, since it neither reports a job that fails nor knows which jobs are training.
"""

import math
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import dask
from distributed import Client

from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.wording import count, printable
from forktune.diagnostics.warning import warn
from forktune.running.executors import slurm
from forktune.running.executors.cluster_table import CLASSES, arguments_of, sample_job, walltime_of
from forktune.running.executors.job_script import batch_system_of, script_of
from forktune.running.executors.several_nodes import nodes_of
from forktune.running.executors.slurm import JobId
from forktune.running.executors.submissions import Refusal, guarded
from forktune.running.options import Cluster

_TICK_SECONDS = 0.1
# A job with no worker in it is kept this long, in case its worker is only being replaced.
_SECONDS_UNUSED = 1.0
_LEAST_IDLE_SECONDS, _MOST_IDLE_SECONDS = 15.0, 600.0
_SECONDS_AFTER_TROUBLE, _FAILED_STARTS = 30.0, 3
_LOG_TAIL_CHARACTERS = 1500


class BatchJob:
    """A place for some workers. It is submitted again, under the same name, if its job is lost."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.id: JobId | None = None
        self.workers = 0
        self.is_connected = self.is_spent = False
        # When its trials must have saved, by the monotonic clock.
        self.leave_by = math.inf
        self.changed_at = time.monotonic()
        self.failed_starts = 0
        self.waits_for = ""
        self._lock = threading.Lock()

    def take(self, room: int) -> bool:
        with self._lock:
            if has_room := self.workers < room and not self.is_spent:
                self.workers += 1
            return has_room

    def give_back(self) -> None:
        with self._lock:
            self.workers, self.changed_at = self.workers - 1, time.monotonic()

    def end_if_unused(self) -> bool:
        with self._lock:
            is_old = time.monotonic() - self.changed_at > _SECONDS_UNUSED
            self.is_spent |= not self.workers and is_old
            return self.is_spent and not self.workers


class BatchJobs:
    """A Dask cluster with as many jobs as its places need. One thread talks to the batch system."""

    def __init__(self, cluster: Cluster, grace: float) -> None:
        self._kind, self._grace = cluster.kind, grace
        self._room = int(cluster.arguments.get("processes", 1))
        self._jobs: list[BatchJob] = []
        self._submitted, self._nodes = 0, nodes_of(cluster)
        # Those that the batch system has yet to confirm as cancelled.
        self._unwanted: set[JobId] = set()
        self.idle_seconds = _LEAST_IDLE_SECONDS
        self._quiet_until = self._ask_at = self._cancel_at = 0.0
        self._error: BaseException | None = None
        self._warnings: dict[str, str] = {}
        self._warned: set[str] = set()
        self._closing = threading.Event()
        with ExitStack() as stack:
            self._start(cluster, stack)
            self._resources = stack.pop_all()

    @property
    def note(self) -> str:
        jobs = [job for job in self._jobs if job.id]
        queued = [job for job in jobs if not job.is_connected]
        reasons = ", ".join(sorted({job.waits_for for job in queued} - {""}))
        text = f"{count(len(jobs) - len(queued), 'job')} running, {len(queued)} queued"
        return (f"{text} ({printable(reasons)})" if reasons else text) if jobs else ""

    def take_place(self) -> BatchJob:
        """Return a job with room for one more worker: one that is running, if there is any."""
        for job in sorted(self._jobs, key=lambda job: (not job.is_connected, -job.workers)):
            if job.take(self._room):
                return job
        self._submitted += 1
        (job := BatchJob(f"forktune-{self._submitted}")).take(self._room)
        self._jobs.append(job)
        return job

    def report_trouble(self) -> None:
        """Raise or warn, in the caller's thread, of what the batch system has done."""
        if self._error:
            raise self._error
        for topic in self._warnings.copy().keys() - self._warned:
            self._warned.add(topic)
            warn("job-lost", self._warnings[topic])

    def note_lost_node(self, job: BatchJob, words: str) -> None:
        fault = f"Job {job.id} cannot reach all of its nodes. srun says:\n{words}"
        self._warnings.setdefault("node", f"{fault}\nIts trial goes on in a new job.")

    def close(self) -> None:
        self._resources.close()

    def _start(self, cluster: Cluster, stack: ExitStack) -> None:
        kind = CLASSES[cluster.kind]
        cluster.folder.mkdir(parents=True, exist_ok=True)
        keys = tempfile.mkdtemp(prefix=".keys-", dir=cluster.folder)
        sample = sample_job(cluster)
        self._system = batch_system_of(cluster.kind, sample)
        self._submissions = stack.enter_context(guarded(self._system, keys))
        arguments = {"shared_temp_directory": keys} | arguments_of(cluster)
        self._logs = Path(arguments["log_directory"])
        asked = cluster.arguments.get("scheduler_options", {})
        has_dashboard = asked.get("dashboard") or asked.get("dashboard_address")
        with dask.config.set({} if has_dashboard else {"distributed.scheduler.http.routes": []}):
            try:
                self._cluster = kind(**arguments)
            except (ValueError, RuntimeError, OSError) as error:
                raise InvalidArgumentError(f"[cluster]: {error}") from None
        stack.callback(self._close_cluster)
        self.client = stack.enter_context(Client(self._cluster, set_as_default=False))
        self.cores_per_trial = max(sample.worker_cores // self._room, 1)
        self._walltime = walltime_of(cluster)
        tending = threading.Thread(target=self._tend, name="forktune-jobs", daemon=True)
        tending.start()
        stack.callback(tending.join)
        stack.callback(self._closing.set)

    def _close_cluster(self) -> None:
        self._cluster.close()
        # It would delete its files of keys when it is collected, and fail if the guard had.
        for name in ("ca_file", "cert", "key"):
            if file := getattr(self._cluster, f"_job_{name}", None):
                file.close()

    def _tend(self) -> None:
        try:
            while not self._closing.wait(_TICK_SECONDS):
                self._note_connections()
                for job in [job for job in self._jobs if job.end_if_unused()]:
                    self._jobs.remove(job)
                    self._drop(job)
                self._ask_about_jobs()
                self._cancel_the_unwanted()
                for job in list(self._jobs):
                    is_wanted = job.id is None and job.workers and not self._closing.is_set()
                    if is_wanted and time.monotonic() >= self._quiet_until:
                        self._submit(job)
        except BaseException as error:
            self._error = error

    def _note_connections(self) -> None:
        async def names() -> set[str]:
            return {worker.name for worker in self._cluster.scheduler.workers.values()}

        connected, now = self._cluster.sync(names), time.monotonic()
        for job in list(self._jobs):
            if job.is_connected and job.name not in connected:
                job.is_spent = False
                self._drop(job)
            elif job.id and not job.is_connected and job.name in connected:
                # Idling for as long as queueing takes at most doubles what is wasted.
                waited = max(now - job.changed_at, _LEAST_IDLE_SECONDS)
                self.idle_seconds = min(waited, _MOST_IDLE_SECONDS)
                job.is_connected, job.failed_starts, self._ask_at = True, 0, 0.0
                self._set_deadline(job, self._walltime)

    def _ask_about_jobs(self) -> None:
        """Learn from Slurm how long new jobs have, why others wait, and which have died."""
        now, jobs = time.monotonic(), {job.id: job for job in self._jobs if job.id}
        if self._kind != "slurm" or now < self._ask_at or not jobs:
            return
        # Ever less often, since the controller serves the whole cluster.
        waits = [now - job.changed_at for job in jobs.values() if not job.is_connected]
        self._ask_at = now + min(max(min(waits, default=math.inf) / 10, 1), 60)
        for id_, found in slurm.states_of(jobs).items():
            job = jobs[id_]
            job.waits_for = found.waits_for
            if job.is_connected and not found.has_ended:
                self._set_deadline(job, found.seconds_left, found.limit)
            elif found.has_ended and not job.is_connected:
                job.failed_starts += not found.was_unlucky
                fault = f"Job {job.id} ended before its worker connected. Slurm says {found.words}."
                fault += self._log_tail(job)
                self._drop(job)
                self._trouble("start", fault, may_pass=job.failed_starts < _FAILED_STARTS)

    def _set_deadline(self, job: BatchJob, left: float, limit: float | None = None) -> None:
        job.leave_by = time.monotonic() + left - min(self._grace, (limit or left) / 4)

    def _submit(self, job: BatchJob) -> None:
        # A task finds its job by the resource that bears the job's name.
        script = script_of(self._cluster, job.name, self._room, self._nodes)
        try:
            job.id, job.changed_at = self._submissions.submit(script), time.monotonic()
        except Refusal as words:
            fault = f"{self._system.submit_command[0]} refused the job:\n{words}"
            self._trouble("refusal", fault, may_pass=False)
        self._ask_at = min(self._ask_at, time.monotonic() + 1)

    def _trouble(self, topic: str, fault: str, *, may_pass: bool) -> None:
        """End the run, unless the fault may pass or other jobs can do the work meanwhile."""
        others = any(job.is_connected or (job.id and not job.failed_starts) for job in self._jobs)
        if not (may_pass or others):
            raise ForktuneError(fault)
        self._warnings.setdefault(topic, f"{fault}\nThe run goes on, and submits it again.")
        if not may_pass:
            self._quiet_until = time.monotonic() + _SECONDS_AFTER_TROUBLE

    def _drop(self, job: BatchJob) -> None:
        self._unwanted |= {job.id} if job.id else set()
        job.id, job.is_connected, job.leave_by = None, False, math.inf

    def _cancel_the_unwanted(self) -> None:
        if self._unwanted and time.monotonic() >= self._cancel_at:
            if self._submissions.cancel(*self._unwanted):
                self._unwanted.clear()
            else:
                self._cancel_at = time.monotonic() + _SECONDS_AFTER_TROUBLE

    def _log_tail(self, job: BatchJob) -> str:
        for path in self._logs.glob(f"*-{job.id and job.id.number}.err"):
            if text := path.read_text(errors="replace").strip():
                return f" Its log, {path}, ends:\n{text[-_LOG_TAIL_CHARACTERS:]}"
        return (
            f" It left no error in {self._logs}, which the compute nodes must be able to write to."
        )

"""The batch jobs of a `[cluster]`: submitting, replacing and cancelling them.

dask-jobqueue writes and submits each job's script, which starts one Dask worker. Its own scaling is
not used, since it neither reports a job that fails nor knows which jobs are training.
"""

import math
import shlex
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dask
from distributed import Client

from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.wording import count, printable
from forktune.executors import slurm
from forktune.executors.cluster_table import CLASSES, arguments_of, walltime_of
from forktune.runs.options import Cluster
from forktune.warning import warn

# Its input ends when the driver does, even by kill -9. The last line lists the jobs to cancel.
_GUARD = (
    'trap "" INT TERM HUP; while read -r line; do ids=$line; done; '
    '[ -z "$ids" ] || "$@" $ids; rm -rf "$0"'
)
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
        self.id: str | None = None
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
        self._submitted = 0
        self.idle_seconds = _LEAST_IDLE_SECONDS
        self._quiet_until = self._ask_at = 0.0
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
            warn(self._warnings[topic])

    def close(self) -> None:
        self._resources.close()

    def _start(self, cluster: Cluster, stack: ExitStack) -> None:
        kind = CLASSES[cluster.kind]
        cluster.folder.mkdir(parents=True, exist_ok=True)
        keys = tempfile.mkdtemp(prefix=".keys-", dir=cluster.folder)
        self._cancel = shlex.split(kind.job_cls.cancel_command)
        self._guard = stack.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, keys, *self._cancel],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        )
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
        sample = self._script_of(BatchJob("sample"))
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
        now, jobs = time.monotonic(), [job for job in self._jobs if job.id]
        if self._kind != "slurm" or now < self._ask_at or not jobs:
            return
        # Ever less often, since the controller serves the whole cluster.
        waits = [now - job.changed_at for job in jobs if not job.is_connected]
        self._ask_at = now + min(max(min(waits, default=math.inf) / 10, 1), 60)
        if (known := slurm.own_jobs()) is None:
            return
        for job in jobs:
            found = known.get(job.id or "", slurm.FORGOTTEN)
            job.waits_for = found.waits_for
            if job.is_connected and not found.has_ended:
                self._set_deadline(job, found.seconds_left, found.limit)
            elif found.has_ended and not job.is_connected:
                job.failed_starts += 1
                fault = f"Job {job.id} ended before its worker connected. Slurm says {found.words}."
                fault += self._log_tail(job)
                self._drop(job)
                self._trouble("start", fault, may_pass=job.failed_starts < _FAILED_STARTS)

    def _set_deadline(self, job: BatchJob, left: float, limit: float | None = None) -> None:
        job.leave_by = time.monotonic() + left - min(self._grace, (limit or left) / 4)

    def _submit(self, job: BatchJob) -> None:
        async def submit() -> str:
            await (script := self._script_of(job)).start()
            return str(script.job_id)

        try:
            job.id, job.changed_at = self._cluster.sync(submit), time.monotonic()
        except (RuntimeError, ValueError, OSError) as error:
            words = str(error).rpartition("stderr:\n")[2].strip()
            fault = f"{CLASSES[self._kind].job_cls.submit_command} refused the job:\n{words}"
            self._trouble("refusal", fault, may_pass=False)
        self._ask_at = min(self._ask_at, time.monotonic() + 1)
        self._tell_guard()

    def _trouble(self, topic: str, fault: str, *, may_pass: bool) -> None:
        """End the run, unless the fault may pass or other jobs can do the work meanwhile."""
        others = any(job.is_connected or (job.id and not job.failed_starts) for job in self._jobs)
        if not (may_pass or others):
            raise ForktuneError(fault)
        self._warnings.setdefault(topic, f"{fault}\nThe run goes on, and submits it again.")
        if not may_pass:
            self._quiet_until = time.monotonic() + _SECONDS_AFTER_TROUBLE

    def _drop(self, job: BatchJob) -> None:
        if job.id:
            subprocess.run([*self._cancel, job.id], capture_output=True, check=False)
        job.id, job.is_connected, job.leave_by = None, False, math.inf
        self._tell_guard()

    def _tell_guard(self) -> None:
        assert self._guard.stdin is not None
        self._guard.stdin.write(f"{' '.join(job.id for job in self._jobs if job.id)}\n".encode())

    def _script_of(self, job: BatchJob) -> Any:
        """Return dask-jobqueue's job. A task finds it by the resource that bears its name."""
        spec, scheduler = self._cluster.new_spec, self._cluster.scheduler
        extra = [*spec["options"]["worker_extra_args"], "--resources", f"{job.name}={self._room}"]
        options = spec["options"] | {"worker_extra_args": extra}
        return spec["cls"](scheduler.contact_address or scheduler.address, name=job.name, **options)

    def _log_tail(self, job: BatchJob) -> str:
        for path in self._logs.glob(f"*-{job.id}.err"):
            if text := path.read_text(errors="replace").strip():
                return f" Its log, {path}, ends:\n{text[-_LOG_TAIL_CHARACTERS:]}"
        return (
            f" It left no error in {self._logs}, which the compute nodes must be able to write to."
        )

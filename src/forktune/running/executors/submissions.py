"""Submitting batch jobs, so that each is cancelled in the end, and no other job is.

The batch system's answer goes straight to a file, the job's receipt, which stays until the job is
cancelled. So a guard process can cancel them all if the driver is killed, even as it submits one.
"""

import json
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from forktune.diagnostics.warning import warn
from forktune.running.executors import slurm
from forktune.running.executors.slurm import JobId

# Sites print banners around the answer, so a number counts only in these words, or as a last line.
_ANSWERS = {
    "slurm": r"Submitted batch job (\d+)(?: on cluster (\S+))?|^(\d+)(?:;(\S+))?\s*\Z",
    "pbs": r"^(\d+\.[A-Za-z][\w.-]*)\s*$|^(\d+(?:\.\S+)?)\s*\Z",
    "lsf": r"Job <(\d+)> is submitted",
    "sge": r"Your job (\d+) |^(\d+)\s*\Z",
    "htcondor": r"submitted to cluster (\d+)",
}
_HAS_GONE = re.compile(
    r"already|finished|invalid job id|unknown job|no matching|not exist|not found|n't find", re.I
)
_WENT_UNANSWERED = re.compile(r"timed out|zero bytes|socket", re.I)
_SECONDS_TO_ANSWER, _SECONDS_OF_TRYING = 120.0, 1800.0
# Its input ends when the driver does, even by kill -9.
_GUARD = 'trap "" INT TERM HUP; read -r _; exec "$@"'
_SWEEP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from forktune.running.executors.submissions import sweep; sweep(sys.argv[1])"
)


class Refusal(Exception):
    """No job was made. It holds the batch system's words."""


@dataclass(frozen=True)
class BatchSystem:
    kind: str
    submit_command: list[str]
    cancel_command: list[str]
    # Whether the script goes to the input of the command.
    reads_input: bool
    # Those that Slurm may put a job on. The default one is "".
    clusters: list[str]


class Submissions:
    """The jobs of one run, whose scripts and receipts are in `folder`."""

    def __init__(self, system: BatchSystem, folder: Path) -> None:
        self._system, self._folder = system, folder
        # This file says that a job may have been queued, though no id came back.
        self._doubt = folder / "in doubt"

    def submit(self, text: str) -> JobId:
        script = self._folder / f"{secrets.token_hex(4)}.sh"
        script.write_text(text)
        system, receipt = self._system, script.with_suffix(".receipt")
        with script.open() as source, receipt.open("w") as out, tempfile.TemporaryFile() as errors:
            try:
                status = subprocess.run(
                    [*system.submit_command, *([] if system.reads_input else [str(script)])],
                    stdin=source if system.reads_input else subprocess.DEVNULL,
                    stdout=out,
                    stderr=errors,
                    env=slurm.environment(),
                    start_new_session=True,
                    timeout=_SECONDS_TO_ANSWER,
                    check=False,
                ).returncode
            except (OSError, subprocess.TimeoutExpired) as error:
                status = 1
                errors.write(str(error).encode())
            errors.seek(0)
            words = errors.read().decode(errors="replace").strip()
        if not (job := self._job_in(receipt)):
            words = f"{receipt.read_text(errors='replace')}\n{words}".strip()
            if status <= 0 or _WENT_UNANSWERED.search(words):
                self._doubt.touch()
            receipt.unlink()
            if not (job := next(iter(self._queued_from(script) or ()), None)):
                raise Refusal(words or "It gave no job id, and no reason.")
            receipt.write_text(f"{job.number};{job.cluster}".rstrip(";"))
        return job

    def cancel(self, *jobs: JobId) -> bool:
        """Return whether they are gone. If the batch system does not answer, they may not be."""
        gone = set()
        for cluster in {job.cluster for job in jobs}:
            there = [job for job in jobs if job.cluster == cluster]
            # The others' commands have one exit status, however many of the jobs had ended.
            for batch in [there] if self._system.kind == "slurm" else [[job] for job in there]:
                if not self._cancels([*slurm.on_cluster(cluster), *(j.number for j in batch)]):
                    break
                gone.update(batch)
        for receipt, job in self._receipts().items():
            if job in gone:
                receipt.unlink()
        return gone == set(jobs)

    def cancel_all(self) -> bool:
        """Return whether no job can be left."""
        receipts = self._receipts()
        unanswered = [receipt for receipt, job in receipts.items() if not job]
        unknown = self._queued_from(self._folder) if unanswered or self._doubt.exists() else []
        are_gone = self.cancel(*{*filter(None, receipts.values()), *(unknown or ())})
        may_yet_answer = any(
            time.time() - r.stat().st_mtime < _SECONDS_TO_ANSWER for r in unanswered
        )
        return are_gone and unknown is not None and not may_yet_answer

    def _cancels(self, arguments: list[str]) -> bool:
        try:
            done = slurm.run([*self._system.cancel_command, *arguments])
        except (OSError, subprocess.TimeoutExpired):
            return False
        complaints = filter(str.strip, (done.stderr or done.stdout).splitlines())
        return not done.returncode or all(map(_HAS_GONE.search, complaints))

    def _receipts(self) -> dict[Path, JobId | None]:
        return {receipt: self._job_in(receipt) for receipt in self._folder.glob("*.receipt")}

    def _job_in(self, receipt: Path) -> JobId | None:
        return job_in(self._system.kind, receipt.read_text(errors="replace"))

    def _queued_from(self, place: Path) -> list[JobId] | None:
        return slurm.jobs_from(place, self._system.clusters) if self._system.kind == "slurm" else []


def job_in(kind: str, answer: str) -> JobId | None:
    r"""Return the job that a submission's output names.

    >>> job_in("slurm", "Welcome to Stampede3\nSubmitted batch job 17 on cluster gpu\n2 days left")
    JobId(number='17', cluster='gpu')
    """
    found = re.search(_ANSWERS[kind], answer, re.MULTILINE)
    return found and JobId(*filter(None, found.groups()))


@contextmanager
def guarded(system: BatchSystem, keys: str) -> Iterator[Submissions]:
    """Yield the jobs of a run. However it ends, they are cancelled, and `keys` is deleted."""
    folder = tempfile.mkdtemp(prefix="forktune-jobs-")
    orders = json.dumps([asdict(system), folder, keys])
    guard = subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "sh", sys.executable, "-c", _SWEEP, orders, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert guard.stdin is not None
    submissions = Submissions(system, Path(folder).resolve())
    with guard.stdin:
        try:
            yield submissions
        finally:
            shutil.rmtree(keys, ignore_errors=True)
            if submissions.cancel_all():
                shutil.rmtree(folder)
                guard.kill()
                guard.wait()
            else:
                message = (
                    f"{system.cancel_command[0]} fails, so jobs of this run may still be queued. "
                    f"Process {guard.pid} goes on trying to cancel them for half an hour."
                )
                warn("job-lost", message)


def sweep(orders: str) -> None:
    """Clear up after a driver. The guard runs this."""
    system, folder, keys = json.loads(orders)
    shutil.rmtree(keys, ignore_errors=True)
    submissions, began = (
        Submissions(BatchSystem(**system), Path(folder).resolve()),
        time.monotonic(),
    )
    while not submissions.cancel_all():
        if (waited := time.monotonic() - began) > _SECONDS_OF_TRYING:
            break
        time.sleep(1 + waited / 10)
    shutil.rmtree(folder)

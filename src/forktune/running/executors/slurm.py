"""What Slurm says of the user's jobs."""

import math
import os
import re
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

_LIVE = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "REQUEUE", "RESV_DEL_HOLD", "RESIZING")
_NO_FAULT_OF_ITS_OWN = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
# These say how to reach Slurm.
_KEPT = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
_SECONDS_TO_ANSWER = 30


class JobId(NamedTuple):
    number: str
    # Each of a site's clusters numbers its own jobs. The default one is "".
    cluster: str = ""

    def __str__(self) -> str:
        return f"{self.number} on cluster {self.cluster}" if self.cluster else self.number


class JobState(NamedTuple):
    state: str
    reason: str
    seconds_left: float = math.inf
    limit: float = math.inf

    @property
    def has_ended(self) -> bool:
        # While it is COMPLETING, Slurm does not yet say how.
        return not self.state.startswith((*_LIVE, "COMPLETING"))

    @property
    def was_unlucky(self) -> bool:
        return self.state.startswith(_NO_FAULT_OF_ITS_OWN)

    @property
    def waits_for(self) -> str:
        return self.reason if self.state == "PENDING" else "starting"

    @property
    def words(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


_FORGOTTEN = JobState("nothing of it any more", "")


def environment() -> dict[str, str]:
    """Return the variables for Slurm's commands, without those that would change what they do.

    Some filter the jobs that are listed or cancelled. And if the driver is itself in a job, that
    job's would reach the new ones, and shape their `srun`.
    """
    unwanted = ("SQUEUE_", "SCANCEL_", *(["SLURM_"] if "SLURM_JOB_ID" in os.environ else []))
    return {
        k: v for k, v in os.environ.items() if k.startswith(_KEPT) or not k.startswith(unwanted)
    }


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    """Run a batch system's command, out of the reach of Ctrl-C."""
    return subprocess.run(
        command,
        env=environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        start_new_session=True,
        timeout=_SECONDS_TO_ANSWER,
        check=False,
    )


def on_cluster(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def clusters_of(header: str) -> list[str]:
    """Return the clusters that a script with this header may be queued on.

    >>> clusters_of("#SBATCH -p gpu\\n#SBATCH -M east,west")
    ['east', 'west']
    """
    named = re.findall(r"\s(?:-M\s*|--clusters?[=\s]\s*)([\w,.-]+)", header)
    return os.environ.get("SBATCH_CLUSTERS", named[-1] if named else "").split(",")


def states_of(jobs: Collection[JobId]) -> dict[JobId, JobState]:
    """Return the state of each, except for those on a cluster that does not answer."""
    states: dict[JobId, JobState] = {}
    for cluster in {job.cluster for job in jobs}:
        if (rows := _listing(cluster, "%i|%T|%L|%l|%r", "--states=all")) is not None:
            known = {
                number: JobState(state, "" if why == "None" else why, *map(seconds_in, times))
                for number, state, *times, why in rows
            }
            there = (job for job in jobs if job.cluster == cluster)
            states |= {job: known.get(job.number, _FORGOTTEN) for job in there}
    return states


def jobs_from(place: Path, clusters: list[str]) -> list[JobId] | None:
    """Return the live jobs of this script or folder of scripts; None if Slurm does not answer."""
    jobs = []
    for cluster in clusters:
        if (rows := _listing(cluster, "%i|%o")) is None:
            return None
        jobs += [JobId(number, cluster) for number, at in rows if Path(at).is_relative_to(place)]
    return jobs


def _listing(cluster: str, fields: str, *options: str) -> list[list[str]] | None:
    command = ["squeue", "--noheader", "--all", f"--user={os.getuid()}", *on_cluster(cluster)]
    try:
        done = run([*command, *options, f"--format={fields}"])
    except (OSError, subprocess.TimeoutExpired):
        return None
    bars = fields.count("|")
    rows = [line.split("|", bars) for line in done.stdout.splitlines() if line.count("|") >= bars]
    return None if done.returncode else rows


def seconds_in(duration: str) -> float:
    """Return the seconds in [[days-]hours:]minutes:seconds, or infinity for any other text.

    >>> seconds_in("1-02:00:05"), seconds_in("0:59"), seconds_in("UNLIMITED")
    (93605, 59, inf)
    """
    if not (match := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", duration)):
        return math.inf
    parts = zip(match.groups(0), (86_400, 3600, 60, 1), strict=True)
    return sum(int(part) * unit for part, unit in parts)

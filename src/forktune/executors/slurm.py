"""What Slurm says of the user's jobs."""

import math
import os
import re
import subprocess
from typing import NamedTuple

_LIVE = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "REQUEUE", "RESV_DEL_HOLD", "RESIZING")
_SECONDS_TO_ANSWER = 30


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
    def waits_for(self) -> str:
        return self.reason if self.state == "PENDING" else "starting"

    @property
    def words(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


FORGOTTEN = JobState("nothing of it any more", "")


def own_jobs() -> dict[str, JobState] | None:
    """Return the user's recent jobs by id, or None if Slurm does not answer."""
    command = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}"]
    # These would filter the list, and a job that is not in it is taken to have ended.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    try:
        listing = subprocess.check_output(
            [*command, "--format=%i|%T|%L|%l|%r"],
            env=environment,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=_SECONDS_TO_ANSWER,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    rows = (line.split("|", 4) for line in listing.splitlines() if line.count("|") >= 4)
    return {
        number: JobState(state, "" if why == "None" else why, seconds_in(left), seconds_in(limit))
        for number, state, left, limit, why in rows
    }


def seconds_in(duration: str) -> float:
    """Return the seconds in [[days-]hours:]minutes:seconds, or infinity for any other text.

    >>> seconds_in("1-02:00:05"), seconds_in("0:59"), seconds_in("UNLIMITED")
    (93605, 59, inf)
    """
    if not (match := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", duration)):
        return math.inf
    parts = zip(match.groups(0), (86_400, 3600, 60, 1), strict=True)
    return sum(int(part) * unit for part, unit in parts)

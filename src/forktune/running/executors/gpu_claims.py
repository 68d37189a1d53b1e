"""Sharing out a machine's GPUs among processes that do not know of each other, as Dask's workers.

A claim is a lock on a file, so it ends with its process. A GPU has one file for each trial on it.
"""

import fcntl
import hashlib
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from forktune.running.executors.gpus import gpu_shares

# Batch systems number the GPUs of each job from 0, so two jobs' numbers mean different devices.
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")


@contextmanager
def claimed(wanted: float) -> Iterator[tuple[str, bool]]:
    """Hold the least used share of the GPUs. Yield it, and whether it was full already."""
    shares = gpu_shares(wanted)
    folder = Path(tempfile.gettempdir(), f"forktune-gpus-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as held:
        with _locked(folder / "turn", fcntl.LOCK_EX):
            share, others = next(
                (share, others)
                for others in count()
                for share in dict.fromkeys(shares)
                if _claims(folder, share, others, held)
            )
        yield share, others >= shares.count(share)


def _claims(folder: Path, share: str, place: int, held: ExitStack) -> bool:
    scope = [socket.gethostname(), *map(os.environ.get, _JOB_VARIABLES)]
    with ExitStack() as stack:
        for device in share.split(","):
            name = hashlib.sha256(repr([*scope, device, place]).encode()).hexdigest()[:16]
            try:
                stack.enter_context(_locked(folder / name, fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                return False
        held.push(stack.pop_all())
    return True


@contextmanager
def _locked(path: Path, how: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)

"""Sharing out the GPUs that the user has made visible, one fixed share for each worker."""

import math
import os
import re
import subprocess
from itertools import takewhile

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError

VISIBLE = "CUDA_VISIBLE_DEVICES"
# On AMD's GPUs, HIP's variable overrules CUDA's. Both count within the devices that ROCr's leaves.
_HIP, _ROCR = "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_DEVICE = re.compile(r"\d|GPU-|MIG-")


def checked_gpus(gpus_per_trial: object) -> float:
    if gpus_per_trial is None:
        return 0
    wanted = checks.finite("gpus_per_trial", gpus_per_trial, minimum=0)
    if wanted > 1 and not wanted.is_integer():
        raise checks.refuse("gpus_per_trial", "a whole number, or a fraction below 1", wanted)
    return wanted


def pinned_to(share: str) -> dict[str, str]:
    """Return the variables that confine a process to one of the shares."""
    on_rocm = _HIP in os.environ or _ROCR in os.environ
    return {VISIBLE: share} | ({_HIP: share} if on_rocm else {})


def gpu_shares(wanted: float | None) -> list[str]:
    """Return CUDA_VISIBLE_DEVICES for each trial that can run at once; none if not pinning."""
    if not wanted:
        return []
    devices = _devices()
    if wanted > len(devices):
        name = _deciding_variable()
        found = f"{name}={os.environ[name]!r} gives" if name else "nvidia-smi lists"
        raise InvalidArgumentError(
            f"gpus_per_trial={wanted:g}, but {found} {len(devices)} GPU(s). Lower gpus_per_trial, "
            f"leave it out, or set {name or VISIBLE}."
        )
    if wanted < 1:
        # Round robin, so that no GPU is shared while another is idle.
        return devices * min(math.floor(1 / wanted + 1e-9), 1024)
    size = int(wanted)
    return [",".join(devices[at : at + size]) for at in range(0, len(devices) - size + 1, size)]


def _deciding_variable() -> str | None:
    return next((name for name in (_HIP, VISIBLE, _ROCR) if name in os.environ), None)


def _devices() -> list[str]:
    if name := _deciding_variable():
        listed = (device.strip() for device in os.environ[name].split(","))
        # As CUDA reads it: the list ends at what names no device, such as Slurm's NoDevFiles.
        devices = list(dict.fromkeys(takewhile(_DEVICE.match, listed)))
        return [str(index) for index in range(len(devices))] if name == _ROCR else devices
    # By UUID, since nvidia-smi and CUDA may number the devices differently.
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []

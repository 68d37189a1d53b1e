"""What launchers such as torchrun, srun and mpirun tell the processes that they start."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from forktune.core.errors import InvalidArgumentError

# Set while an objective runs, so that a process that it starts is not taken for one run by hand.
OBJECTIVE_VARIABLE = "FORKTUNE_IN_OBJECTIVE"

# The variables for a process's rank, their number, and their number on its machine. The innermost
# launcher comes first: srun may start torchrun, and mpirun starts its daemons with srun.
_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is no task of srun's.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""),
    ("LOCAL_RANK", "WORLD_SIZE", ""),
)
_REACHES_OTHER_MACHINES = re.compile(
    r"\b(?:srun|ibrun|mpirun|mpiexec|horovodrun|aprun|jsrun|blaunch|pbsdsh|pdsh|ssh)\b(?!/)"
    r"|--(?:nnodes|num[-_]machines|num[-_]nodes|hostfile)\b(?![= ]1(?![\d:]))"
)


class Place(NamedTuple):
    """Which of a launcher's processes this one is."""

    rank: int = 0
    ranks: int = 1
    spans_machines: bool = False


def place_in_group() -> Place | None:
    """Return its place in PyTorch's process group, while there is one."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return None
    ranks = distributed.get_world_size()
    return Place(distributed.get_rank(), ranks, ranks > 1 and place_by_launcher().spans_machines)


def place_by_launcher() -> Place:
    for names in _VARIABLES:
        rank, ranks, here = map(_number, names)
        if rank is not None and ranks and ranks > 1:
            spans = here < ranks if here else (_number("SLURM_STEP_NUM_NODES") or 1) > 1
            return Place(rank, ranks, spans)
    return Place(_number("RANK") or _number("LOCAL_RANK") or 0, _number("WORLD_SIZE") or 1)


def names_a_launcher(texts: Iterable[str]) -> bool:
    """Whether a command, or a script of it, may start processes on other machines."""
    return bool(_REACHES_OTHER_MACHINES.search(" ".join(texts)))


def for_a_program(environment: Mapping[str, str], *, has_launcher: bool) -> dict[str, str]:
    """Return the environment without this process's own place, which is not its program's."""
    own = {"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}
    kept = {name: value for name, value in environment.items() if name not in own}
    is_one_task = environment.get("SLURM_NTASKS") == "1" or "SLURM_STEP_NUM_TASKS" in environment
    if is_one_task and not has_launcher:
        # Under any other name, Lightning leaves its ranks for srun to start, and trains on one.
        kept["SLURM_JOB_NAME"] = "interactive"
    return kept


@contextmanager
def marking_children() -> Iterator[None]:
    """Mark the processes that are started within the block as an objective's."""
    is_outermost = OBJECTIVE_VARIABLE not in os.environ
    os.environ[OBJECTIVE_VARIABLE] = "1"
    try:
        yield
    finally:
        if is_outermost:
            os.environ.pop(OBJECTIVE_VARIABLE, None)


def refuse_a_study_on_each_rank(*, first_may: bool = False) -> None:
    """Ranks would each take a trial of their own, and average gradients across them.

    The tasks of srun and mpirun may be independent workers, until they form a process group.
    """
    by_torchrun = Place(_number("RANK") or 0, _number("WORLD_SIZE") or 1)
    rank, ranks, _ = place_in_group() or (by_torchrun if "RANK" in os.environ else Place())
    if ranks > 1 and (rank or not first_may):
        raise InvalidArgumentError(
            f"This process is rank {rank} of {ranks}, and each rank would take a trial of its own. "
            "Put the training in a script that calls forktune.current_trial(). Start the study "
            'with plain python, and have it run forktune.Subprocess(["torchrun", ..., "train.py"]).'
            " If these processes do not train together, give them no process group and no RANK."
        )


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None

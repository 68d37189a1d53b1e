"""`nodes_per_trial`: a job of several nodes, in which the user's own launcher starts the ranks.

The worker and the command run on the first node. The variables set here tell the launchers where to
meet, and `srun` carries them to the other nodes.
"""

import os
import re
import socket
import subprocess
from contextlib import suppress

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.running.objective import ExternalObjective, Objective
from forktune.running.options import Cluster, RunOptions

_REACHES_OTHER_NODES = re.compile(r"\b(srun|ibrun|mpirun|mpiexec|horovodrun|deepspeed|pdsh|ssh)\b")
_EXAMPLE = 'command = ["srun", "torchrun", "--nproc-per-node=4", "train.py"]'
# Below those that the system gives to connections, one of which could take it between two trials.
_PORTS = range(20_000, 30_000)
_SECONDS_TO_ANSWER = 30


def nodes_of(cluster: Cluster) -> int:
    nodes = cluster.arguments.get("nodes_per_trial", 1)
    return checks.whole("cluster.nodes_per_trial", nodes, minimum=1)


def check_nodes(cluster: Cluster, objective: Objective, options: RunOptions) -> None:
    """Refuse a study that would leave all nodes but the first idle."""
    if (nodes := nodes_of(cluster)) == 1:
        return
    if cluster.kind != "slurm":
        fault = 'needs type = "slurm"'
    elif cluster.arguments.get("processes", 1) != 1:
        fault = "gives each trial a job of its own. Leave out processes"
    elif options.gpus_per_trial:
        fault = (
            "gives a trial all of its job's GPUs. Leave out gpus_per_trial, and ask for them with "
            'job_extra_directives = ["--gpus-per-node=4"]'
        )
    elif not isinstance(objective, ExternalObjective):
        fault = (
            "needs a program, as a function runs on one node. Have train.py call "
            f"ft.current_trial(), and write {_EXAMPLE}"
        )
    elif not _REACHES_OTHER_NODES.search(repr(objective.definition())):
        fault = f"needs srun in the command or its script, to start the other nodes: {_EXAMPLE}"
    else:
        return
    raise InvalidArgumentError(f"nodes_per_trial = {nodes} {fault}.")


def environment(nodes: int) -> dict[str, str]:
    """Return the variables for a worker in a job of so many nodes; 0 if it is not the run's job."""
    variables = dict(os.environ)
    # One task a node is only how the job asks for cores. Lightning would take it for the number of
    # ranks, and start none of its own, and srun would take it for a limit.
    if variables.get("SLURM_NTASKS") == str(nodes):
        for name in ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE"):
            variables.pop(name, None)
    if nodes < 2:
        return variables
    host = variables.get("MASTER_ADDR") or socket.gethostname()
    job = variables["SLURM_JOB_ID"]
    port, other_port = _free_ports(2 * int(job))
    meeting = {
        "MASTER_ADDR": host,
        "MASTER_PORT": str(port),
        # torchrun reads these as the defaults of its options.
        "PET_NNODES": str(nodes),
        "PET_RDZV_BACKEND": "c10d",
        "PET_RDZV_ENDPOINT": f"{host}:{other_port}",
        "PET_RDZV_ID": job,
        # Or the other ranks would wait for one that has failed.
        "SLURM_KILL_BAD_EXIT": "1",
    }
    return meeting | variables | {"FORKTUNE_NODES": str(nodes)}


def call_the_roll(nodes: int) -> str | None:
    """Return why this job cannot start a task on each of its nodes, or None if it can."""
    everywhere = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    try:
        done = subprocess.run(
            ["srun", *everywhere, "--mpi=none", "--job-name=roll-call", "true"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS_TO_ANSWER,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"nothing in {_SECONDS_TO_ANSWER} seconds."
    except OSError:
        return None  # With no srun, nothing is known against the nodes.
    return (done.stderr.strip() or "nothing.") if done.returncode else None


def _free_ports(start: int) -> tuple[int, int]:
    """Each job starts from a place of its own, since two may share a node."""
    found: list[int] = []
    for offset in range(len(_PORTS)):
        port = _PORTS[(start + offset) % len(_PORTS)]
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            found.append(port)
        if len(found) == 2:
            break
    return found[0], found[1]

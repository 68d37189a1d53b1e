"""A study file's `[cluster]` table: checking it, and making dask-jobqueue's arguments of it."""

import inspect
import math
import re
import shlex
import shutil
import signal
import sys
from typing import Any

import dask

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.running.executors import slurm
from forktune.running.options import Cluster

# Importing dask-jobqueue makes Ctrl-C exit with status 0, as if the study were done.
_on_ctrl_c = signal.getsignal(signal.SIGINT)
import dask_jobqueue  # noqa: E402

signal.signal(signal.SIGINT, _on_ctrl_c)

CLASSES = {
    "slurm": dask_jobqueue.SLURMCluster,
    "pbs": dask_jobqueue.PBSCluster,
    "lsf": dask_jobqueue.LSFCluster,
    "sge": dask_jobqueue.SGECluster,
    "htcondor": dask_jobqueue.HTCondorCluster,
}


def check_cluster(cluster: Cluster) -> None:
    """Refuse a table that dask-jobqueue or this machine could not use. Nothing is started."""
    kind = CLASSES[checks.one_of("cluster.type", cluster.kind, list(CLASSES))]
    of_cluster = _parameters(dask_jobqueue.JobQueueCluster) - {"loop", "asynchronous", "job_cls"}
    known = _parameters_of_job(kind) | of_cluster | {"nodes_per_trial"}
    for key in cluster.arguments.keys() - known:
        raise InvalidArgumentError(checks.unknown("key in [cluster]", key, sorted(known)))
    if not isinstance(memory := cluster.arguments.get("memory", ""), str):
        raise checks.refuse("cluster.memory", 'an amount with its unit, such as "16GB"', memory)
    room = checks.whole("cluster.processes", cluster.arguments.get("processes", 1), minimum=1)
    try:
        sample = sample_job(cluster)
    except (ValueError, TypeError) as error:
        lacking = "cores and memory" if "how much cores" in str(error) else None
        fault = f'it needs {lacking}, such as cores = 4 and memory = "16GB".' if lacking else error
        raise InvalidArgumentError(f"[cluster]: {fault}") from None
    checks.whole("cluster.cores", sample.worker_cores, minimum=room)
    if not shutil.which(program := shlex.split(sample.submit_command)[0]):
        raise InvalidArgumentError(f"[cluster] needs {program}. Run this on a login node.")
    logs = str(cluster.arguments.get("log_directory", cluster.folder))
    if re.search(r"[\\\n]", logs):
        wanted = "a path with no backslash or line break, as a job's script cannot name one"
        raise checks.refuse("cluster.log_directory", wanted, logs)


def sample_job(cluster: Cluster) -> Any:
    """Return a job of dask-jobqueue's, with the table's settings. Making it leaves no trace."""
    kind = CLASSES[cluster.kind]
    arguments = {k: v for k, v in arguments_of(cluster).items() if k in _parameters_of_job(kind)}
    return kind.job_cls(**arguments | {"security": None, "log_directory": None})


def arguments_of(cluster: Cluster) -> dict[str, Any]:
    """Return the user's arguments, with safe values for those that are left out."""
    given = {k: v for k, v in cluster.arguments.items() if k != "nodes_per_trial"}

    def setting(name: str) -> Any:
        """Return it from the table, or else from Dask's own configuration."""
        return given.get(name, dask.config.get(f"jobqueue.{cluster.kind}.{name}", None))

    # Dask always listens for HTTP, so it is given no pages, and no address but this machine's.
    hidden = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    asked = setting("scheduler_options") or {}
    hidden["dashboard"] = bool(asked.get("dashboard_address"))
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return (
        {"job_name": "forktune", "log_directory": str(cluster.folder), "death_timeout": 30}
        | given
        | {
            "security": given.get("security", True) or None,
            "scheduler_options": hidden | asked,
            "worker_extra_args": [*quiet, *(setting("worker_extra_args") or ())],
            "job_script_prologue": [
                *(setting("job_script_prologue") or ()),
                "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES=[]",
            ],
            # In the script's place, since the job ends when its shell dies of SIGTERM.
            "python": f"exec {setting('python') or shlex.quote(sys.executable)}",
            "processes": 1,
            "nanny": False,
        }
    )


def walltime_of(cluster: Cluster) -> float:
    """Return the seconds that a job has. Slurm is asked instead, as it knows better."""
    configured = dask.config.get(f"jobqueue.{cluster.kind}.walltime", None)
    walltime = str(cluster.arguments.get("walltime", configured))
    if cluster.kind == "slurm":
        return math.inf
    return slurm.seconds_in(f"{walltime}:00" if cluster.kind == "lsf" else walltime)


def _parameters_of_job(kind: Any) -> set[str]:
    return _parameters(kind.job_cls, dask_jobqueue.core.Job) - {"scheduler", "name", "nanny"}


def _parameters(*classes: type) -> set[str]:
    found = (inspect.signature(each).parameters.values() for each in classes)
    return {p.name for each in found for p in each if p.kind is p.POSITIONAL_OR_KEYWORD}

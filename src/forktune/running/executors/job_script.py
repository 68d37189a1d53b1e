"""The script of a batch job, as dask-jobqueue writes it, with the paths in it quoted."""

import re
import shlex
from pathlib import Path
from typing import Any

from forktune.running.executors import slurm
from forktune.running.executors.submissions import BatchSystem


def batch_system_of(kind: str, job: Any) -> BatchSystem:
    """Take the commands from a job, as its class lacks the options that the table adds to them."""
    return BatchSystem(
        kind,
        shlex.split(job.submit_command),
        shlex.split(job.cancel_command),
        bool(getattr(job, "use_stdin", False)),
        slurm.clusters_of(job.job_header) if kind == "slurm" else [],
    )


def script_of(cluster: Any, name: str, room: int, nodes: int) -> str:
    """Return a script that starts one Dask worker, which has `room` of the resource `name`."""
    spec, scheduler = cluster.new_spec, cluster.scheduler
    options = dict(spec["options"])
    extra = [*options["worker_extra_args"], "--resources", f"{name}={room}"]
    if security := options.pop("security", None):
        for key, path in security.get_tls_config_for_role("worker").items():
            if path and key != "ciphers":
                extra += [f"--tls-{key.replace('_', '-')}", _for_the_shell(path)]
    if folder := options.get("local_directory"):
        options["local_directory"] = _for_the_shell(folder)
    address = scheduler.contact_address or scheduler.address
    job = spec["cls"](address, name=name, **options | {"worker_extra_args": extra})
    if job.job_header:  # HTCondor's has another form, which needs no quotes.
        lines = [_quoted(line, job) for line in job.job_header.splitlines()]
        job.job_header = "\n".join(_for_slurm(lines, nodes) if _is_slurms(job) else lines)
    return str(job.job_script())


def _for_slurm(lines: list[str], nodes: int) -> list[str]:
    """The user's own directives come later, and so overrule these."""
    # A lost job is replaced by the driver, so one that Slurm put back would only be in the way.
    ours = ["#SBATCH --no-requeue"]
    if nodes == 1:
        return [*ours, *lines]
    ours += [f"#SBATCH --nodes={nodes}", "#SBATCH --ntasks-per-node=1"]
    return [*ours, *(line for line in lines if line != "#SBATCH -n 1")]


def _quoted(line: str, job: Any) -> str:
    """Return a directive, with its value quoted if that is the job's name or log."""
    match = re.fullmatch(r"(#\S+ -[eoJN]) (.+)", line)
    if not match or not (match[2] == job.job_name or match[2].startswith(f"{job.log_directory}/")):
        return line
    value = match[2]
    if _is_slurms(job):
        value = value.replace(job.log_directory, job.log_directory.replace("%", "%%"), 1)
    if re.search(r"[\s'\"#]", value):
        value = shlex.quote(value) if '"' in value else f'"{value}"'
    return f"{match[1]} {value}"


def _for_the_shell(path: str) -> str:
    """A path such as $TMPDIR or ~/keys is for the node's shell to expand."""
    is_literal = Path(path).exists() or not re.search(r"""[$`]|^[~"']""", path)
    return shlex.quote(path) if is_literal else path


def _is_slurms(job: Any) -> bool:
    return bool(job.default_config_name() == "slurm")

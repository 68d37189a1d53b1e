"""Choosing the executor of a run, and handing the run to it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from forktune.core.errors import InvalidArgumentError
from forktune.executors.inline import run_inline
from forktune.runs.options import Cluster, ExecutorName, RunOptions
from forktune.runs.run import Run
from forktune.warning import warn
from forktune.workers.gpus import gpu_shares
from forktune.workers.objective import ExternalObjective, Objective
from forktune.workers.streams import Streams

if TYPE_CHECKING:
    from forktune.executors.interface import Executor


@dataclass(frozen=True)
class ExecutionPlan:
    """Where an objective will run. Making a plan checks it, and starts nothing."""

    executor: ExecutorName | Literal["dask"]
    objective: Objective
    # The pickled objective, for workers.
    packed: bytes = b""
    # What each process worker may see of the GPUs, if they are pinned.
    gpus: list[str] = field(default_factory=list)

    @classmethod
    def choose(cls, objective: Objective, options: RunOptions) -> Self:
        needs_workers = bool(options.workers > 1 or options.trial_timeout or options.gpus_per_trial)
        prefers_workers = needs_workers or options.timeout or options.cpus_per_trial
        name = options.executor or ("process" if prefers_workers else "inline")
        if name == "inline":
            if needs_workers:
                raise InvalidArgumentError(
                    "executor='inline' has one worker, and can neither time it out nor pin its "
                    "GPUs. Use executor='process'."
                )
            return cls(name, objective)
        from forktune.workers.packing import pack

        if name == "process":
            return cls(name, objective, pack(objective, options.worker_setup), _gpus_for(options))
        if options.is_on_dask:
            from forktune.executors.dask import check

            check(options.executor)
            return cls("dask", objective, pack(objective, options.worker_setup))
        from forktune.executors.ray import require_cluster

        require_cluster()
        return cls(name, objective, pack(objective, options.worker_setup))

    @property
    def inline(self) -> bool:
        return self.executor == "inline"

    @property
    def external(self) -> bool:
        """Whether the objective only supervises another program."""
        return isinstance(self.objective, ExternalObjective)

    def execute(self, run: Run, streams: Streams) -> None:
        """Run trials until the study has no more for this run."""
        if self.inline:
            run_inline(run, self.objective)
        elif not run.is_over():  # Starting a worker can take as long as importing PyTorch.
            from forktune.executors.pool import Pool
            from forktune.workers.messages import Setup
            from forktune.workers.surroundings import Surroundings

            store = run.driver.store
            if self.executor != "process":
                store = store.for_other_machines()
            if isinstance(cluster := run.options.executor, Cluster):
                store = replace(store, logs=cluster.folder / store.name)
            has_setup = run.options.worker_setup is not None
            setup = Setup(self.packed, store, Surroundings.of_this_process(), has_setup)
            grace = self.objective.grace if isinstance(self.objective, ExternalObjective) else None
            Pool(run, self._open_executor(run.options, streams), setup, grace).serve()

    def _open_executor(self, options: RunOptions, streams: Streams) -> "Executor[Any]":
        if self.executor == "dask":
            from forktune.executors.dask import DaskExecutor

            return DaskExecutor(options)
        if self.executor == "ray":
            from forktune.executors.ray import RayExecutor

            cpus, gpus = options.cpus_per_trial or 1, options.gpus_per_trial or 0
            return RayExecutor(options.workers, cpus, gpus)
        from forktune.executors.process import ProcessExecutor

        size = min(options.workers, len(self.gpus)) or options.workers
        return ProcessExecutor(size, options.cpus_per_trial, self.gpus, streams)


def _gpus_for(options: RunOptions) -> list[str]:
    gpus = gpu_shares(options.gpus_per_trial)
    if gpus and options.workers > len(gpus):
        room, wanted = len(gpus), options.workers
        message = f"The GPUs hold {room} trial(s) at once, so not all {wanted} workers start."
        warn(message)
    return gpus

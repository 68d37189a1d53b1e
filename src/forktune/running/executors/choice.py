"""Choosing the executor of a run, and handing the run to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from forktune.core.errors import InvalidArgumentError
from forktune.diagnostics.warning import warn
from forktune.running.executors.gpus import gpu_shares
from forktune.running.executors.inline import run_inline
from forktune.running.executors.streams import Streams
from forktune.running.listeners import BufferedListener
from forktune.running.objective import ExternalObjective, Objective
from forktune.running.options import Cluster, ExecutorName, RunOptions
from forktune.running.run import Run
from forktune.running.scopes import Scoped

if TYPE_CHECKING:
    from forktune.running.executors.interface import Executor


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
        from forktune.running.script.packing import pack

        if name == "process":
            return cls(
                name,
                objective,
                pack(_scoped(objective, options), options.worker_setup),
                _gpus_for(options),
            )
        if options.is_on_dask:
            from forktune.running.executors.dask import check

            check(objective, options)
            return cls("dask", objective, pack(_scoped(objective, options), options.worker_setup))
        from forktune.running.executors.ray import require_cluster

        require_cluster()
        return cls(name, objective, pack(_scoped(objective, options), options.worker_setup))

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
            run_inline(run, _scoped(self.objective, run.options))
        elif not run.is_over():  # Starting a worker can take as long as importing PyTorch.
            from forktune.running.executors.messages import Setup
            from forktune.running.executors.pool import Pool
            from forktune.running.script.surroundings import Surroundings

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
            from forktune.running.executors.dask import DaskExecutor

            return DaskExecutor(options)
        if self.executor == "ray":
            from forktune.running.executors.ray import RayExecutor

            cpus, gpus = options.cpus_per_trial or 1, options.gpus_per_trial or 0
            return RayExecutor(options.workers, cpus, gpus)
        from forktune.running.executors.process import ProcessExecutor

        size = min(options.workers, len(self.gpus)) or options.workers
        return ProcessExecutor(size, options.cpus_per_trial, self.gpus, streams)


def _scoped(objective: Objective, options: RunOptions) -> Objective:
    listeners: Iterable[object] = options.listeners
    buffered = (each for each in listeners if isinstance(each, BufferedListener))
    is_a_program = isinstance(objective, ExternalObjective)
    scopes = [scope for each in buffered if (scope := each.scope(is_a_program=is_a_program))]
    return Scoped(objective, scopes) if scopes else objective


def _gpus_for(options: RunOptions) -> list[str]:
    gpus = gpu_shares(options.gpus_per_trial)
    if gpus and options.workers > len(gpus):
        room, wanted = len(gpus), options.workers
        message = f"The GPUs hold {room} trial(s) at once, so not all {wanted} workers start."
        warn("resources-short", message)
    return gpus

"""The arguments of `Study.run` that say how and where to train, checked."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from forktune.core import checks
from forktune.running.executors.gpus import checked_gpus
from forktune.running.listeners import Listener
from forktune.storage.leases import DEFAULT_LEASE

ExecutorName: TypeAlias = Literal["inline", "process", "ray"]


@dataclass(frozen=True)
class Cluster:
    """A study file's `[cluster]`: the kind of batch system, and dask-jobqueue's arguments."""

    kind: str
    arguments: Mapping[str, Any]
    # A folder that the compute nodes share, for the jobs' output and credentials.
    folder: Path


# A name, a `dask.distributed.Client` or a `Cluster`.
ExecutorChoice: TypeAlias = ExecutorName | Any

# Slurm and Kubernetes both send SIGKILL 30 s after SIGTERM, unless told otherwise.
DEFAULT_PREEMPTION_GRACE = 25

# The options that a replay takes too.
WHERE_TO_TRAIN = frozenset(
    {"workers", "executor", "cpus_per_trial", "gpus_per_trial", "progress", "worker_setup"}
)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    # These four are checked once the scheduler is known.
    trials: int | None = None
    budget: int | None = None
    max_forks: int | None = None
    max_cost: float | None = None
    patience: int | None = None
    retries: int = 0
    timeout: float | None = None
    trial_timeout: float | None = None
    workers: int = 1
    executor: ExecutorChoice | None = None
    cpus_per_trial: float | None = None
    gpus_per_trial: float | None = None
    lease: float = DEFAULT_LEASE
    preemption_grace: float = DEFAULT_PREEMPTION_GRACE
    listeners: Iterable[Listener] = ()
    progress: bool = True
    worker_setup: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            patience=checks.optional_whole("patience", self.patience, minimum=1),
            retries=checks.whole("retries", self.retries, minimum=0),
            timeout=_optional_positive("timeout", self.timeout),
            trial_timeout=_optional_positive("trial_timeout", self.trial_timeout),
            workers=checks.whole("workers", self.workers, minimum=1, maximum=checks.MAX_WORKERS),
            cpus_per_trial=_optional_positive("cpus_per_trial", self.cpus_per_trial),
            gpus_per_trial=checked_gpus(self.gpus_per_trial),
            preemption_grace=checks.finite("preemption_grace", self.preemption_grace, minimum=0),
            lease=checks.positive("lease", self.lease),
            listeners=_listeners(self.listeners),
        )
        if self.worker_setup is not None and not callable(self.worker_setup):
            raise checks.refuse("worker_setup", "a function with no arguments", self.worker_setup)
        if self.executor is not None and not self.is_on_dask:
            if not isinstance(self.executor, str) or self.executor == "dask":
                wanted = "'inline', 'process', 'ray' or a dask.distributed.Client"
                raise checks.refuse("executor", wanted, self.executor)
            checks.one_of("executor", self.executor, get_args(ExecutorName))

    @property
    def is_on_dask(self) -> bool:
        dask = sys.modules.get("distributed")
        return isinstance(self.executor, (Cluster, dask.Client) if dask else Cluster)


def _optional_positive(name: str, value: object) -> float | None:
    return None if value is None else checks.positive(name, value)


def _listeners(given: object) -> tuple[Listener, ...]:
    if isinstance(given, Iterable) and all(map(callable, listed := tuple(given))):
        return listed
    raise checks.refuse("listeners", "a list of functions that take an event", given)

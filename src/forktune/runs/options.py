"""The arguments of `Study.run` that say how and where to train, checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from forktune.core import checks
from forktune.runs.listeners import Listener
from forktune.storage.leases import DEFAULT_LEASE
from forktune.workers.gpus import checked_gpus

ExecutorName: TypeAlias = Literal["inline", "process", "ray"]

# Slurm and Kubernetes both send SIGKILL 30 s after SIGTERM, unless told otherwise.
DEFAULT_PREEMPTION_GRACE = 25


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    # These three are checked once the scheduler is known.
    trials: int | None = None
    budget: int | None = None
    max_forks: int | None = None
    timeout: float | None = None
    trial_timeout: float | None = None
    workers: int = 1
    executor: ExecutorName | None = None
    cpus_per_trial: float | None = None
    gpus_per_trial: float | None = None
    lease: float = DEFAULT_LEASE
    preemption_grace: float = DEFAULT_PREEMPTION_GRACE
    listeners: Iterable[Listener] = ()
    progress: bool | None = True

    def __post_init__(self) -> None:
        vars(self).update(
            timeout=_optional_positive("timeout", self.timeout),
            trial_timeout=_optional_positive("trial_timeout", self.trial_timeout),
            workers=checks.whole("workers", self.workers, minimum=1),
            cpus_per_trial=_optional_positive("cpus_per_trial", self.cpus_per_trial),
            gpus_per_trial=checked_gpus(self.gpus_per_trial),
            preemption_grace=checks.finite("preemption_grace", self.preemption_grace, minimum=0),
            lease=checks.positive("lease", self.lease),
            listeners=_listeners(self.listeners),
            progress=self.progress is None or bool(self.progress),
        )
        if self.executor is not None:
            checks.one_of("executor", self.executor, get_args(ExecutorName))


def _optional_positive(name: str, value: object) -> float | None:
    return None if value is None else checks.positive(name, value)


def _listeners(given: object) -> tuple[Listener, ...]:
    if isinstance(given, Iterable) and all(map(callable, listed := tuple(given))):
        return listed
    raise checks.refuse("listeners", "a list of functions that take an event", given)

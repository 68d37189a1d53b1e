"""The arguments of `Study.run` that say how and where to train, checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from forktune.core import checks
from forktune.runtime.listeners import Listener

ExecutorName: TypeAlias = Literal["inline", "process"]

DEFAULT_LEASE = 60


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
    gpus_per_trial: float | None = None
    lease: float = DEFAULT_LEASE
    listeners: Iterable[Listener] = ()
    progress: bool | None = True

    def __post_init__(self) -> None:
        vars(self).update(
            timeout=_optional_seconds("timeout", self.timeout),
            trial_timeout=_optional_seconds("trial_timeout", self.trial_timeout),
            workers=checks.whole("workers", self.workers, minimum=1),
            lease=checks.positive("lease", self.lease),
            listeners=_listeners(self.listeners),
            progress=self.progress is None or bool(self.progress),
        )
        if self.executor is not None:
            checks.one_of("executor", self.executor, get_args(ExecutorName))


def _optional_seconds(name: str, value: object) -> float | None:
    return None if value is None else checks.positive(name, value)


def _listeners(given: object) -> tuple[Listener, ...]:
    if isinstance(given, Iterable) and all(map(callable, listed := tuple(given))):
        return listed
    raise checks.refuse("listeners", "a list of functions that take an event", given)

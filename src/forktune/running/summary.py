"""What `Study.run` returns."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from forktune.core.result import FrozenTrial
from forktune.core.states import TrialState

StoppedBy: TypeAlias = Literal[
    "trials",
    "sampler",
    "budget",
    "timeout",
    "failures",
    "asked",
    "listener",
    "preempted",
    "stopped",
    "max_cost",
    "direction",
    "patience",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSummary:
    """Why a run stopped, and the study as it then stood."""

    reason: str
    stopped_by: StoppedBy
    # Of this run alone: the trials that it worked on, and how long it took.
    trials_run: int
    seconds: float
    # Of the whole study.
    states: dict[TrialState, int]
    steps: int
    forks: int
    forks_refused: int
    best: FrozenTrial | None

    def __str__(self) -> str:
        return self.reason

"""What a study is, and how much of it to run."""

from typing import Any, Literal, Self, TypeAlias

from msgspec.structs import replace

from forktune.core.aggregate import Aggregate
from forktune.core.ranking import Direction
from forktune.core.stored import Stored

INSTANCE = "instance"

# Which of its reports a trial is scored by.
Score: TypeAlias = Literal["last", "best"]


class Recipe(Stored, frozen=True, omit_defaults=True):
    """How the log names a scheduler or sampler. Only built-in ones are made again from it."""

    name: str
    arguments: dict[str, Any]
    # It rises whenever the algorithm would decide differently.
    revision: int = 1

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.arguments.items())
        return f"{self.name}({arguments})"


class Rerun(Stored, frozen=True):
    """What makes a study the replay of another's lineage. Such a study is never stored."""

    seeds: tuple[int, ...]
    # Trials are shown under later numbers than the search's, whose files they must not overwrite.
    first_number: int


class Settings(Stored, frozen=True, kw_only=True):
    name: str
    # Tells apart the checkpoints of studies that share a name and a folder.
    uid: str
    directions: tuple[Direction, ...] = ("minimize",)
    unit: str = "step"
    horizon: int | None = None
    seed: int = 0
    replicates: int = 1
    fan_sync_steps: int | None = None
    aggregate: Aggregate = "mean"
    checkpoints: str | None = None
    scheduler: Recipe
    sampler: Recipe
    rerun: Rerun | None = None
    # The name that it was made with, if it was renamed or copied since.
    original_name: str | None = None
    # Whether the user named no sampler, so a new scheduler brings its own. None in format 1.
    sampler_is_default: bool | None = None
    score: Score = "last"
    keep_best: int = 1
    # The name that its checkpoint folder was made under, if it was renamed since.
    folder_name: str | None = None

    @property
    def ordered(self) -> bool:
        """False when steps are instance ids, which come in any order."""
        return self.unit != INSTANCE

    def renamed(self, name: str) -> Self:
        original = self.original_name or self.name
        return replace(self, name=name, original_name=None if original == name else original)


class Limits(Stored, frozen=True, omit_defaults=True):
    """Totals for the whole study. None is no bound."""

    trials: int | None = None
    budget: int | None = None
    max_forks: int | None = None
    # Why the caller is winding down, if it is: the engine has no clock to see a timeout by.
    halt: str | None = None
    max_cost: float | None = None
    # For planning alone: the run's timeout, and what the study's seconds will then have come to.
    timeout: float | None = None
    planned_seconds: float | None = None
    workers: int = 1
    # How many requests to stop the study had when the run began. One more winds the run down.
    stops_seen: int | None = None


NO_LIMITS = Limits()


class CodeVersion(Stored, frozen=True, omit_defaults=True):
    """The code of a run: its objective's fingerprint, its git commit and forktune's version."""

    fingerprint: str | None = None
    commit: str | None = None
    forktune: str | None = None


class SchedulerState(Stored, frozen=True, omit_defaults=True):
    """A scheduler's own memory: JSON `data`, with the `kind` and `version` that can read it.

    One that names a `trial` also stays with that trial, as its `memo`. A scheduler can so keep
    something for every trial, without storing all of it again at each decision.
    """

    kind: str
    version: int
    data: Any
    trial: int | None = None

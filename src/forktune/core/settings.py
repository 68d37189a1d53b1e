"""What a study is, and how much of it to run."""

from typing import Any, Literal, Self, TypeAlias

from msgspec.structs import replace

from forktune.core.aggregate import Aggregate
from forktune.core.ranking import Direction
from forktune.core.sizes import Size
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
    # Each trial's own horizon, since the study's may have been raised along the lineage.
    horizons: tuple[int | None, ...]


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
    # Formats 1 and 2 had no rehearsal. New studies have it.
    rehearse: bool = False
    # Whether the user left these out. A default gives way where the objective shows it wrong.
    direction_is_default: bool = False
    score_is_default: bool = False
    # Whether `Auto` forks an integer whose `frozen` was left out. Only up to format 2.
    forks_integers: bool = True
    sizes: tuple[Size, ...] = ()
    target: Size | None = None
    # The last share of a trial's horizon, over which its rate falls to 0.
    cooldown: float | None = None

    @property
    def any_size(self) -> Size:
        """A size with the keys that all of its trials have, which is empty if they have none."""
        return self.sizes[0] if self.sizes else self.target or {}

    @property
    def sizes_to_train(self) -> list[Size]:
        return [size for size in self.sizes if size != self.target]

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
    # Whether it is a script whose scores are found in what it prints anyway.
    is_unchanged: bool = False

    def differs_from(self, other: "CodeVersion | None") -> bool:
        """Whether the fingerprints show an edit. Those made in different ways never do."""
        if not (self.fingerprint and other and other.fingerprint):
            return False
        kinds = {each.partition(":")[0] for each in (self.fingerprint, other.fingerprint)}
        return self.fingerprint != other.fingerprint and (len(kinds) == 1 or "program" in kinds)


class SchedulerState(Stored, frozen=True, omit_defaults=True):
    """A scheduler's own memory: JSON `data`, with the `kind` and `version` that can read it.

    One that names a `trial` also stays with that trial, as its `memo`. A scheduler can so keep
    something for every trial, without storing all of it again at each decision.
    """

    kind: str
    version: int
    data: Any
    trial: int | None = None

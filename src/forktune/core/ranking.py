"""The one order on values, and a set of trials kept in that order."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, cast, get_args

from forktune.core import checks

Direction: TypeAlias = Literal["minimize", "maximize"]
RankKey: TypeAlias = tuple[bool, float]


def checked_directions(direction: object) -> tuple[Direction, ...]:
    """From one direction, or a list of them."""
    listed = direction if isinstance(direction, list | tuple) and direction else [direction]
    return tuple(
        cast(Direction, checks.one_of("direction", d, get_args(Direction))) for d in listed
    )


def as_loss(value: float, direction: Direction) -> float:
    """The value such that less is better. Applied twice, it gives the value back."""
    return value if direction == "minimize" else 0.0 - value


def rank_key(value: float, direction: Direction) -> RankKey:
    """Sorts the best first, and NaN after everything else."""
    if value != value:
        return (True, 0.0)
    return (False, as_loss(value, direction))


def best_of(reports: Iterable[tuple[float, ...]], direction: Direction) -> tuple[float, ...]:
    """Return the earliest of the reports that are best in the first objective."""
    return min(reports, key=lambda values: rank_key(values[0], direction))


def dominates(
    first: Sequence[float], second: Sequence[float], directions: Sequence[Direction]
) -> bool:
    """Whether `first` is better in some objective and worse in none."""
    return bool(beats(map(rank_key, first, directions), map(rank_key, second, directions)))


def beats(first: Iterable[Any], second: Iterable[Any]) -> Any:
    """Dominance, of a loss for each objective. Given an array for each, it answers with one."""
    no_worse, better = True, False
    for one, other in zip(first, second, strict=True):
        no_worse, better = no_worse & (one <= other), better | (one < other)
    return no_worse & better


class Standing(NamedTuple):
    """The report that a trial is ranked on."""

    trial: int
    step: int
    value: float


class Ranking:
    """Trials from best to worst; equal values by trial number. `ranking[0]` is the best."""

    def __init__(self, direction: Direction) -> None:
        self._direction: Direction = direction
        self._entries: list[tuple[bool, float, int, int]] = []
        self._by_trial: dict[int, tuple[bool, float, int, int]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, place: int) -> Standing:
        is_nan, signed, trial, step = self._entries[place]
        return Standing(trial, step, math.nan if is_nan else as_loss(signed, self._direction))

    def better_than(self, value: float) -> int:
        """How many trials are strictly better than `value`."""
        return bisect_left(self._entries, rank_key(value, self._direction))

    def tied_with(self, value: float) -> int:
        key = rank_key(value, self._direction)
        return bisect_left(self._entries, (*key, math.inf)) - bisect_left(self._entries, key)

    def ahead_of(self, trial: int) -> int:
        """How many trials are strictly better than this one, which must be ranked."""
        return bisect_left(self._entries, self._by_trial[trial][:2])

    def place_of(self, trial: int) -> int | None:
        """How many trials stand before this one; None if it is not ranked."""
        entry = self._by_trial.get(trial)
        return None if entry is None else bisect_left(self._entries, entry)

    def put(self, trial: int, step: int, value: float) -> None:
        self.discard(trial)
        entry = self._by_trial[trial] = (*rank_key(value, self._direction), trial, step)
        insort(self._entries, entry)

    def discard(self, trial: int) -> None:
        if (entry := self._by_trial.pop(trial, None)) is not None:
            del self._entries[bisect_left(self._entries, entry)]

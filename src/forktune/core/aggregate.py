"""How the values of a fan's replicates become one."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from forktune.core.ranking import Direction, rank_key

Aggregate: TypeAlias = Literal["mean", "median", "iqm", "worst"]


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def combine(
    rows: Sequence[tuple[float, ...]], how: Aggregate, directions: Sequence[Direction]
) -> tuple[float, ...]:
    """One value for each objective, from one row for each replicate."""
    columns = zip(zip(*rows, strict=True), directions, strict=True)
    return tuple(_combine(column, how, direction) for column, direction in columns)


def _combine(values: Sequence[float], how: Aggregate, direction: Direction) -> float:
    if how == "mean":
        return mean(values)
    best_first = sorted(values, key=lambda value: rank_key(value, direction))
    if how == "worst":
        return best_first[-1]
    # The interquartile mean drops a quarter at each end, rounded down; the median all it can.
    dropped = len(values) // 4 if how == "iqm" else (len(values) - 1) // 2
    return mean(best_first[dropped : len(values) - dropped])

"""The arithmetic of successive halving: its rungs, and which trials are promoted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from forktune.core import checks
from forktune.core.ranking import Direction, Ranking, rank_key
from forktune.numerics.atune import DEFAULT_REDUCTION_FACTOR, MIN_REDUCTION_FACTOR


@dataclass(frozen=True)
class RungLadder:
    """The steps `min_resource` · `reduction_factor`^k, up to `max_resource` if there is one.

    It multiplies integers: counting rungs with logarithms loses one at 243.

    >>> list(RungLadder(1, 3, 243))
    [1, 3, 9, 27, 81, 243]
    """

    min_resource: int = 1
    reduction_factor: int = DEFAULT_REDUCTION_FACTOR
    max_resource: int | None = None

    def __post_init__(self) -> None:
        first = checks.whole("min_resource", self.min_resource, minimum=1)
        vars(self).update(
            min_resource=first,
            reduction_factor=checked_factor("reduction_factor", self.reduction_factor),
            max_resource=checks.optional_whole("max_resource", self.max_resource, minimum=first),
        )

    def __iter__(self) -> Iterator[int]:
        level = self.min_resource
        while self.max_resource is None or level <= self.max_resource:
            yield level
            level *= self.reduction_factor

    def between(self, after: int, through: int) -> list[int]:
        """Return the rungs in (`after`, `through`]."""
        levels = []
        for level in self:
            if level > through:
                break
            if level > after:
                levels.append(level)
        return levels


@dataclass(frozen=True)
class RungOccupancy:
    """One rung, and the value of every trial that reached it, the best first."""

    resource: int
    values: tuple[float, ...]


@dataclass(frozen=True)
class RungTable:
    """A copy of a whole ladder's occupancy, from the lowest rung up."""

    rungs: tuple[RungOccupancy, ...]


def checked_factor(name: str, factor: object) -> int:
    return checks.whole(name, factor, minimum=MIN_REDUCTION_FACTOR)


def quota(size: int, reduction_factor: int) -> int:
    """Return how many of `size` trials go on: at least one, so that the first to arrive can."""
    return max(1, size // reduction_factor)


def is_promotable(
    value: float,
    rung: Iterable[float] | Ranking,
    reduction_factor: int = DEFAULT_REDUCTION_FACTOR,
    direction: Direction = "minimize",
) -> bool:
    """Whether `value` is in the best max(1, floor(n/`reduction_factor`)) of a rung's n values.

    `rung` includes `value` itself. Ties are promotable, and NaN never is.

    >>> [is_promotable(value, [1, 2, 2, 3, 4, 5]) for value in (1, 2, 3)]
    [True, True, False]
    """
    if isinstance(rung, Ranking):
        ahead, size = rung.better_than(value), len(rung)
    else:
        better = [rank_key(other, direction) < rank_key(value, direction) for other in rung]
        ahead, size = sum(better), len(better)
    return value == value and ahead < quota(
        size, checked_factor("reduction_factor", reduction_factor)
    )

"""Working out a conditional space from the parameters that trials were asked for."""

import numpy as np

from forktune.numerics.arrays import Array
from forktune.samplers.models.encoding import Condition

_MOST_PARENTS_TRIED = 16


def find_conditions(rows: Array, discrete: Array) -> tuple[Condition, ...]:
    """Find, for each parameter that some trials lack, the earlier discrete one that explains it.

    One that nothing explains gets no condition, and so is modelled as if it were always asked for.
    """
    present, candidates = ~np.isnan(rows), np.flatnonzero(discrete)
    conditions = []
    for child in np.flatnonzero(~present.all(axis=0)).tolist():
        earlier = candidates[candidates < child]
        half = _MOST_PARENTS_TRIED // 2
        # A switch tends to come just before what it opens, or at the very start.
        tried = np.union1d(earlier[:half], earlier[-half:])
        found = (_condition(rows[:, parent], present[:, child], child, parent) for parent in tried)
        explained = [pair for pair in found if pair]
        if explained:
            conditions.append(min(explained, key=lambda pair: pair[0])[1])
    return tuple(conditions)


def _condition(
    parents: Array, present: Array, child: int, parent: int
) -> tuple[int, Condition] | None:
    """Return how many values the condition needs, and the condition; None if it needs too many."""
    opening, closing = np.unique(parents[present]), np.unique(parents[~present])
    closing = closing[~np.isnan(closing)]
    if np.isnan(opening).any() or np.isin(closing, opening).any():
        return None
    values = len(opening) + len(closing)
    return (values, Condition(child, parent, closing)) if 2 * values <= len(parents) else None

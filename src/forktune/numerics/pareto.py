"""Pareto fronts of losses, and the order within one.

Deb et al., "A Fast and Elitist Multiobjective Genetic Algorithm: NSGA-II", 2002.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from forktune.core.ranking import beats
from forktune.numerics.arrays import Array, default_float_errors

# Leaves room to subtract any two values.
_LARGEST = np.finfo(float).max / 4


class _Front(NamedTuple):
    trials: Array
    losses: Array


class ParetoOrder:
    """Fronts of losses, kept up to date by insertion. A point with a NaN is behind them all."""

    def __init__(self) -> None:
        self._losses: dict[int, tuple[float, ...]] = {}
        self._fronts: list[_Front] = []
        self._pending: list[int] = []
        self._marked: Array = np.zeros(0, dtype=bool)

    def put(self, trial: int, losses: tuple[float, ...]) -> None:
        self.discard(trial)
        if not any(map(math.isnan, losses)):
            self._losses[trial] = losses
            self._pending.append(trial)

    def discard(self, trial: int) -> None:
        if self._losses.pop(trial, None) is not None:
            self._fronts, self._pending = [], list(self._losses)

    def ahead_of(self, trial: int) -> int:
        """Return how many trials are on a better front, or on its own and less crowded."""
        if trial not in self._losses:
            return len(self._losses)
        self._settle()
        depth = self._depth(np.array(self._losses[trial]))
        front = self._fronts[depth]
        room = _crowding_distances(front.losses)
        less_crowded = int((room > room[front.trials == trial]).sum())
        return sum(len(better.trials) for better in self._fronts[:depth]) + less_crowded

    def mark(self, trial: int, *, marked: bool) -> None:
        if trial >= len(self._marked):
            self._marked = np.pad(self._marked, (0, trial + 1))
        self._marked[trial] = marked

    def best_marked(self) -> int | None:
        """Return the best marked trial, and of equals the oldest."""
        self._settle()
        if not self._fronts:
            return None
        trials = np.concatenate([front.trials for front in self._fronts])
        if not (marked := self._marked[trials]).any():
            return None
        front = self._fronts[self._depth(np.array(self._losses[trials[marked.argmax()]]))]
        among = self._marked[front.trials]
        room = _crowding_distances(front.losses)[among]
        return int(front.trials[among][room == room.max()].min())

    def _settle(self) -> None:
        # In this order no point dominates an earlier one, so a whole study goes in cheaply.
        for trial in sorted(self._pending, key=self._losses.__getitem__):
            self._insert(_Front(np.array([trial]), np.array([self._losses[trial]])))
        self._pending = []

    def _depth(self, point: Array) -> int:
        """Return the first front on which nothing dominates `point`."""
        return bisect_left(self._fronts, True, key=lambda on: not beats(on.losses.T, point).any())

    def _insert(self, arriving: _Front) -> None:
        """Add points to their front, and push those that they dominate down front by front."""
        for depth in range(self._depth(arriving.losses[0]), len(self._fronts)):
            trials, losses = self._fronts[depth]
            beaten = beats(arriving.losses.T[:, :, None], losses.T).any(axis=0)
            self._fronts[depth] = _Front(
                np.concatenate([trials[~beaten], arriving.trials]),
                np.concatenate([losses[~beaten], arriving.losses]),
            )
            if not beaten.any():
                return
            arriving = _Front(trials[beaten], losses[beaten])
            if beaten.all():
                self._fronts.insert(depth + 1, arriving)
                return
        self._fronts.append(arriving)


def non_dominated(losses: Array) -> Array:
    """Return the indexes of the rows that no other beats, with one of each set of equals."""
    left, front = np.lexsort(losses.T[::-1]), []
    while len(left):
        front.append(left[0])
        left = left[(losses[left] < losses[left[0]]).any(axis=1)]
    return np.array(front, int)


def least_crowded_first(losses: Array) -> Array:
    """Order a front by the box that reaches to each point's neighbours, the largest first."""
    room = np.zeros(len(losses))
    for column in np.clip(losses, -1e300, 1e300).T:
        order = np.argsort(column, kind="stable")
        gaps = np.append(np.diff(column[order]), np.inf)
        room[order] += np.log(np.maximum(gaps, 1e-300))
    return np.argsort(-room, kind="stable")


@default_float_errors()
def _crowding_distances(losses: Array) -> Array:
    """Return the gap between each point's neighbours, summed over the objectives."""
    distances = np.zeros(len(losses))
    for column in np.clip(losses, -_LARGEST, _LARGEST).T:
        values, place = np.unique(column, return_inverse=True)
        if len(values) > 1:
            gaps = (values[2:] - values[:-2]) / (values[-1] - values[0])
            distances += np.concatenate([[np.inf], gaps, [np.inf]])[place]
    return distances

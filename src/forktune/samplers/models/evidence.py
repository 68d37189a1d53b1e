"""What a model learns from, and how trials that stopped at different steps compare."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from forktune.numerics.arrays import Array, evenly
from forktune.numerics.pareto import least_crowded_first, non_dominated
from forktune.samplers.models.encoding import Encoding, Indicators

# How far a trial got, where that is not a step.
COMPLETE, FAILED = math.inf, -1.0
# With several objectives, trials past this many of the best are not worth sorting into fronts.
_MOST_SORTED = 200
_MOST_LANDMARKS = 500


@dataclass(frozen=True)
class Evidence:
    """The trials that have stopped, oldest first, and the rows of those that are under way."""

    encoding: Encoding
    trials: Array
    rows: Array
    # A column for each objective, in which less is better. A failure or NaN is infinite.
    losses: Array
    reached: Array
    pending: Array
    # A column for each constraint, with NaN where a trial did not set it.
    constraints: Array
    # By how much each breaks them. Infinite for one from before they were measured.
    violations: Array

    def __len__(self) -> int:
        return len(self.trials)

    def take(self, indexes: Array) -> Self:
        return replace(
            self,
            trials=self.trials[indexes],
            rows=self.rows[indexes],
            losses=self.losses[indexes],
            reached=self.reached[indexes],
            constraints=self.constraints[indexes],
            violations=self.violations[indexes],
        )

    @cached_property
    def best_first(self) -> Array:
        """The indexes of the furthest on first, then by value or by Pareto front.

        Infeasible trials follow, the least infeasible first, and failures come last.
        """
        behind = np.where(self.reached == FAILED, np.inf, self.violations)
        order = np.lexsort((*self.losses.T[::-1], -self.reached, behind))
        if self.losses.shape[1] == 1:
            return order
        order, last = order[behind[order] == 0], order[behind[order] > 0]
        placed: list[int] = []
        while len(order) and len(placed) < _MOST_SORTED:
            level = order[self.reached[order] == self.reached[order[0]]]
            front = level[non_dominated(self.losses[level])]
            placed.extend(front[least_crowded_first(self.losses[front])])
            order = order[~np.isin(order, front)]
        return np.concatenate([np.array(placed, int), order, last])

    def at_most(self, count: int) -> Self:
        """Return at most `count` trials: half the best, and half spread over the others."""
        if len(self) <= count:
            return self
        best, others = np.split(self.best_first, [count // 2])
        return self.take(np.sort(np.concatenate([best, evenly(np.sort(others), count // 2)])))

    def points(self, rows: Array) -> Array:
        """Return coordinates in which a whole range, or a change of choice, is a distance of 1."""
        numbers, choices = rows[:, self.encoding.numeric], self.indicators.of(rows)
        return np.hstack([np.where(np.isnan(numbers), 0.5, numbers), choices / math.sqrt(2)])

    def penalties(self, rows: Array) -> Array:
        """Return 2 for a row that was tried, 1 if its nearest trial failed, and otherwise 0."""
        is_tried = np.array([mark in self._tried for mark in _fingerprints(rows)])
        if not (self.reached == FAILED).any():
            return np.asarray(2 * is_tried)
        landmarks, has_failed = self._landmarks
        closeness = 2 * self.points(rows) @ landmarks.T - (landmarks**2).sum(axis=1)
        return np.where(is_tried, 2, has_failed[closeness.argmax(axis=1)])

    @cached_property
    def indicators(self) -> Indicators:
        return self.encoding.indicators(self.rows)

    @cached_property
    def _landmarks(self) -> tuple[Array, Array]:
        indexes = evenly(np.arange(len(self)), _MOST_LANDMARKS)
        return self.points(self.rows[indexes]), self.reached[indexes] == FAILED

    @cached_property
    def _tried(self) -> set[int]:
        return set(_fingerprints(np.vstack([self.rows, self.pending])))


def _fingerprints(rows: Array) -> list[int]:
    digits = np.round(np.where(np.isnan(rows), -1, rows) * 2**30).astype(np.int64)
    return list((digits @ _multipliers(rows.shape[1])).tolist())


@cache
def _multipliers(columns: int) -> Array:
    return np.random.default_rng(0).integers(2**62, size=columns)

"""Choosing the next trial: the size and the values that say most about the target for their price.

The model draws several sets of values that may be the target's best. A trial is worth as much as it
narrows the differences in loss between them. One trial at a new size shows only that size's level,
so each size is judged by the best few trials that it could train next.
"""

from typing import NamedTuple

import numpy as np

from forktune.numerics.arrays import Array
from forktune.sizes.bowl import Points
from forktune.sizes.fit import Fit

_RIVALS, _CANDIDATES, _COMBINATIONS = 48, 64, 32
_MOST_AHEAD = 10
_OTHER_CHOICE = 0.15


class Offer(NamedTuple):
    """The best next trials at one size, and the share of the doubt gone after each."""

    size: int
    rows: Array
    # Their indexes among the candidates.
    picked: list[int]
    gains: Array


def likely_best(fit: Fit, draws: Array, size: int, rng: np.random.Generator) -> Array:
    """Return, for each draw of the weights, the row that is best at `size`."""
    bowl, axes = fit.bowl, fit.sweep.axes
    rows = axes.from_units(rng.random((_COMBINATIONS if axes.choices else 1, len(axes.all))))
    if axes.choices:
        leaders = fit.sweep.rows[np.argsort(fit.excess, kind="stable")[: len(rows) // 4]]
        rows[: len(leaders)] = np.where(np.isnan(leaders), rows[: len(leaders)], leaders)
    for_level = bowl.points(axes.with_places(rows, axes.places(rows)), size).for_level
    rows = rows[(bowl.split(draws).level @ for_level.T).argmin(axis=1)]
    asked = bowl.points(axes.with_places(rows, axes.places(rows)), size)
    return axes.with_places(rows, bowl.bottom(draws, asked))


class Designer:
    """Judges trials by one fit, given those that are still `pending`."""

    def __init__(self, fit: Fit, rng: np.random.Generator, pending: Points | None = None) -> None:
        self._fit, self._rng, self._pending = fit, rng, pending
        bowl, axes, target = fit.bowl, fit.sweep.axes, len(fit.sweep.log_sizes) - 1
        rivals = likely_best(fit, fit.draws(rng, _RIVALS), target, rng)
        rivals = axes.with_places(rivals, np.clip(axes.places(rivals), *axes.ends))
        slopes = bowl.slopes(fit.weights, bowl.points(rivals, target))
        doubts = fit.spread(slopes - slopes.mean(axis=0))
        self._doubts = doubts / (np.sqrt((doubts**2).sum()) or 1)
        self._near_draws = (fit.draws(rng, _CANDIDATES) + fit.weights) / 2

    def offer(self, size: int, rows: Array | None = None) -> Offer:
        """Return the best few of `rows`, by default of any that lie around the bottom."""
        fit, rows = self._fit, self._candidates(size) if rows is None else rows
        points = fit.bowl.points(rows, size)
        if self._pending:
            points = Points(*map(np.concatenate, zip(points, self._pending, strict=True)))
        covariance, spread, risk = fit.foresee(points)
        links, safety = self._doubts.T @ spread, (1 - risk) ** 2
        is_free = np.arange(len(covariance)) < len(rows)

        def train(index: int) -> None:
            along = covariance[index] / max(covariance[index, index], 1e-9)
            links[:] -= np.outer(links[:, index], along)
            covariance[:] -= np.outer(covariance[index], along)
            is_free[index] = False

        for index in range(len(rows), len(covariance)):
            train(index)
        picked, gains = [], []
        for _ in range(min(2 * len(fit.sweep.axes.all) + 2, _MOST_AHEAD, len(rows))):
            worth = (links**2).sum(axis=0) / np.maximum(covariance.diagonal(), 1e-9) * safety
            picked.append(int(np.where(is_free, worth, -1).argmax()))
            gains.append(worth[picked[-1]])
            train(picked[-1])
        return Offer(size, rows[picked], picked, np.cumsum(gains))

    def _candidates(self, size: int) -> Array:
        """Return rows on the slopes, which show where the bottom is better than it does itself."""
        fit, rng = self._fit, self._rng
        bowl, axes = fit.bowl, fit.sweep.axes
        rows = likely_best(fit, self._near_draws, size, rng)
        is_other = (rng.random(rows.shape) < _OTHER_CHOICE) | np.isnan(rows)
        rows = np.where(is_other, axes.from_units(rng.random(rows.shape)), rows)
        points = bowl.points(axes.with_places(rows, axes.places(rows)), size)
        ways = rng.standard_normal(points.places.shape) * (rng.random(points.places.shape) < 0.7)
        ways /= np.maximum(np.linalg.norm(ways, axis=1, keepdims=True), 1e-9)
        gaps = ways * fit.reach(points) * rng.uniform(0.3, 1.8, (len(rows), 1))
        # From the nearest end, if the bottom lies beyond the range.
        bottoms = np.clip(bowl.bottom(self._near_draws, points), *axes.ends)
        rows = axes.with_places(rows, axes.snapped(np.clip(bottoms + gaps, *axes.ends)))
        return self._untried(rows, size) if axes.are_few else rows

    def _untried(self, rows: Array, size: int) -> Array:
        """Every trial has the same seed, so a repeat shows nothing. It is the last resort."""
        sweep = self._fit.sweep
        spare = sweep.axes.from_units(self._rng.random(rows.shape))
        spare = sweep.axes.with_places(spare, sweep.axes.snapped(sweep.axes.places(spare)))
        distinct = {row.tobytes(): row for row in (*rows, *spare)}
        for row in sweep.rows[sweep.sizes == size]:
            distinct.pop(row.tobytes(), None)
        return np.array(list(distinct.values())[:_CANDIDATES]) if distinct else rows[:1]

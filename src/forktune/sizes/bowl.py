"""The loss at every size as one bowl, whose bottom moves as a power of the size.

The bowl is tilted, steeper on one side, and flatter or steeper as the size grows. Each size has its
own level, and its own small offset from the law. Each option of a choice moves the bottom and the
level. The bowl's weights are in units of their prior spread, so that the prior is standard normal.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from forktune.numerics.arrays import Array
from forktune.sizes.axes import Axes

# Published exponents of the rate and the batch lie between -0.8 and 0.7, and differ by recipe.
_EXPONENT = 0.4
# How far one size's best value lies off any law, in its logarithm.
_OFFSET = 0.15
# The prior's mean of an exponent, with the sign of its number's `leaning`.
_LEAN = 0.15
_OPTION_SHIFT = 0.7
# Each has a spread for all sizes, one for its trend with size, and one for each size's own offset.
_STEEPNESS = (1.0, 0.1, 0.1)
_AXIS_STEEPNESS = (1.1, 0.15, 0.15)
_SKEW = (0.4, 0.2, 0.2)
_FLATTENING, _SKEW_REACH = -0.08, 1.5
_TILT, _MOST_TILTED = 0.25, 12
# These are in units of a typical trial's excess loss.
_LEVEL, _OPTION_LEVEL = 30.0, (1.5, 0.15, 0.05)


class Points(NamedTuple):
    """Rows at their sizes, as the linear parts of the bowl read them."""

    places: Array
    asked: Array
    options: Array
    sizes: Array
    for_bottom: Array
    for_steepness: Array
    for_axis_steepness: Array
    for_level: Array
    for_skew: Array


class Weights(NamedTuple):
    bottom: Array
    steepness: Array
    axis_steepness: Array
    level: Array
    skew: Array
    tilt: Array


@dataclass
class Bowl:
    axes: Axes
    # The logarithm of each key of each size, less that of a size in the middle of the trials.
    log_sizes: Array
    # The excess loss that is expected a quarter of every range away from the bottom.
    depth: float = 1.0

    def __post_init__(self) -> None:
        low, high = self.axes.ends
        self.middle, self.widths = (low + high) / 2, high - low
        count = len(low)
        self._leanings = _LEAN * np.array([axis.leaning for axis in self.axes.numbers.values()])
        self._pairs = np.triu_indices(count if count <= _MOST_TILTED else 0, 1)
        self._tilt = _TILT / np.sqrt(max(count - 1, 1))
        probe = self.points(np.zeros((1, len(self.axes.all))), 0)
        self._shapes = [
            (probe.for_bottom.shape[1], count),
            (probe.for_steepness.shape[1],),
            (probe.for_axis_steepness.shape[1], count),
            (probe.for_level.shape[1],),
            (probe.for_skew.shape[1], count),
            (len(self._pairs[0]),),
        ]
        self._ends = [0, *accumulate(int(np.prod(shape)) for shape in self._shapes)]
        self.weight_count = self._ends[-1]
        # A wide range says less about where the bottom is, but nothing about how it moves.
        self._bottom_spread = np.ones(self._shapes[0])
        self._bottom_spread[0] = self.widths / 3
        indexes = self.split(np.arange(self.weight_count))
        shapes = (indexes.axis_steepness[1:].ravel(), indexes.skew[1:].ravel())
        # The indexes of the weights by which sizes differ in shape; of the exponents, by key and
        # number; and of the offsets from the law, by size and number.
        self.shape_by_size, keys = np.concatenate(shapes), self.log_sizes.shape[1]
        self.trends = indexes.bottom[1 : 1 + keys]
        self.offsets = indexes.bottom[1 + keys :][: len(self.log_sizes)]

    def weights_with_no_trend(self) -> Array:
        weights = np.zeros(self.weight_count)
        weights[self.trends] = -self._leanings / _EXPONENT
        return weights

    def weights_with_bottom(self, places: Array) -> Array:
        weights = np.zeros(self.weight_count)
        self.split(weights).bottom[0] = (places - self.middle) / self._bottom_spread[0]
        return weights

    def points(self, rows: Array, sizes: Array | int) -> Points:
        sizes = np.broadcast_to(sizes, len(rows))
        places, options = self.axes.places(rows), self.axes.indicators(rows)
        one, logs = np.ones((len(rows), 1)), self.log_sizes[sizes]
        own = np.eye(len(self.log_sizes))[sizes]

        def by_size(spreads: tuple[float, float, float]) -> Array:
            return np.hstack([spreads[0] * one, spreads[1] * logs, spreads[2] * own])

        return Points(
            np.nan_to_num(places),
            ~np.isnan(places),
            options,
            sizes,
            np.hstack([by_size((1, _EXPONENT, _OFFSET)), _OPTION_SHIFT * options]),
            by_size(_STEEPNESS),
            by_size(_AXIS_STEEPNESS),
            np.hstack([_LEVEL * own, _products(options, by_size(_OPTION_LEVEL))]),
            by_size(_SKEW),
        )

    def split(self, weights: Array) -> Weights:
        """Return views of the parts. With a row of weights for each point, each part has one."""
        spans = zip(self._ends, self._ends[1:], self._shapes, strict=False)
        rows = weights.shape[:-1]
        return Weights(*(weights[..., a:b].reshape(*rows, *shape) for a, b, shape in spans))

    def bottom(self, weights: Array, points: Points) -> Array:
        moved = points.for_bottom[:, None] @ (self.split(weights).bottom * self._bottom_spread)
        leaning = self.log_sizes[points.sizes].sum(axis=1, keepdims=True) * self._leanings
        return np.asarray(self.middle + moved[:, 0] + leaning)

    def exponents(self, weights: Array) -> Array:
        """Return how far each number's bottom moves with the logarithm of each key, by key."""
        return np.asarray(_EXPONENT * weights[..., self.trends] + self._leanings)

    def level(self, weights: Array, points: Points) -> Array:
        return np.asarray((points.for_level * self.split(weights).level).sum(axis=1))

    def gaps(self, weights: Array, points: Points) -> Array:
        return np.asarray((points.places - self.bottom(weights, points)) * points.asked)

    def steepness(self, weights: Array, points: Points) -> Array:
        parts = self.split(weights)
        shared = (points.for_steepness * parts.steepness).sum(axis=1)
        shared += _FLATTENING * self.log_sizes[points.sizes].sum(axis=1)
        own = (points.for_axis_steepness[:, None] @ parts.axis_steepness)[:, 0]
        usual = np.sqrt(2 * self.depth / max(len(self.widths), 1)) * 4 / self.widths
        return np.asarray(usual * np.exp(np.clip(shared[:, None] + own, -30, 30)))

    def loss(self, weights: Array, points: Points) -> Array:
        return self.level(weights, points) + self.rise(weights, points, self.gaps(weights, points))

    def rise(self, weights: Array, points: Points, gaps: Array) -> Array:
        """Return the loss above the bottom, at `gaps` from it."""
        parts = self.split(weights)
        side = np.tanh(gaps / _SKEW_REACH)
        lean = np.exp((points.for_skew @ parts.skew) * side)
        scaled = self.steepness(weights, points) * gaps * lean
        return np.asarray(((scaled @ self._mixing(parts)) ** 2).sum(axis=-1) / 2)

    def slopes(self, weights: Array, points: Points) -> Array:
        """Return the derivative of each point's loss by each weight."""
        parts, gaps = self.split(weights), self.gaps(weights, points)
        side, mixing = np.tanh(gaps / _SKEW_REACH), self._mixing(parts)
        skew = points.for_skew @ parts.skew
        stretch = self.steepness(weights, points) * np.exp(skew * side)
        scaled = stretch * gaps
        mixed = scaled @ mixing
        pull = mixed @ mixing
        by_gap = pull * stretch * (1 + gaps * skew * (1 - side**2) / _SKEW_REACH)
        by_steepness, (first, second) = pull * scaled, self._pairs
        by_tilt = mixed[:, first] * scaled[:, second] + mixed[:, second] * scaled[:, first]
        columns = [
            _products(points.for_bottom, -by_gap * points.asked) * self._bottom_spread.ravel(),
            points.for_steepness * by_steepness.sum(axis=1, keepdims=True),
            _products(points.for_axis_steepness, by_steepness),
            points.for_level,
            _products(points.for_skew, by_steepness * side),
            by_tilt * self._tilt,
        ]
        return np.hstack(columns)

    def _mixing(self, parts: Weights) -> Array:
        upper = np.zeros((len(self.widths),) * 2)
        upper[self._pairs] = self._tilt * parts.tilt
        return np.asarray(np.eye(len(upper)) + upper + upper.T)


def _products(first: Array, second: Array) -> Array:
    """Return, row by row, each column of `first` times each of `second`."""
    products = first[:, :, None] * second[:, None, :]
    return np.asarray(products.reshape(len(first), first.shape[1] * second.shape[1]))

"""Fitting the bowl to a sweep.

A bowl is only roughly right, and most so near its bottom. So the loss is compared on a scale that
is linear near the bottom and logarithmic far above it, and what the bowl misses is a Gaussian
process that moves with the bottom. Trials that lie far off even so count for little. The posterior
is Laplace's approximation, at weights found by Levenberg and Marquardt's method.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri, dtrtrs
from scipy.spatial.distance import cdist

from forktune.numerics.arrays import Array
from forktune.sizes.bowl import Bowl, Points
from forktune.sizes.sweep import Sweep

# In units of a typical trial's excess loss: where the scale turns logarithmic, and where a trial
# counts as having blown up.
_KNEE, _BLOWN = 0.5, 20.0
# The misfit's reach, as a share of each range; how much of it all sizes have in common; and how
# fast a size's own part grows with height, as a wall may stay put while the bottom moves.
_REACH, _SHARED, _OWN_GROWTH = 0.22, 0.4, 0.25
# Spreads on the warped scale: the least of any trial, and that of a guess for a pruned one.
_LEAST, _ROUGH = 0.02, 0.5
# How fast a trial's say falls with its height. It is not fitted: a bowl can match the high walls
# well, and yet they mislead about the bottom.
_FAR = 0.14
_TAIL = 4.0
# The usual variance of the weights by which sizes differ in shape, and for how many that counts.
_SHAPE_USUAL, _SHAPE_PRIOR = 0.6, 2.0
_ROUNDS, _STEPS, _RETUNING = 3, 5, 2.0


class Noise(NamedTuple):
    """Spreads on the warped scale, which are fitted too."""

    misfit: float
    # These are a trial's own: one is the same at any height, and one in proportion to it.
    luck: float
    roughness: float

    def own(self, warped: Array) -> Array:
        """Return the variance that a trial shares with no other."""
        parts = (
            self.luck / np.cosh(warped),
            self.roughness * np.tanh(warped),
            _LEAST + _FAR * warped**2,
        )
        return np.asarray(np.square(parts).sum(axis=0))


_USUAL, _USUAL_WITHIN = Noise(0.15, 0.1, 0.12), Noise(0.7, 0.9, 0.7)


class _Located(NamedTuple):
    """Points as the misfit reads them: relative to their bottoms, and with their heights."""

    coordinates: Array
    heights: Array
    sizes: Array


class Fit:
    """The posterior. Losses are in `unit`s above the least of their size."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        excess = sweep.losses - sweep.least[sweep.sizes]
        above = excess[excess > 0]
        self.unit = float(np.quantile(above, 0.4)) if len(above) else 1.0
        self._is_blown = ~(excess < _BLOWN * self.unit)
        self.excess = np.where(self._is_blown, _BLOWN, excess / self.unit)
        self.bowl = Bowl(sweep.axes, sweep.log_sizes - sweep.log_sizes[sweep.sizes].mean(axis=0))
        self._points = self.bowl.points(sweep.rows, sweep.sizes)
        self._reach = _REACH * self.bowl.widths * np.sqrt(max(len(self.bowl.widths), 2) / 2)
        self.noise, self._floors = _USUAL, np.zeros(len(sweep.log_sizes))
        self._doubts = np.where(self._is_blown, 4.0, 0.0)
        self._priors = np.ones(self.bowl.weight_count)
        self.weights = self._first_guess()
        self._linearise(retune=False)
        for done in range(1, _ROUNDS + 1):
            self._descend()
            self._reconsider()
            self._linearise(retune=done < _ROUNDS)

    def spread(self, slopes: Array) -> Array:
        """Return a column for each row of `slopes`. Their products are posterior covariances."""
        return np.asarray(self._posterior_root @ slopes.T)

    def draws(self, rng: np.random.Generator, count: int) -> Array:
        normal = rng.standard_normal((count, len(self.weights)))
        return np.asarray(self.weights + normal @ self._posterior_root)

    def reach(self, points: Points) -> Array:
        """Return how far from the bottom each number has cost half a `unit`, within its range."""
        reach = 1 / self.bowl.steepness(self.weights, points)
        return np.asarray(np.minimum(reach, self.bowl.widths / 2))

    def foresee(self, points: Points) -> tuple[Array, Array, Array]:
        """Return the covariance of new trials' results, its part as in `spread`, and their risk."""
        located, misfit = self._locate(points), self.noise.misfit**2
        seen = self._whitener @ (misfit * _likeness(self._here, located))
        spread = self.spread(self._warped_slopes(points, located.heights) - seen.T @ self._slopes)
        covariance = misfit * _likeness(located, located) - seen.T @ seen + spread.T @ spread
        covariance += np.diag(self.noise.own(located.heights))
        distances = cdist(located.coordinates, self._here.coordinates)
        return covariance, spread, self._risk(distances, points.sizes)

    def shape(self, point: Points, gaps: Array) -> tuple[Array, Array]:
        """Return the loss at `gaps` from one point's bottom, with the misfit, and the risk."""
        distances = cdist(self._coordinates(point, gaps), self._here.coordinates)
        pulls = self._whitener.T @ (self._whitener @ self._residuals(self.weights))
        misfit = _SHARED * self.noise.misfit**2 * _matern(distances) @ pulls
        rise = self.bowl.rise(self.weights, point, gaps)
        loss = _KNEE * np.sinh(np.arcsinh(rise / _KNEE) + misfit)
        return loss, self._risk(distances, point.sizes)

    def _risk(self, distances: Array, sizes: Array) -> Array:
        """Return the chance of blowing up, from the trials that lay likewise to their bottoms."""
        nearness = np.where(sizes[:, None] == self.sweep.sizes, 1, 0.3) * np.exp(-4 * distances**2)
        return np.asarray(nearness @ self._is_blown / (nearness.sum(axis=1) + 0.1))

    def _warp(self, losses: Array, sizes: Array) -> Array:
        return np.asarray(np.arcsinh((losses - self._floors[sizes]) / _KNEE))

    def _warped_slopes(self, points: Points, heights: Array) -> Array:
        slopes = self.bowl.slopes(self.weights, points)
        return np.asarray(slopes / (_KNEE * np.cosh(heights))[:, None])

    def _heights(self, weights: Array, points: Points) -> Array:
        return np.clip(self._warp(self.bowl.loss(weights, points), points.sizes), -100, 100)

    def _coordinates(self, points: Points, gaps: Array) -> Array:
        options = np.broadcast_to(points.options, (len(gaps), points.options.shape[1]))
        return np.hstack([gaps / self._reach, options])

    def _locate(self, points: Points) -> _Located:
        coordinates = self._coordinates(points, self.bowl.gaps(self.weights, points))
        return _Located(coordinates, self._heights(self.weights, points), points.sizes)

    def _first_guess(self) -> Array:
        """Put the bottom among the best trials, and make the bowl as deep as the losses are."""
        bowl, points = self.bowl, self._points
        shares = np.exp(-3 * self.excess)[:, None] * points.asked
        moved = (shares * (points.places - bowl.middle)).sum(axis=0) / (shares.sum(axis=0) + 1e-3)
        weights = bowl.weights_with_bottom(bowl.middle + moved)
        rise = bowl.loss(weights, points)[~self._is_blown]
        if len(rise) and (usual := np.median(rise)) > 0:
            bowl.depth = float(np.clip(1 / usual, 0.1, 100))
        return weights

    def _residuals(self, weights: Array) -> Array:
        residuals = self._warp(self.excess, self.sweep.sizes) - self._heights(weights, self._points)
        # Of a trial that blew up, it is only known that it was at least so bad.
        return np.where(self._is_blown, np.maximum(residuals, 0), residuals)

    def _linearise(self, *, retune: bool) -> None:
        """Work out the covariances at the present weights, and with `retune` first the noise."""
        self._here = self._locate(self._points)
        likeness = _likeness(self._here, self._here)
        slopes = self._warped_slopes(self._points, self._here.heights)
        warped = self._warp(self.excess, self.sweep.sizes)
        extra = self._doubts + _ROUGH**2 * self.sweep.is_rough

        def covariance(noise: Noise) -> Array:
            return np.asarray(noise.misfit**2 * likeness + np.diag(noise.own(warped) + extra))

        if retune:
            from_weights = (slopes * self._priors) @ slopes.T
            seen = self._residuals(self.weights) + slopes @ self.weights
            self.noise = _likelier(self.noise, lambda noise: covariance(noise) + from_weights, seen)
        self._whitener = _inverse_root(covariance(self.noise))
        self._slopes = self._whitener @ slopes
        precision = self._slopes.T @ self._slopes + np.diag(1 / self._priors)
        self._posterior_root = _inverse_root(precision)

    def _descend(self) -> None:
        def misfit(weights: Array) -> tuple[float, Array]:
            white = self._whitener @ self._residuals(weights)
            return float(white @ white + weights**2 @ (1 / self._priors)), white

        (least, white), slopes, damping = misfit(self.weights), self._slopes, 1.0
        for step in range(_STEPS):
            if step:
                heights = self._heights(self.weights, self._points)
                slopes = self._whitener @ self._warped_slopes(self._points, heights)
            curvature, downhill = slopes.T @ slopes, slopes.T @ white - self.weights / self._priors
            for _ in range(6):
                damped = curvature + np.diag(1 / self._priors + damping)
                moved = self.weights + np.linalg.solve(damped, downhill)
                found, found_white = misfit(moved)
                if found < least:
                    break
                damping = 5 * damping + 1
            else:
                return
            gain, least, white, self.weights = least - found, found, found_white, moved
            damping /= 5
            if gain < 0.05:
                return

    def _reconsider(self) -> None:
        """Update what the last descent took as given."""
        # Trials that lie far off are doubted, much as Student's t would.
        inverse = self._whitener.T @ self._whitener
        left_out = inverse @ self._residuals(self.weights) / inverse.diagonal()
        expected = np.maximum(1 / inverse.diagonal() - self._doubts, 1e-6)
        self._doubts = 2 * np.maximum(left_out**2 / _TAIL - expected, 0) + self._is_blown
        floors = np.zeros(len(self._floors))
        np.minimum.at(floors, self.sweep.sizes, self.bowl.level(self.weights, self._points))
        self._floors = np.maximum(floors, -3)
        # MacKay's update of how much the sizes differ in shape.
        group = self.bowl.shape_by_size
        determined = 1 - (self._posterior_root[:, group] ** 2).sum(axis=0) / self._priors[group]
        seen = (self.weights[group] ** 2).sum() + _SHAPE_PRIOR * _SHAPE_USUAL
        self._priors[group] = seen / (determined.sum() + _SHAPE_PRIOR)


def _likelier(noise: Noise, covariance: Callable[[Noise], Array], seen: Array) -> Noise:
    """Return the noise with each spread moved one step, if that makes `seen` likelier."""

    def surprise(noise: Noise) -> float:
        root = np.linalg.cholesky(covariance(noise))
        white = dtrtrs(root, seen, lower=True)[0]
        oddness = (np.log(np.divide(noise, _USUAL)) / _USUAL_WITHIN) ** 2
        return float(white @ white / 2 + np.log(root.diagonal()).sum() + oddness.sum() / 2)

    least = surprise(noise)
    for name in reversed(Noise._fields):
        for factor in (_RETUNING, 1 / _RETUNING):
            other = noise._replace(**{name: getattr(noise, name) * factor})
            if (found := surprise(other)) < least:
                least, noise = found, other
                break
    return noise


def _likeness(first: _Located, second: _Located) -> Array:
    """Return the misfit's covariance, less its scale."""
    own = (1 + _OWN_GROWTH * np.minimum(each.heights, 5) ** 2 for each in (first, second))
    apart = (1 - _SHARED) * np.outer(*own) * (first.sizes[:, None] == second.sizes)
    return np.asarray(_matern(cdist(first.coordinates, second.coordinates)) * (_SHARED + apart))


def _matern(distances: Array) -> Array:
    return np.asarray((1 + np.sqrt(3) * distances) * np.exp(-np.sqrt(3) * distances))


def _inverse_root(matrix: Array) -> Array:
    """Return the inverse of Cholesky's factor."""
    return np.asarray(dtrtri(np.linalg.cholesky(matrix), lower=True)[0])

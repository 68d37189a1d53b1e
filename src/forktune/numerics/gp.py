"""Gaussian-process regression on the unit cube, optionally drifting in time.

The kernel is s·shape(Σ (x - x')² / l²)·(1 - ε)^(|t - t'|/2), plus noise. Rasmussen and Williams,
"Gaussian Processes for Machine Learning", 2006; the factor in time is from Bogunovic et al.,
"Time-Varying Gaussian Process Bandit Optimization", 2016.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize

from forktune.numerics.arrays import Array, default_float_errors

# From squared distances to the correlation, and to minus twice its derivative.
Shape: TypeAlias = Callable[[Array], tuple[Array, Array]]

_BOUND_IN_DEVIATIONS = 4
_MOST_ITERATIONS = 30


def squared_exponential(squares: Array) -> tuple[Array, Array]:
    correlation = np.exp(-squares / 2)
    return correlation, correlation


def matern_five_halves(squares: Array) -> tuple[Array, Array]:
    distances = np.sqrt(5 * squares)
    falloff = np.exp(-distances)
    linear = (1 + distances) * falloff
    return linear + 5 / 3 * squares * falloff, 5 / 3 * linear


@dataclass(frozen=True)
class Prior:
    """Medians of the log-normal priors, which keep a fit to a handful of points sensible."""

    shape: Shape = squared_exponential
    # For one dimension. It grows with the root of their number, as distances do.
    length: float = 0.4
    signal: float = 1.0
    noise: float = 0.1
    decay: float = 0.1
    noise_deviation: float = 2.0

    def logs(self, dimensions: int) -> tuple[Array, Array]:
        """Return the centres and the deviations, in the order of `Kernel.from_logs`."""
        lengths = [self.length * math.sqrt(dimensions)] * dimensions
        centres = np.log([*lengths, self.signal, self.noise, self.decay])
        return centres, np.array([*[1.0] * dimensions, 1.0, self.noise_deviation, 1.0])


_USUAL = Prior()


@dataclass(frozen=True)
class Kernel:
    lengths: Array
    signal: float
    noise: float
    # The correlation between times d apart is exp(-decay·d), so ε = 1 - exp(-2·decay).
    decay: float
    shape: Shape = squared_exponential

    @classmethod
    def from_logs(cls, logs: Array | list[float], shape: Shape = squared_exponential) -> Self:
        signal, noise, decay = np.exp(logs[-3:]).tolist()
        return cls(np.exp(logs[:-3]), signal, noise, decay, shape)

    def logs(self) -> list[float]:
        return [math.log(each) for each in (*self.lengths, self.signal, self.noise, self.decay)]

    @default_float_errors()
    def between(self, x: Array, t: Array, other_x: Array, other_t: Array) -> tuple[Array, Array]:
        """Return the covariances, and their slopes as `Shape` gives them."""
        one, other = x / self.lengths, other_x / self.lengths
        squares = (one**2).sum(axis=1)[:, None] + (other**2).sum(axis=1) - 2 * one @ other.T
        correlation, slope = self.shape(np.maximum(squares, 0))
        scale: Array | float = self.signal
        if t.any() or other_t.any():
            scale = self.signal * np.exp(-self.decay * np.abs(t[:, None] - other_t))
        return scale * correlation, scale * slope


class GaussianProcess:
    """A posterior, for `y` of about zero mean and unit variance. Without `times` nothing drifts."""

    def __init__(self, x: ArrayLike, y: ArrayLike, times: ArrayLike | None, kernel: Kernel) -> None:
        self.kernel = kernel
        self._x, self._t = _inputs(x, times)
        self._y = np.asarray(y, dtype=float)
        self._covariance, self._slope = kernel.between(self._x, self._t, self._x, self._t)
        self._factor = cholesky(self._covariance + kernel.noise * np.eye(len(self._y)), lower=True)
        self._weights = cho_solve((self._factor, True), self._y)

    @classmethod
    @default_float_errors()
    def fit(
        cls, x: ArrayLike, y: ArrayLike, times: ArrayLike | None = None, prior: Prior = _USUAL
    ) -> Self:
        """Return the posterior whose kernel is most probable, given the data and the priors."""
        inputs, t = _inputs(x, times)
        centre, deviations = prior.logs(inputs.shape[1])

        def cost(logs: Array) -> tuple[float, Array]:
            value, gradient = cls(
                inputs, y, t, Kernel.from_logs(logs, prior.shape)
            ).negative_log_likelihood()
            scores = (logs - centre) / deviations
            return value + float(scores @ scores) / 2, gradient + scores / deviations

        reach = _BOUND_IN_DEVIATIONS * deviations
        bounds = list(zip(centre - reach, centre + reach, strict=True))
        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-5}
        found = minimize(cost, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return cls(inputs, y, t, Kernel.from_logs(found.x, prior.shape))

    @default_float_errors()
    def predict(self, x: ArrayLike, times: ArrayLike | None = None) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of the function, without the noise."""
        cross, _ = self.kernel.between(self._x, self._t, *_inputs(x, times))
        explained = (solve_triangular(self._factor, cross, lower=True) ** 2).sum(axis=0)
        return cross.T @ self._weights, np.sqrt(np.maximum(self.kernel.signal - explained, 0))

    def with_pending(self, x: ArrayLike, times: ArrayLike | None = None) -> Self:
        """Return the posterior as if these points gave its mean: it is then surer there."""
        inputs, t = _inputs(x, times)
        y = np.concatenate([self._y, self.predict(inputs, t)[0]])
        return type(self)(
            np.vstack([self._x, inputs]), y, np.concatenate([self._t, t]), self.kernel
        )

    def negative_log_likelihood(self) -> tuple[float, Array]:
        """Return it without its constant term, and its gradient in the kernel's logs."""
        kernel, x, t = self.kernel, self._x, self._t
        value = self._y @ self._weights / 2 + np.log(np.diag(self._factor)).sum()
        inverse = cho_solve((self._factor, True), np.eye(len(t)))
        sensitivity = (inverse - np.outer(self._weights, self._weights)) / 2
        weighted, sloped = sensitivity * self._covariance, sensitivity * self._slope
        scaled = x / kernel.lengths
        by_length = 2 * (sloped.sum(axis=1) @ scaled**2 - (scaled * (sloped @ scaled)).sum(axis=0))
        by_decay = -kernel.decay * (weighted * np.abs(t[:, None] - t)).sum()
        rest = [weighted.sum(), kernel.noise * np.trace(sensitivity), by_decay]
        return float(value), np.concatenate([by_length, rest])


def _inputs(x: ArrayLike, times: ArrayLike | None) -> tuple[Array, Array]:
    inputs = np.atleast_2d(np.asarray(x, dtype=float))
    return inputs, np.broadcast_to(
        np.asarray(0 if times is None else times, dtype=float), len(inputs)
    )

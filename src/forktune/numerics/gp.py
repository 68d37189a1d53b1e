"""Gaussian-process regression on the unit cube, optionally drifting in time.

The kernel is s·exp(-Σ (x - x')² / 2l²)·(1 - ε)^(|t - t'|/2), plus noise. Rasmussen and Williams,
"Gaussian Processes for Machine Learning", 2006; the factor in time is from Bogunovic et al.,
"Time-Varying Gaussian Process Bandit Optimization", 2016.
"""

import math
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize

Array: TypeAlias = NDArray[Any]

# Medians of the log-normal priors, which keep a fit to a handful of points sensible.
_LENGTH, _SIGNAL, _NOISE, _DECAY = 0.4, 1.0, 0.1, 0.1
_PRIOR_DEVIATION = 1.0
_NOISE_PRIOR_DEVIATION = 2.0
_BOUND_IN_DEVIATIONS = 4
_MOST_ITERATIONS = 30


@dataclass(frozen=True)
class Kernel:
    lengths: Array
    signal: float
    noise: float
    # The correlation between times d apart is exp(-decay·d), so ε = 1 - exp(-2·decay).
    decay: float

    @classmethod
    def from_logs(cls, logs: Array) -> Self:
        signal, noise, decay = np.exp(logs[-3:]).tolist()
        return cls(np.exp(logs[:-3]), signal, noise, decay)

    def between(self, x: Array, t: Array, other_x: Array, other_t: Array) -> Array:
        one, other = x / self.lengths, other_x / self.lengths
        squares = (one**2).sum(axis=1)[:, None] + (other**2).sum(axis=1) - 2 * one @ other.T
        ages = np.abs(t[:, None] - other_t)
        return np.asarray(self.signal * np.exp(-np.maximum(squares, 0) / 2 - self.decay * ages))


class GaussianProcess:
    """A posterior, for `y` of about zero mean and unit variance. Without `times` nothing drifts."""

    def __init__(self, x: ArrayLike, y: ArrayLike, times: ArrayLike | None, kernel: Kernel) -> None:
        self.kernel = kernel
        self._x, self._t = _inputs(x, times)
        self._y = np.asarray(y, dtype=float)
        covariance = kernel.between(self._x, self._t, self._x, self._t)
        self._factor = cholesky(covariance + kernel.noise * np.eye(len(self._y)), lower=True)
        self._weights = cho_solve((self._factor, True), self._y)

    @classmethod
    def fit(cls, x: ArrayLike, y: ArrayLike, times: ArrayLike | None = None) -> Self:
        """With the kernel that is most probable, given the data and the priors."""
        inputs, t = _inputs(x, times)
        dimensions = inputs.shape[1]
        centre = np.log([*[_LENGTH * math.sqrt(dimensions)] * dimensions, _SIGNAL, _NOISE, _DECAY])
        deviations = np.full(len(centre), _PRIOR_DEVIATION)
        deviations[-2] = _NOISE_PRIOR_DEVIATION

        def cost(logs: Array) -> tuple[float, Array]:
            value, gradient = cls(inputs, y, t, Kernel.from_logs(logs)).surprise()
            scores = (logs - centre) / deviations
            return value + float(scores @ scores) / 2, gradient + scores / deviations

        reach = _BOUND_IN_DEVIATIONS * deviations
        bounds = list(zip(centre - reach, centre + reach, strict=True))
        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-5}
        found = minimize(cost, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return cls(inputs, y, t, Kernel.from_logs(found.x))

    def predict(self, x: ArrayLike, times: ArrayLike | None = None) -> tuple[Array, Array]:
        """The mean and the standard deviation of the function, without the noise."""
        cross = self.kernel.between(self._x, self._t, *_inputs(x, times))
        explained = (solve_triangular(self._factor, cross, lower=True) ** 2).sum(axis=0)
        return cross.T @ self._weights, np.sqrt(np.maximum(self.kernel.signal - explained, 0))

    def with_pending(self, x: ArrayLike, times: ArrayLike | None = None) -> Self:
        """As if these points gave what is expected: the same mean, with less doubt near them."""
        inputs, t = _inputs(x, times)
        y = np.concatenate([self._y, self.predict(inputs, t)[0]])
        return type(self)(
            np.vstack([self._x, inputs]), y, np.concatenate([self._t, t]), self.kernel
        )

    def surprise(self) -> tuple[float, Array]:
        """Minus the log likelihood, less a constant, and its gradient in the kernel's logs."""
        kernel, x, t = self.kernel, self._x, self._t
        value = self._y @ self._weights / 2 + np.log(np.diag(self._factor)).sum()
        inverse = cho_solve((self._factor, True), np.eye(len(t)))
        sensitivity = (inverse - np.outer(self._weights, self._weights)) / 2
        weighted = sensitivity * kernel.between(x, t, x, t)
        scaled = x / kernel.lengths
        by_length = 2 * (
            weighted.sum(axis=1) @ scaled**2 - (scaled * (weighted @ scaled)).sum(axis=0)
        )
        by_decay = -kernel.decay * (weighted * np.abs(t[:, None] - t)).sum()
        rest = [weighted.sum(), kernel.noise * np.trace(sensitivity), by_decay]
        return float(value), np.concatenate([by_length, rest])


def _inputs(x: ArrayLike, times: ArrayLike | None) -> tuple[Array, Array]:
    inputs = np.atleast_2d(np.asarray(x, dtype=float))
    return inputs, np.broadcast_to(
        np.asarray(0 if times is None else times, dtype=float), len(inputs)
    )

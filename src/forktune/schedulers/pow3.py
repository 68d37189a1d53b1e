"""Extrapolating a learning curve with the power law y(t) = c - a·t^(-alpha).

Domhan et al., "Speeding up Automatic Hyperparameter Optimization of Deep Neural Networks by
Extrapolation of Learning Curves", 2015.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from forktune.core import checks
from forktune.numerics.atune import MIN_ALPHA, REMAINING_FACTOR

# The chance that noise around a constant passes for a trend.
_SIGNIFICANCE = 0.001
_ALPHA_RANGE = (MIN_ALPHA / 10, 10.0)
_GRID_SIZE = 16
_PARAMETERS = 3


@dataclass(frozen=True)
class Pow3Fit:
    """`c` is the asymptote, and `sigma` the standard deviation of the residuals.

    It is `trusted` if it fits significantly better than a constant, `alpha` is at least
    `MIN_ALPHA`, and what it still promises is at most `REMAINING_FACTOR` times what was gained.
    """

    c: float
    a: float
    alpha: float
    sigma: float
    trusted: bool

    def predict(self, t: float) -> float:
        return self.c - self.a * math.pow(t, -self.alpha)


def fit_pow3(points: Iterable[tuple[float, float]]) -> Pow3Fit | None:
    """Return the least-squares fit to points (t, y), with t ≥ 1.

    None with fewer than three distinct t, or with a y that is not finite.

    >>> fit = fit_pow3([(t, 0.9 - 0.5 / t) for t in range(1, 9)])
    >>> round(fit.c, 4), round(fit.alpha, 4), fit.trusted
    (0.9, 1.0, True)
    """
    import numpy as np

    from forktune.numerics.arrays import default_float_errors

    pairs = sorted((checks.finite("t", t, minimum=1), checks.real("y", y)) for t, y in points)
    if len({t for t, _ in pairs}) < _PARAMETERS or not all(math.isfinite(y) for _, y in pairs):
        return None
    (first_t, first_y), (last_t, last_y) = pairs[0], pairs[-1]
    if all(y == first_y for _, y in pairs):
        return Pow3Fit(first_y, 0.0, 0.0, 0.0, trusted=False)

    # Scaled to about 1, so that neither 1e300 nor a million steps overflows.
    times, values = np.array(pairs).T
    scale = float(np.abs(values).max())
    with default_float_errors():
        c, a, alpha, unexplained, squares = _least_squares(np.log(times / first_t), values / scale)
    freedom = len(pairs) - _PARAMETERS
    # The tail of the F distribution with 2 and `freedom` degrees has this closed form.
    significant = freedom > 0 and unexplained ** (freedom / 2) < _SIGNIFICANCE
    remaining, gained = abs(a) * (last_t / first_t) ** -alpha, abs(last_y / scale - first_y / scale)
    trusted = significant and alpha >= MIN_ALPHA and remaining <= REMAINING_FACTOR * gained
    sigma = math.sqrt(squares / max(freedom, 1)) * scale
    with np.errstate(all="ignore"):
        amplitude = float(a * scale * np.float64(first_t) ** alpha)
    return Pow3Fit(c * scale, amplitude, alpha, sigma, trusted and math.isfinite(c * scale))


def _least_squares(log_times: Any, values: Any) -> tuple[float, float, float, float, float]:
    """Return c, a, alpha, the unexplained share of variance, and the sum of squared residuals.

    For a fixed alpha the fit is linear, so only alpha is searched for.
    """
    import numpy as np
    from scipy.optimize import minimize_scalar

    mean = float(values.mean())
    centred = values - mean

    def line(log_alpha: float) -> tuple[float, float, float]:
        decay = np.exp(-math.exp(log_alpha) * log_times)
        middle = decay.sum() / len(decay)
        decay -= middle
        slope = float(decay @ centred / (decay @ decay or 1))
        residuals = centred - slope * decay
        return float(residuals @ residuals), float(mean - slope * middle), -slope

    grid = np.log(np.geomspace(*_ALPHA_RANGE, num=_GRID_SIZE)).tolist()
    best = min(range(_GRID_SIZE), key=lambda place: line(grid[place])[0])
    bounds = (grid[max(best - 1, 0)], grid[min(best + 1, _GRID_SIZE - 1)])
    found = minimize_scalar(
        lambda log_alpha: line(log_alpha)[0],
        bounds=bounds,
        method="bounded",
        options={"xatol": 1e-7},
    ).x
    squares, c, a = line(found)
    return c, a, math.exp(found), squares / (float(centred @ centred) or 1), squares

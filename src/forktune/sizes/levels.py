"""Forecasting the best score itself: a floor, plus a power law in each key of the size."""

import numpy as np

from forktune.numerics.arrays import Array

_EXPONENT, _EXPONENT_SPREAD = 0.25, 1.1
# How far a level lies off the law, as a share of their range; and how far the law strays beyond
# the sizes that were trained, as a share of the gain that it forecasts.
_MISFIT, _DRIFT = 0.02, 0.3
_LAWS = 400


def likely_levels(log_sizes: Array, levels: Array, at: Array, rng: np.random.Generator) -> Array:
    """Return draws of the least loss at the log size `at`. `levels` has draws of it by size."""
    mean, error = levels.mean(axis=0), levels.std(axis=0)
    scale = float(np.ptp(mean) + error.mean()) or 1.0
    logs = np.vstack([log_sizes, at]) - log_sizes.mean(axis=0)
    exponents = _EXPONENT * np.exp(_EXPONENT_SPREAD * rng.standard_normal((_LAWS, 1, len(at))))
    exponents = np.minimum(exponents, 2)
    terms = -np.expm1(-exponents * logs) / exponents / max(np.ptp(logs[:-1].sum(axis=1)), 0.5)
    # Given its exponents a law is linear, so its other coefficients are integrated out.
    covariance = 100 + 4 * terms @ terms.transpose(0, 2, 1)
    covariance += np.diag(np.append((error / scale) ** 2, 0) + _MISFIT**2)
    known, link = covariance[:, :-1, :-1], covariance[:, -1, :-1]
    seen = (mean - mean.mean()) / scale
    sides = np.stack([np.broadcast_to(seen, link.shape), link], axis=2)
    by_seen, by_link = np.linalg.solve(known, sides).transpose(2, 0, 1)
    surprise = (by_seen @ seen + np.linalg.slogdet(known)[1]) / 2
    chances = np.exp(surprise.min() - surprise)
    laws = rng.choice(_LAWS, 4 * _LAWS, p=chances / chances.sum())
    expected = (link * by_seen).sum(axis=1)
    gain = expected - seen[np.abs(log_sizes - at).sum(axis=1).argmin()]
    variance = np.maximum(covariance[:, -1, -1] - (link * by_link).sum(axis=1), 0)
    spread = np.sqrt(variance + (_DRIFT * gain) ** 2)
    drawn = expected[laws] + spread[laws] * rng.standard_normal(len(laws))
    return np.asarray(mean.mean() + scale * drawn)

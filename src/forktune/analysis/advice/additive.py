"""A sum of one smooth effect for each parameter, with how sure each effect is."""

from collections.abc import Mapping

import numpy as np

from forktune.numerics.arrays import Array, standardised

_CENTRES, _WIDTH = np.linspace(0.1, 0.9, 5), 0.18
_PENALTIES = (1e-5, 1e-3, 1e-2, 0.1, 1.0)


class AdditiveFit:
    """A ridge regression, whose penalty is chosen by leaving out one trial at a time.

    Each column is its places, and its number of choices or 0 if it is numeric.
    """

    def __init__(self, columns: Mapping[str, tuple[Array, int]], target: Array) -> None:
        self._choices = {name: choices for name, (_, choices) in columns.items()}
        self._blocks = {name: self._features(name, places) for name, (places, _) in columns.items()}
        ends = np.cumsum([block.shape[1] for block in self._blocks.values()])
        self._parts = dict(zip(columns, map(slice, [0, *ends], ends), strict=False))
        self._y = standardised(target)
        self._x = x = np.hstack([block - block.mean(axis=0) for block in self._blocks.values()])
        self._misses, self._penalty = min(
            ((_misses(x, self._y, penalty), penalty) for penalty in _PENALTIES),
            key=lambda pair: pair[0].mean(),
        )
        inverse = np.linalg.inv(x.T @ x + self._penalty * np.eye(x.shape[1]))
        self._weights = inverse @ x.T @ self._y
        self._covariance = inverse * self._misses.mean()
        # The share of the variance that it predicts for trials which it has not seen.
        self.explained = float(1 - self._misses.mean())
        self.size = len(target)

    def __contains__(self, name: str) -> bool:
        return name in self._parts

    def effect(self, name: str, places: Array) -> Array:
        return np.asarray(self._features(name, places) @ self._weights[self._parts[name]])

    def rise(self, name: str, start: float, end: float) -> float:
        """Return how much worse it is at `end` than at `start`, in standard errors."""
        part = self._parts[name]
        [change] = np.diff(self._features(name, np.array([start, end])), axis=0)
        error = np.sqrt(change @ self._covariance[part, part] @ change)
        return float(change @ self._weights[part] / max(error, 1e-12))

    def share(self, name: str) -> float:
        """Return the share of the variance that is lost without the parameter."""
        others = np.delete(self._x, self._parts[name], axis=1)
        without = min(_misses(others, self._y, penalty).mean() for penalty in _PENALTIES)
        return float(without - self._misses.mean())

    def _features(self, name: str, places: Array) -> Array:
        if choices := self._choices[name]:
            return np.asarray(places[:, None] == np.arange(choices), float)
        centred = places[:, None] - 0.5
        bumps = 0.3 * np.exp(-(((places[:, None] - _CENTRES) / _WIDTH) ** 2) / 2)
        parts = np.hstack([4 * centred, 8 * centred**2, bumps])
        return np.hstack([np.nan_to_num(parts), np.isnan(centred)])


def _misses(x: Array, y: Array, penalty: float) -> Array:
    """Return each trial's squared error, by a fit that leaves it out."""
    solved = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T)
    leverage = np.minimum(np.einsum("ij,ji->i", x, solved) + 1 / len(y), 1 - 1e-9)
    return np.asarray(((y - x @ (solved @ y)) / (1 - leverage)) ** 2)

"""Matching a sampler's draws to the nearest recorded runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from forktune.core.checks import Scalar
from forktune.core.space import Numeric, Space
from forktune.numerics.arrays import Array


class Matcher:
    """Gives each draw the nearest row that no earlier draw got, or one of the least used."""

    def __init__(self, space: Mapping[str, Space], rows: Sequence[Mapping[str, Scalar]]) -> None:
        self._space = space
        self._points = np.array([self._encode(row) for row in rows]).reshape(len(rows), -1)
        self._uses = np.zeros(len(rows), int)
        # For each choice that was made, the parameters that went with it.
        self._names_with: dict[tuple[str, str], set[str]] = {}
        for row in rows:
            for name, value in row.items():
                if not isinstance(space[name], Numeric):
                    self._names_with.setdefault((name, repr(value)), set()).update(row)

    def match(self, suggest: Callable[[str, Space], Scalar]) -> int:
        params: dict[str, Scalar] = {}
        askable = set(self._space)
        for name, space in self._space.items():
            if name in askable:
                params[name] = value = suggest(name, space)
                askable &= self._names_with.get((name, repr(value)), askable)
        distances: Array = ((self._points - self._encode(params)) ** 2).sum(axis=1)
        distances[self._uses > self._uses.min()] = math.inf
        row = int(distances.argmin())
        self._uses[row] += 1
        return row

    def _encode(self, params: Mapping[str, Any]) -> list[float]:
        point: list[float] = []
        for name, space in self._space.items():
            if isinstance(space, Numeric):
                point.append(_place(space, params.get(name)))
            else:
                point += [0.5 * (name in params and params[name] == one) for one in space.options]
        return point


def _place(space: Numeric, value: object) -> float:
    if not isinstance(value, int | float) or space.low == space.high:
        return 0.5
    scale = math.log if space.log else float
    low, high = scale(space.low) / 2, scale(space.high) / 2
    return (scale(min(max(value, space.low), space.high)) / 2 - low) / (high - low)

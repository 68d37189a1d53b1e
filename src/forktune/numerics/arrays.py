"""Small array routines that the models share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@contextmanager
def default_float_errors() -> Iterator[None]:
    """Use NumPy's default error handling, whatever the user's training has set with `seterr`."""
    with np.errstate(all="warn", under="ignore"):
        yield


def mid_ranks(values: Array) -> Array:
    """Return each value's place among them, in (0, 1). Equal values share one, and NaN is last."""
    ordered = np.sort(values)
    below, through = (np.searchsorted(ordered, values, side) for side in ("left", "right"))
    return np.asarray((below + through) / (2 * len(values)))


def standardised(values: Array) -> Array:
    """Return the values scaled to mean 0 and variance 1, or all 0 if they are equal."""
    if values.min() == values.max():
        return np.zeros(len(values))
    return np.asarray((values - values.mean()) / values.std())


def evenly(items: Array, count: int) -> Array:
    """Return at most `count` of the items, spread from the first to the last."""
    if len(items) <= count:
        return items
    return np.asarray(items[np.linspace(0, len(items) - 1, count).round().astype(int)])

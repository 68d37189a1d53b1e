"""The forecast's network, which scripts/forecast/train.py trained on invented curves."""

from functools import cache
from itertools import pairwise

import numpy as np

from forktune.numerics.arrays import Array, default_float_errors
from forktune.schedulers.auto import weights


@default_float_errors()
def outputs(inputs: list[list[float]]) -> list[list[float]]:
    """Return the outputs of each row. Rounding hides the last bits, in which machines differ."""
    *hidden, (last, offsets) = _layers()
    values = np.array(inputs, float)
    for matrix, biases in hidden:
        values = np.maximum(values @ matrix + biases, 0)
    return list((values @ last + offsets).round(3).tolist())


@cache
def _layers() -> list[tuple[Array, Array]]:
    numbers, layers = np.array(weights.NUMBERS.split(), float), []
    for below, above in pairwise(weights.SIZES):
        matrix, biases, numbers = np.split(numbers, [below * above, (below + 1) * above])
        layers.append((matrix.reshape(below, above), biases))
    return layers

"""Expected improvement, of one loss or of the volume that several dominate.

Emmerich et al., "Hypervolume-Based Expected Improvement: Monotonicity Properties and Exact
Computation", 2011.
"""

import math

import numpy as np
from scipy.special import errstate, ndtr

from forktune.numerics.arrays import Array

# Stands for minus infinity, among losses of about unit variance.
_FAR_BELOW = -1e3


def open_boxes(front: Array, corner: Array) -> tuple[Array, Array]:
    """Return the lows and highs of disjoint boxes that fill the space `front` leaves open."""
    lows, highs = np.full((1, len(corner)), _FAR_BELOW), corner[None].copy()
    for point in front:
        is_cut = (highs > point).all(axis=1)
        low, high = lows[is_cut], highs[is_cut]
        pieces = [(lows[~is_cut], highs[~is_cut])]
        for axis, edge in enumerate(point):
            below, capped = low[:, axis] < edge, high.copy()
            capped[:, axis] = edge
            pieces.append((low[below], capped[below]))
            low[:, axis] = np.maximum(low[:, axis], edge)
        lows, highs = (np.vstack(side) for side in zip(*pieces, strict=True))
    return lows, highs


def expected_improvement(means: Array, deviations: Array, boxes: tuple[Array, Array]) -> Array:
    """Return how much of the boxes each row of independent normal losses would dominate."""
    means, deviations = means[:, None], np.maximum(deviations[:, None], 1e-9)

    def shortfall(edges: Array) -> Array:
        z = (edges - means) / deviations
        with errstate(all="ignore"):  # A far tail underflows, and the user may have that raise.
            below = ndtr(z)
        return np.asarray(deviations * (z * below + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)))

    lows, highs = boxes
    return np.asarray((shortfall(highs) - shortfall(lows)).prod(axis=2).sum(axis=1))

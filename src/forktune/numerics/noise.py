"""How much a curve varies by chance."""

import math
from collections.abc import Sequence
from statistics import median

# A second difference of white noise has this median size, in deviations.
_MEDIAN_BEND = 0.6745 * math.sqrt(6)


def late_noise(values: Sequence[float]) -> float:
    """Return the deviation of a curve's last half about its trend, or 0 if that is too short.

    >>> late_noise([1 / step for step in range(1, 9)]), round(late_noise([0, 1] * 5), 1)
    (0.0, 1.2)
    """
    late = values[len(values) // 2 :]
    every = (a - 2 * b + c for a, b, c in zip(late, late[1:], late[2:], strict=False))
    bends = list(filter(math.isfinite, every))
    is_smooth = not bends or min(bends) >= 0 or max(bends) <= 0  # Noise bends both ways.
    return 0.0 if is_smooth else median(map(abs, bends)) / _MEDIAN_BEND

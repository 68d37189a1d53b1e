"""The values of completed trials at one step: their percentiles and their spread."""

import math
from bisect import bisect_left, insort
from enum import StrEnum
from fractions import Fraction


class Dispersion(StrEnum):
    """How spread is measured: sample standard deviation, median absolute deviation, or IQR."""

    STD = "std"
    MAD = "mad"
    IQR = "iqr"


class SortedLosses:
    """Losses kept in order, with NaN last, so that no statistic needs a pass over them."""

    def __init__(self) -> None:
        self._sorted: list[float] = []
        self._nans = 0
        self._unsummed: list[float] = []
        # Exact, so that the order of adding cannot change a decision after reopening.
        self._sum = self._sum_of_squares = Fraction(0)

    def __len__(self) -> int:
        return len(self._sorted) + self._nans

    def add(self, loss: float) -> None:
        if math.isnan(loss):
            self._nans += 1
            return
        insort(self._sorted, loss)
        if math.isfinite(loss):
            self._unsummed.append(loss)

    def percentile(self, percent: float) -> float:
        """Return the interpolated percentile, or NaN if it falls among the NaNs."""
        place = percent / 100 * (len(self) - 1)
        return (
            math.nan if math.ceil(place) >= len(self._sorted) else interpolate(self._sorted, place)
        )

    def spread(self, dispersion: Dispersion) -> float:
        """Return the spread of the finite values, so that one diverged trial shields no other."""
        values = self._sorted
        first = bisect_left(values, math.nextafter(-math.inf, 0))
        size = bisect_left(values, math.inf) - first
        if size < 2:
            return 0.0
        if dispersion is Dispersion.STD:
            return self._standard_deviation(size, max(-values[first], values[first + size - 1]))
        lower, median, upper = (
            interpolate(values, first + share * (size - 1)) for share in (0.25, 0.5, 0.75)
        )
        if dispersion is Dispersion.IQR:
            return upper - lower
        middle = ((size + 1) // 2, size // 2 + 1)
        return sum(self._reach(median, count, first, size) / 2 for count in middle)

    def _standard_deviation(self, size: int, scale: float) -> float:
        while self._unsummed:
            value = Fraction(self._unsummed.pop())
            self._sum += value
            self._sum_of_squares += value * value
        variance = (self._sum_of_squares - self._sum**2 / size) / (size - 1)
        # Scaled, since the variance of finite floats can be too large for one.
        return math.sqrt(variance / Fraction(scale) ** 2) * scale if variance else 0.0

    def _reach(self, centre: float, count: int, first: int, size: int) -> float:
        """Return the distance from `centre` to the `count`-th nearest value."""
        values = self._sorted
        start = first + bisect_left(
            range(first, first + size - count),
            True,
            key=lambda index: centre - values[index] <= values[index + count] - centre,
        )
        return max(centre - values[start], values[start + count - 1] - centre)


def interpolate(ordered: list[float], place: float) -> float:
    """Return the value at a fractional index of a sorted list."""
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    if low == high or high == math.inf:
        return high
    share = place % 1
    return min(max(low * (1 - share) + high * share, low), high)

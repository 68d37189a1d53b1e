"""Hyperband's brackets, and which one a trial falls in."""

import zlib
from bisect import bisect_right
from functools import cache
from itertools import accumulate

from forktune.core import checks
from forktune.numerics.atune import DEFAULT_REDUCTION_FACTOR
from forktune.numerics.ladder import RungLadder, checked_factor


def bracket_of(
    study_name: str,
    trial_number: int,
    brackets: int,
    reduction_factor: int = DEFAULT_REDUCTION_FACTOR,
) -> int:
    """Return a trial's bracket, where 0 prunes earliest. It is the same in every process.

    Of N brackets, the one with s halvings has the weight ceil(N·η^s/(s+1)).
    """
    bounds = _weight_bounds(brackets, reduction_factor)
    return bisect_right(bounds, zlib.crc32(f"{study_name}_{trial_number}".encode()) % bounds[-1])


def bracket_sizes(brackets: int, factor: int) -> list[int]:
    return [-(-brackets * factor**count // (count + 1)) for count in reversed(range(brackets))]


@cache
def bracket_ladders(first: int, factor: int, horizon: int) -> list[RungLadder]:
    return [RungLadder(level, factor) for level in RungLadder(first, factor, horizon)]


@cache
def _weight_bounds(brackets: int, factor: int) -> list[int]:
    brackets = checks.whole("brackets", brackets, minimum=1)
    return list(accumulate(bracket_sizes(brackets, checked_factor("reduction_factor", factor))))

"""The one-sided Wilcoxon signed-rank test (Wilcoxon, 1945).

It gives SciPy's p-values. SciPy itself enumerates every sign when a small sample has ties, which
takes too long for a decision inside the study's lock: see benchmarks/scheduler_cost.py.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.ranking import Direction, rank_key

DEFAULT_ALPHA = 0.05
DEFAULT_MIN_PAIRS = 6

# The sample sizes up to which the p-value is exact, as in SciPy. Beyond, it is normal.
_EXACT_UP_TO = 50
_EXACT_WITH_TIES_UP_TO = 13


@dataclass(frozen=True)
class WilcoxonReport:
    # The differences that are not zero.
    pairs: int
    # The rank sums of the positive and of the negative differences.
    w_plus: float
    w_minus: float
    # The chance of so large a `w_plus`, if the differences are symmetric about zero.
    p_value: float
    exact: bool


def wilcoxon_signed_rank(differences: Iterable[float]) -> WilcoxonReport:
    """Test whether the differences lean positive. Zeros are dropped, and ties share their rank.

    >>> wilcoxon_signed_rank([1, 2, 3, 4, 5, 6]).p_value == 1 / 64
    True
    """
    given = [checks.real("Each difference", difference) for difference in differences]
    if any(map(math.isnan, given)):
        raise InvalidArgumentError("A difference is NaN. Leave such pairs out.")
    # Ranks are doubled, so that those shared by ties are whole too.
    ranks: list[int] = []
    positive = 0
    for _, tied in groupby(sorted(filter(None, given), key=abs), key=abs):
        signs = [difference > 0 for difference in tied]
        rank = 2 * len(ranks) + len(signs) + 1
        ranks += [rank] * len(signs)
        positive += rank * sum(signs)
    distinct = len(set(ranks)) == len(given)
    exact = not ranks or len(given) <= (_EXACT_UP_TO if distinct else _EXACT_WITH_TIES_UP_TO)
    total = sum(ranks)
    if exact:
        p_value = _ways_to_reach(tuple(ranks))[positive] / 2 ** len(ranks)
    else:
        deviation = math.sqrt(sum(rank * rank for rank in ranks)) / 2
        p_value = math.erfc((positive - total / 2) / deviation / math.sqrt(2)) / 2
    return WilcoxonReport(len(ranks), positive / 2, (total - positive) / 2, p_value, exact)


def wilcoxon_worse(
    candidate: Sequence[float],
    incumbent: Sequence[float],
    alpha: float = DEFAULT_ALPHA,
    min_pairs: int = DEFAULT_MIN_PAIRS,
    direction: Direction = "minimize",
) -> bool:
    """Whether `candidate` is worse, with p ≤ `alpha` on at least `min_pairs` pairs that differ."""
    report = compare(candidate, incumbent, direction)
    return report.pairs >= min_pairs and report.p_value <= alpha


def compare(
    candidate: Sequence[float], incumbent: Sequence[float], direction: Direction
) -> WilcoxonReport:
    """The test of `candidate` being worse. Against a number, NaN loses by the widest gap."""
    if len(candidate) != len(incumbent):
        raise InvalidArgumentError(
            f"The values must be paired, but there are {len(candidate)} and {len(incumbent)}."
        )
    differences = []
    for one, other in zip(candidate, incumbent, strict=True):
        ours, theirs = rank_key(one, direction), rank_key(other, direction)
        if ours[0] != theirs[0]:
            differences.append(math.inf if ours[0] else -math.inf)
        elif ours != theirs:
            differences.append(ours[1] - theirs[1])
    return wilcoxon_signed_rank(differences)


@lru_cache(maxsize=256)
def _ways_to_reach(ranks: tuple[int, ...]) -> list[int]:
    """For each sum, how many subsets of `ranks` add up to at least it."""
    ways = [1]
    for rank in ranks:
        padding = [0] * rank
        ways = [a + b for a, b in zip(ways + padding, padding + ways, strict=True)]
    return list(accumulate(reversed(ways)))[::-1]

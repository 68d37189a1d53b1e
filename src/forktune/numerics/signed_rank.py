"""The one-sided Wilcoxon signed-rank test (Wilcoxon, 1945).

It gives SciPy's p-values. SciPy itself enumerates every sign when a small sample has ties, which
takes too long for a decision inside the study's lock: see benchmarks/scheduler_cost.py.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.ranking import Direction, rank_key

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


class SignedRanks:
    """The test's statistic, kept up to date as differences arrive one at a time.

    The rank sum of the positive differences equals the number of pairs of differences whose sum is
    positive, where a zero sum counts half (Tukey's Walsh averages). So no rank needs recomputing.
    """

    def __init__(self) -> None:
        self._given = 0
        # Those that are not zero, in order.
        self._differences: list[float] = []
        self._count_by_size: Counter[float] = Counter()
        # Ranks are doubled, so that those shared by ties are whole too.
        self._positive = 0
        # The sum of t³ - t over each group of t tied sizes.
        self._tie_term = 0

    def add(self, difference: float) -> None:
        self._given += 1
        if not difference:
            return
        ordered = self._differences
        insort(ordered, difference)
        below, through = bisect_left(ordered, -difference), bisect_right(ordered, -difference)
        self._positive += 2 * len(ordered) - below - through
        tied = self._count_by_size[abs(difference)]
        self._count_by_size[abs(difference)] += 1
        self._tie_term += 3 * tied * (tied + 1)

    def report(self) -> WilcoxonReport:
        pairs, positive = len(self._differences), self._positive
        total = pairs * (pairs + 1)
        distinct = len(self._count_by_size) == self._given
        exact = not pairs or self._given <= (_EXACT_UP_TO if distinct else _EXACT_WITH_TIES_UP_TO)
        if exact:
            p_value = _ways_to_reach(self._ranks())[positive] / 2**pairs
        else:
            deviation = math.sqrt((2 * total * (2 * pairs + 1) - self._tie_term) // 3) / 2
            p_value = math.erfc((positive - total / 2) / deviation / math.sqrt(2)) / 2
        return WilcoxonReport(pairs, positive / 2, (total - positive) / 2, p_value, exact)

    def _ranks(self) -> tuple[int, ...]:
        ranks: list[int] = []
        for _, tied in sorted(self._count_by_size.items()):
            ranks += [2 * len(ranks) + tied + 1] * tied
        return tuple(ranks)


def wilcoxon_signed_rank(differences: Iterable[float]) -> WilcoxonReport:
    """Test whether the differences lean positive. Zeros are dropped, and ties share their rank.

    >>> wilcoxon_signed_rank([1, 2, 3, 4, 5, 6]).p_value == 1 / 64
    True
    """
    given = [checks.real("Each difference", difference) for difference in differences]
    if any(map(math.isnan, given)):
        raise InvalidArgumentError("A difference is NaN. Leave such pairs out.")
    test = SignedRanks()
    for difference in sorted(given):
        test.add(difference)
    return test.report()


def worse_by(value: float, other: float, direction: Direction) -> float:
    """Return how much worse `value` is than `other`. NaN loses to a number by an infinite gap."""
    (is_nan, loss), (other_is_nan, other_loss) = (rank_key(v, direction) for v in (value, other))
    if is_nan != other_is_nan:
        return math.inf if is_nan else -math.inf
    return 0.0 if loss == other_loss else loss - other_loss


@lru_cache(maxsize=256)
def _ways_to_reach(ranks: tuple[int, ...]) -> list[int]:
    """Return, for each sum, how many subsets of `ranks` add up to at least it."""
    ways = [1]
    for rank in ranks:
        padding = [0] * rank
        ways = [a + b for a, b in zip(ways + padding, padding + ways, strict=True)]
    return list(accumulate(reversed(ways)))[::-1]

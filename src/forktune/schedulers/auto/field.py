"""The curves of a study's trials, and the numbers by which the forecast knows one among the rest.

It holds plain losses and no study, so that the forecast is trained on the very code that it reads.
No number depends on the scale or the offset of the losses.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# The layout of the network's inputs. To change either, train it again.
LEADERS = 3
_FINEST_GAP = 1 / 300  # Of the lead that the best value has over a usual start.

_SLOWEST_SHRINKING = 0.9


class Reading(NamedTuple):
    """A curve at one rung. Gains are falls of the loss."""

    step: int
    reports: int
    loss: float
    best: float
    # Of the best loss, since the rung before and between the two before.
    gain: float
    earlier_gain: float
    # Of the loss itself, over the last half of the stretch since the rung before.
    late_gain: float
    # The mean rise from one report of that stretch to the next.
    roughness: float
    # Where the loss would end, if its last falls kept shrinking as they have.
    trend: float


def read(steps: Sequence[int], losses: Sequence[float], levels: Sequence[int]) -> list[Reading]:
    """Return a reading at each level that the curve reached before it diverged."""
    found: list[Reading] = []
    last, best, gain = 0, losses[0], 0.0
    for level in levels:
        if (at := bisect_left(steps, level)) == len(steps):
            break
        if found and at == last:
            found.append(found[-1])
            continue
        stretch = losses[last : at + 1]
        if not all(map(math.isfinite, stretch)):
            break
        least, middle = min(best, *stretch), stretch[(len(stretch) - 1) // 2]
        rises = math.fsum(b - a for a, b in pairwise(stretch) if b > a) / max(at - last, 1)
        gains = (best - least, gain, middle - losses[at])
        trend = _trend(steps, losses, at, max((at - last) // 2, 1), levels[-1])
        found.append(Reading(steps[at], at + 1, losses[at], least, *gains, rises, trend))
        last, best, gain = at, least, best - least
    return found


def _trend(steps: Sequence[int], losses: Sequence[float], at: int, apart: int, end: int) -> float:
    """Continue the three reports up to `at` as a geometric series. With two, the falls halve."""
    if at < apart or not 0 < (fall := losses[at - apart] - losses[at]) < math.inf:
        return losses[at]
    before = losses[at - 2 * apart] - losses[at - apart] if at >= 2 * apart else 2 * fall
    ratio = min(fall / before, _SLOWEST_SHRINKING) if before > 0 else 0.0
    to_come = max(end - steps[at], 0) / (steps[at] - steps[at - apart])
    return losses[at] - fall * ratio * (1 - math.pow(ratio, to_come)) / (1 - ratio)


class _Sorted(list[tuple[float, int]]):
    """Pairs of a loss and a trial, the least first."""

    def ahead_of(self, loss: float) -> int:
        return bisect_left(self, (loss, -1))

    def tied_at(self, loss: float) -> int:
        return bisect_right(self, (loss, math.inf)) - self.ahead_of(loss)

    def share_ahead_of(self, loss: float) -> float:
        return (self.ahead_of(loss) + self.tied_at(loss) / 2) / len(self)

    def first_but(self, trial: int) -> tuple[float, int] | None:
        return next((pair for pair in self[:2] if pair[1] != trial), None)

    def median(self) -> float:
        return self[(len(self) - 1) // 2][0]


class Field:
    """The trials that compete, each with its readings at `levels`, the last being the horizon."""

    def __init__(self, levels: Sequence[int], *, scores_last: bool) -> None:
        self.levels, self.readings = levels, dict[int, list[Reading]]()
        self._scores_last = scores_last
        self._losses = [_Sorted() for _ in levels]
        self._bests = [_Sorted() for _ in levels]
        self._trends = [_Sorted() for _ in levels]
        # By the score so far: all of them, and those that reached the horizon.
        self._scores, self._results, self._lowest = _Sorted(), _Sorted(), _Sorted()

    def put(self, trial: int, readings: list[Reading]) -> None:
        """With no readings, the trial leaves the field."""
        for held, loss in self._places(self.readings.pop(trial, [])):
            del held[bisect_left(held, (loss, trial))]
        for held, loss in self._places(readings):
            insort(held, (loss, trial))
        if readings:
            self.readings[trial] = readings

    def leaders(self, count: int) -> list[int]:
        """Return the trials with the best scores so far."""
        return [trial for _, trial in self._scores[:count]]

    def shares_the_lead(self, trial: int) -> bool:
        """Whether it ties with another for the best loss at its last rung."""
        readings = self.readings[trial]
        losses, loss = self._losses[len(readings) - 1], readings[-1].loss
        return not losses.ahead_of(loss) and losses.tied_at(loss) > 1

    def place_of(self, trial: int) -> tuple[int, int]:
        """Return how many were ahead of it at its last rung, and how many got there."""
        readings = self.readings[trial]
        losses = self._losses[len(readings) - 1]
        return losses.ahead_of(readings[-1].loss), len(losses)

    def inputs(self, trial: int | None) -> list[float]:
        """Describe a trial of the field, or with None one that is yet to be drawn."""
        lead = self._losses[0].median() - self._lowest[0][0]
        lead = lead or self._losses[0][-1][0] - self._lowest[0][0]
        finest = lead * _FINEST_GAP or 1.0

        def gap(size: float) -> float:
            return math.asinh(max(min(size / finest, 1e4), -1e4)) / 4

        number = -1 if trial is None else trial
        ahead, rival = self._scores.first_but(number) or self._scores[0]
        theirs, result = self.readings[rival][-1], self._results.first_but(number)
        lowest = self.readings[(self._lowest.first_but(number) or self._lowest[0])[1]][-1]
        study = [
            self._scores_last,
            _log(len(self.readings)),
            _log(len(self._results)),
            self._to_come(theirs),
            gap(lowest.loss - lowest.best),
            gap(theirs.gain),
            gap(self._scores[min(LEADERS, len(self._scores) - 1)][0] - self._scores[0][0]),
            gap(result[0] - self._lowest[0][0]) if result else 0,
            self._losses[0].share_ahead_of(self.readings[rival][0].loss),
            gap(theirs.loss - theirs.trend),
        ]
        if trial is None:
            return [*study, *[0.0] * 34]
        readings = self.readings[trial]
        own, rung = readings[-1], len(readings) - 1
        losses, bests, before = self._losses[rung], self._bests[rung], max(rung - 1, 0)
        score, peer = self._score(own), bests.first_but(trial)
        # How the leaders that went further stood here shows how far this rung misleads.
        leaders = (self._scores_last and self._results) or self._scores
        paths = (self.readings[leader] for _, leader in leaders[:LEADERS])
        further = [path for path in paths if len(path) > rung + 1]
        shares = [losses.share_ahead_of(path[rung].loss) for path in further]
        return [
            *study,
            1,
            self._to_come(own),
            _log(min(own.reports, 64)),
            _log(len(losses)),
            _log(len(self._losses[rung + 1])) if rung + 1 < len(self.levels) else 0,
            _log(bests.ahead_of(own.best)),
            _log(losses.ahead_of(own.loss)),
            _log(self._scores.ahead_of(score)),
            losses.share_ahead_of(own.loss),
            _log(losses.tied_at(own.loss) - 1),
            self._losses[before].share_ahead_of(readings[before].loss),
            gap(own.best - peer[0]) if peer else 0,
            gap(score - ahead),
            gap(score - result[0]) if result else 0,
            gap(losses.median() - own.loss),
            gap(own.gain),
            gap(own.earlier_gain),
            gap(own.late_gain),
            gap(own.loss - own.best),
            gap(own.roughness),
            _part(own.gain, score - ahead),
            _part(own.gain, own.earlier_gain),
            _part(own.late_gain, own.gain),
            len(further) / LEADERS,
            math.fsum(shares) / max(len(shares), 1),
            gap(own.loss - further[0][rung].loss) if further else 0,
            gap(further[0][rung].loss - self._score(further[0][-1])) if further else 0,
            gap(own.loss - own.trend),
            gap(own.trend - ahead),
            gap(own.trend - theirs.trend),
            gap(own.trend - readings[before].trend),
            _log(self._trends[rung].ahead_of(own.trend)),
            gap(further[0][rung].trend - further[0][-1].trend) if further else 0,
            self._trends[rung].share_ahead_of(further[0][rung].trend) if further else 0,
        ]

    def _score(self, reading: Reading) -> float:
        return reading.loss if self._scores_last else reading.best

    def _to_come(self, reading: Reading) -> float:
        return max(math.log2(self.levels[-1] / reading.step), 0) / 3

    def _places(self, readings: list[Reading]) -> list[tuple[_Sorted, float]]:
        places = [(held, each.loss) for held, each in zip(self._losses, readings, strict=False)]
        places += [(held, each.best) for held, each in zip(self._bests, readings, strict=False)]
        places += [(held, each.trend) for held, each in zip(self._trends, readings, strict=False)]
        for last in readings[-1:]:
            places += [(self._scores, self._score(last)), (self._lowest, last.best)]
            places += [(self._results, self._score(last))] * (len(readings) == len(self.levels))
        return places


def _log(count: int) -> float:
    return math.log1p(count) / 2


def _part(one: float, other: float) -> float:
    """Return the first as a share of both, from -1 to 1."""
    total = abs(one) + abs(other)
    return one / total if 0 < total < math.inf else 0.0

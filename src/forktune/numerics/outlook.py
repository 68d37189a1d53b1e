"""How `Auto` reads a learning curve: at which steps, and what it makes of the values so far."""

import math
from collections.abc import Sequence
from functools import cache

from forktune.core.ranking import Direction, as_loss
from forktune.core.records import Point, TrialView

_MOST_RUNGS = 6
# How much of the gain since the last rung is expected again.
_MOMENTUM = 0.3


@cache
def rungs_below(horizon: int) -> tuple[int, ...]:
    """Halved from the top, so that the last stretch is as long as all before it.

    >>> rungs_below(50)
    (1, 2, 4, 7, 13, 25)
    """
    halves = {-(-horizon // 2**times) for times in range(1, _MOST_RUNGS + 1)}
    return tuple(sorted(halves - {horizon}))


def outlooks(trial: TrialView, horizon: int, directions: Sequence[Direction]) -> dict[int, Point]:
    """By rung, the horizon included: the trial's first report at or past it, with its scores.

    A score is halfway between the value and the best so far, which damps noise, and is moved on
    by part of the latest gain, which gives slow starters their due.
    """
    found: dict[int, Point] = {}
    levels = [level for level in (*rungs_below(horizon), horizon) if level > trial.start_step]
    bests = earlier = [math.inf] * len(directions)
    for step, values in zip(trial.curve.steps, trial.curve.values, strict=True):
        losses = list(map(as_loss, values, directions))
        bests = list(map(min, bests, losses))
        if levels and levels[0] <= step:
            scores = map(_score, losses, bests, earlier if step < horizon else bests)
            point, earlier = Point(step, tuple(map(as_loss, scores, directions))), bests
            while levels and levels[0] <= step:
                found[levels.pop(0)] = point
    return found


def _score(loss: float, best: float, earlier_best: float) -> float:
    gain = earlier_best - best
    score = loss / 2 + best / 2 - (_MOMENTUM * gain if math.isfinite(gain) else 0)
    return score if math.isfinite(score) else loss

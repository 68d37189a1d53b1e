"""How `Auto` reads a learning curve: at which steps, and what it makes of the values so far."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, repeat
from typing import NamedTuple

from forktune.core.ranking import Direction, as_loss
from forktune.core.records import TrialView
from forktune.core.view import StudyView

_MOST_RUNGS = 6
# The weight of the value in a score. The rest is that of the best value so far.
_VALUE_WEIGHT = 0.5
# How much of the gain since the last rung a score expects again.
_MOMENTUM = 0.2
# How much of it a forecast expects again, for each rung that is still to come.
_PERSISTENCE = 1.2
_REPORTS_TO_SEE_A_TURN = 2
# A turn is a rise of this many of the curve's own moves from report to report. Less is noise.
_MOVES_IN_A_TURN = 1.5


class Outlook(NamedTuple):
    """A trial at one rung. All are losses, so less is better."""

    step: int
    # One for each objective.
    scores: tuple[float, ...]
    # Of the first objective: where the curve may end, and its best so far.
    forecast: float
    best: float
    # Whether it has only been worse since the last rung, and by more than its noise.
    turned: bool


@cache
def rungs_below(horizon: int) -> tuple[int, ...]:
    """Return the rungs: halved from the top, so the last stretch is as long as all before it.

    >>> rungs_below(50)
    (1, 2, 4, 7, 13, 25)
    """
    halves = {-(-horizon // 2**times) for times in range(1, _MOST_RUNGS + 1)}
    return tuple(sorted(halves - {horizon}))


def outlooks(study: StudyView, trial: TrialView) -> dict[int, Outlook]:
    """Return the trial's outlook at each rung that it has reached, the horizon included.

    A score lies between the value and the best so far, which damps noise, and is moved on by part
    of the latest gain, which gives slow starters their due.
    """
    known = study.index((_Known, study.horizon), _Known).by_trial
    if trial.number not in known:
        read = _read_curve if study.settings.ordered else _read_instances
        known[trial.number] = read(trial, study.horizon or 1, study.directions)
    return known[trial.number]


class _Known:
    """An index that holds a trial's outlooks until the trial changes, as three others need them."""

    def __init__(self) -> None:
        self.by_trial: dict[int, dict[int, Outlook]] = {}

    def update(self, study: StudyView, trial: TrialView) -> None:
        self.by_trial.pop(trial.number, None)


def _read_curve(
    trial: TrialView, horizon: int, directions: Sequence[Direction]
) -> dict[int, Outlook]:
    found: dict[int, Outlook] = {}
    steps, columns = trial.curve.steps, zip(*map(trial.as_ranked, trial.curve.values), strict=True)
    paths = [[as_loss(value, directions[i]) for value in each] for i, each in enumerate(columns)]
    levels = [level for level in (*rungs_below(horizon), horizon) if level > trial.start_step]
    earlier, last = [math.inf] * len(directions), 0
    while levels and (at := bisect_left(steps, levels[0])) < len(steps):
        passed = bisect_right(levels, steps[at])
        reached, levels = levels[:passed], levels[passed:]
        losses = [path[at] for path in paths]
        bests = [min(best, *path[last : at + 1]) for best, path in zip(earlier, paths, strict=True)]
        momentum = _MOMENTUM if levels else 0.0
        scores = tuple(map(_score, losses, bests, earlier, repeat(momentum)))
        forecast = _score(losses[0], bests[0], earlier[0], momentum + _PERSISTENCE * len(levels))
        turned = len(paths) == 1 and _has_turned(paths[0][last : at + 1], earlier[0], paths[0][0])
        found |= dict.fromkeys(reached, Outlook(steps[at], scores, forecast, bests[0], turned))
        earlier, last = bests, at
    return found


def _read_instances(
    trial: TrialView, horizon: int, directions: Sequence[Direction]
) -> dict[int, Outlook]:
    """A rung counts instances, and scores the mean of the first so many. Means have no trend."""
    rows = [trial.as_ranked(trial.curve.at(each) or ()) for each in trial.arrivals]
    found = {}
    for level in (each for each in (*rungs_below(horizon), horizon) if each <= len(rows)):
        totals = map(sum, zip(*rows[:level], strict=True))
        means = tuple(map(as_loss, (total / level for total in totals), directions))
        found[level] = Outlook(level, means, means[0], means[0], False)
    return found


def _has_turned(stretch: list[float], best: float, first: float) -> bool:
    """`stretch` runs from the last rung to this one, and `best` is the best loss up to there."""
    if len(stretch) <= _REPORTS_TO_SEE_A_TURN or not all(loss > best for loss in stretch[1:]):
        return False
    moves = [abs(after - before) for before, after in pairwise(stretch)]
    return best == first or stretch[-1] - best >= _MOVES_IN_A_TURN * sum(moves) / len(moves)


def _score(loss: float, best: float, earlier_best: float, momentum: float) -> float:
    gain = earlier_best - best
    level = loss if loss == best else _VALUE_WEIGHT * loss + (1 - _VALUE_WEIGHT) * best
    score = level - (momentum * gain if math.isfinite(gain) else 0)
    return score if math.isfinite(score) else loss


def reached(study: StudyView, trial: TrialView) -> int:
    """Return the trial's last step, or how many instances it has reported."""
    # The core has its twin, but algorithms use only public names.
    return (trial.last_step or trial.start_step) if study.settings.ordered else len(trial.curve)

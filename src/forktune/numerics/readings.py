"""Reading a learning curve at rungs that halve from the horizon."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.view import StudyView


class Reading(NamedTuple):
    """One objective at one rung, in losses."""

    loss: float
    best: float
    earlier_best: float  # As of the last rung.
    stretch: Sequence[float] = ()  # From the last rung to this one.

    def score(self, value_weight: float, momentum: float) -> float:
        """Between the loss and the best, which damps noise, less part of the latest gain."""
        loss, best, gain = self.loss, self.best, self.earlier_best - self.best
        level = loss if loss == best else value_weight * loss + (1 - value_weight) * best
        score = level - (momentum * gain if math.isfinite(gain) else 0)
        return score if math.isfinite(score) else loss


@cache
def rungs_below(horizon: int, most: int) -> tuple[int, ...]:
    """Return the rungs: halved from the top, so the last stretch is as long as all before it.

    >>> rungs_below(50, 6)
    (1, 2, 4, 7, 13, 25)
    """
    return tuple(sorted({-(-horizon // 2**times) for times in range(1, most + 1)} - {horizon}))


def readings(
    study: StudyView, trial: TrialView, levels: Sequence[int]
) -> dict[int, tuple[int, list[Reading]]]:
    """Return the step of the trial's report at each level that it reached, and each objective.

    Among instances a level counts them, and reads the mean of the first so many.
    """
    ordered, steps = study.settings.ordered, trial.curve.steps
    rows = trial.curve.values if ordered else [trial.curve.at(i) or () for i in trial.arrivals]
    columns = zip(zip(*map(trial.as_ranked, rows), strict=True), study.directions, strict=False)
    paths = [[as_loss(value, direction) for value in column] for column, direction in columns]
    found, last, read = {}, -1, [Reading(math.inf, math.inf, math.inf)] * len(paths)
    for level in levels:
        if not ordered and level <= len(rows):
            means = (sum(path[:level]) / level for path in paths)
            found[level] = (level, [Reading(mean, mean, mean) for mean in means])
        elif ordered and level > trial.start_step and (at := bisect_left(steps, level)) < len(rows):
            if at > last:
                parts = zip((path[max(last, 0) : at + 1] for path in paths), read, strict=True)
                read = [Reading(part[-1], min(r.best, *part), r.best, part) for part, r in parts]
            found[level], last = (steps[at], read), at
    return found

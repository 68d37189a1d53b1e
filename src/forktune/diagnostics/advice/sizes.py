"""Advice from the studies in `learn_from`: a best value that moves from one to the next."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from forktune.core.events import Source
from forktune.core.view import StudyView
from forktune.diagnostics.advice.evidence import rank_correlation
from forktune.diagnostics.advice.finding import Finding
from forktune.samplers.models.encoding import is_number

_FEWEST_TRIALS, _FEWEST_BEST, _BEST_SHARE = 8, 3, 0.15
# How well the distance from the best value must predict a trial's rank.
_LEAST_CORRELATION = 0.5
# The factor from the first best value to the last. Two studies show no trend, so they need more.
_OF_SEVERAL, _OF_TWO = 2.0, 3.0


class _Best(NamedTuple):
    """The logarithms of a number in a study's best trials: their middle half, and their median."""

    study: str
    low: float
    middle: float
    high: float


def moving_optimum(view: StudyView) -> Iterator[Finding]:
    for name in dict.fromkeys(name for source in view.sources for name in source.params[0]):
        found = [best for source in view.sources if (best := _best_of(source, name))]
        if len(found) < 2:
            continue
        first, last = sorted((found[0], found[-1]), key=lambda best: best.middle)
        steps = [later.middle - earlier.middle for earlier, later in pairwise(found)]
        is_steady = min(steps) > 0 or max(steps) < 0
        least = math.log(_OF_TWO if len(found) == 2 else _OF_SEVERAL)
        if is_steady and first.high < last.low and last.middle - first.middle >= least:
            listed = ", ".join(f"{math.exp(best.middle):.2g} in {best.study!r}" for best in found)
            yield Finding(
                "moving_optimum",
                f"The best {name} moves across the studies in learn_from: {listed}.",
                "learn_from copies values as they are. If those studies differ in size, give one "
                'study sizes= and target=, and extrapolate() forecasts the value: see "Tune '
                'small, train large" in the manual.',
                name,
            )


def _best_of(source: Source, name: str) -> _Best | None:
    """Return where its best trials had the number, if it is positive and mattered there."""
    given = [
        (params.get(name), rank) for params, rank in zip(source.params, source.ranks, strict=True)
    ]
    pairs = np.array([pair for pair in given if is_number(pair[0])], float).reshape(-1, 2)
    if len(pairs) < _FEWEST_TRIALS or pairs[:, 0].min() <= 0:
        return None
    logs, ranks = np.log(pairs[:, 0]), pairs[:, 1]
    best = logs[: max(int((ranks <= _BEST_SHARE).sum()), _FEWEST_BEST)]
    low, middle, high = np.quantile(best, [0.25, 0.5, 0.75]).tolist()
    mattered = rank_correlation(np.abs(logs - middle), ranks) >= _LEAST_CORRELATION
    return _Best(source.name, low, middle, high) if mattered else None

"""Advice about a region of the space in which trials fail or diverge."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from forktune.analysis.advice.evidence import Evidence
from forktune.analysis.advice.finding import Finding
from forktune.core.records import TrialView
from forktune.core.space import Numeric
from forktune.core.wording import show
from forktune.numerics.arrays import Array, evenly

_FEWEST_FAILURES, _MOST_REGIONS, _MOST_CUTS = 2, 3, 60
# The chance of such a split by luck, for one parameter. It is small, as many cuts are tried.
_CHANCE = 0.004


class _Region(NamedTuple):
    log_chance: float
    name: str
    words: str
    advice: str
    inside: Array


def regions(evidence: Evidence) -> Iterator[Finding]:
    trials = evidence.stopped
    for _ in range(_MOST_REGIONS):
        failed = np.array([evidence.has_failed(trial) for trial in trials], bool)
        if not _FEWEST_FAILURES <= failed.sum() < len(trials):
            return
        found = [
            region for name in evidence.spaces for region in _splits(evidence, trials, name, failed)
        ]
        best = min(found, key=lambda region: region.log_chance, default=None)
        if best is None or best.log_chance > math.log(_CHANCE / len(evidence.spaces)):
            return
        inside = best.inside
        example = next(t for t, is_in in zip(trials, inside & failed, strict=True) if is_in)
        cause = (example.reason or "").partition("\n")[0][:120]
        yield Finding(
            "failures",
            f"With {best.words}, {failed[inside].sum()} of {inside.sum()} trials failed or "
            f"diverged, against {failed[~inside].sum()} of {(~inside).sum()} elsewhere. Trial "
            f"{example.number}: {cause.rstrip('.')}.",
            best.advice,
            best.name,
        )
        trials = [trial for trial, is_in in zip(trials, inside, strict=True) if not is_in]


def _splits(
    evidence: Evidence, trials: list[TrialView], name: str, failed: Array
) -> Iterator[_Region]:
    space, places = evidence.spaces[name], evidence.places(trials, name)
    for index in evenly(np.flatnonzero(failed & ~np.isnan(places)), _MOST_CUTS):
        place, value = places[index], trials[index].params[name]
        shown = f"{value:.4g}" if isinstance(value, float) else show(value)
        sides = [(places == place, f"{name} = {shown}", "Drop that choice, or fix the cause.")]
        if isinstance(space, Numeric):
            sides = [
                (
                    places >= place,
                    f"{name} at {shown} or above",
                    f"Lower its high to below {shown}.",
                ),
                (
                    places <= place,
                    f"{name} at {shown} or below",
                    f"Raise its low to above {shown}.",
                ),
            ]
        for inside, words, advice in sides:
            if failed[inside].mean() >= 0.4 and not inside.all():
                yield _Region(_log_chance(failed, inside), name, words, advice, inside)


def _log_chance(failed: Array, inside: Array) -> float:
    """Return about the log of Fisher's exact p: the chance of so many failures inside by luck."""

    def ways(total: int, chosen: int) -> float:
        return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)

    size, failures, within, hits = len(failed), failed.sum(), inside.sum(), failed[inside].sum()
    if hits * size <= failures * within:
        return 0.0
    counts = range(hits, min(failures, within, hits + 20) + 1)
    terms = [ways(failures, k) + ways(size - failures, within - k) for k in counts]
    return float(np.logaddexp.reduce(terms) - ways(size, within))

"""Advice about the result: a winner that may be lucky, and a search that has stopped improving."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from forktune.analysis.advice.evidence import Evidence
from forktune.analysis.advice.finding import Finding
from forktune.core.results import replicate_scores
from forktune.core.states import TrialState

_LEADERS = 5
# Noise is worth a word once it is this share of the gap between the median trial and the best.
_MATTERS = 0.08
_FEWEST_WITHOUT_GAIN, _SHARE_WITHOUT_GAIN = 30, 0.65
# A gain below this share of that gap is none.
_TRIFLE = 0.002
_REPEATS_OF_THE_BEST = 5


def lead_within_noise(evidence: Evidence) -> Iterator[Finding]:
    complete = [trial for trial in evidence.ranked if trial.state is TrialState.COMPLETE]
    if len(complete) < 2:
        return
    winner, second = complete[:2]
    noise, source = _noise(evidence)
    lead = evidence.loss(second) - evidence.loss(winner)
    if noise > _MATTERS * _gap(evidence) and lead < 2 * math.sqrt(2) * noise:
        yield Finding(
            "noise",
            f"The winner's lead is within the noise: trial {winner.number} leads trial "
            f"{second.number} by {lead:.3g}, and {source} by about {noise:.3g}.",
            "Check the best few with study.validate, or score on more data or more seeds.",
        )


def stalled(evidence: Evidence) -> Iterator[Finding]:
    complete = [trial for trial in evidence.ranked if trial.state is TrialState.COMPLETE]
    if not complete:
        return
    best, numbers = evidence.loss(complete[0]), sorted(trial.number for trial in evidence.ranked)
    about_best = best + _TRIFLE * _gap(evidence)
    level = [trial.number for trial in complete if evidence.loss(trial) <= about_best]
    first = min(level)
    since = sum(number > first for number in numbers)
    # By luck alone, the best of a random search is often among its first trials.
    needed = _SHARE_WITHOUT_GAIN if len(level) > _REPEATS_OF_THE_BEST else 0.97
    if since >= max(_FEWEST_WITHOUT_GAIN, needed * len(numbers)):
        yield Finding(
            "stalled",
            f"The search has stopped improving: trial {first} was already at about the best "
            f"value, {evidence.value(best):.6g}, and {since} trials since have added nothing.",
            "Stop here, or change the search: widen the ranges, or add a parameter.",
        )


def _gap(evidence: Evidence) -> float:
    """Return how far the median trial is behind the best, at equal training."""
    trials = sorted(evidence.ranked, key=lambda trial: trial.number)[:200]
    if all(trial.state is TrialState.COMPLETE for trial in trials):
        losses = list(map(evidence.loss, trials))
    else:
        step = min(trial.last_step or 0 for trial in trials)
        points = filter(None, (trial.curve.first_from(step) for trial in trials))
        losses = [evidence.value(point.values[0]) for point in points] or [0.0]
    # Of the first trials, since a sampler that homes in brings the median close to the best.
    return max(statistics.median(losses[:15]), statistics.median(losses)) - min(losses)


def _noise(evidence: Evidence) -> tuple[float, str]:
    """Return the deviation of a score by chance, and words for how that is known."""
    view, leaders = evidence.view, evidence.ranked[:_LEADERS]
    if view.settings.replicates > 1 or not view.settings.ordered:
        rows = [replicate_scores(view, t) if t.is_fan else t.curve.values for t in leaders]
        whole = [[each[0] for each in row if each] for row in rows if len(row) == len(rows[0])]
        if len(table := [row for row in whole if len(row) == len(rows[0]) > 1]) > 1:
            # Seeds and instances are paired, so what they do to every trial alike is no noise.
            paired = np.array(table) - np.mean(table, axis=0)
            variance = paired.var(axis=1, ddof=1).sum() / (len(table) - 1) / len(rows[0])
            return math.sqrt(variance), "a mean varies with its seeds or instances"
    if noise := statistics.median(map(evidence.noise, leaders)):
        return noise, "a report varies from one to the next"
    repeats: dict[str, list[float]] = defaultdict(list)
    for trial in evidence.ranked:
        if trial.state is TrialState.COMPLETE and trial.params:
            repeats[repr(sorted(trial.params.items()))].append(evidence.loss(trial))
    if variances := [statistics.variance(each) for each in repeats.values() if len(each) > 1]:
        return math.sqrt(statistics.mean(variances)), "trials with the same parameters differ"
    if (fit := evidence.fit) and fit.size >= 30 and fit.explained < 0.05 and not leaders[0].curve:
        spread = statistics.stdev(map(evidence.loss, evidence.ranked))
        return spread, "results, which the parameters do not explain, vary"
    return 0.0, ""

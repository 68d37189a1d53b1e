"""Advice about the result: a winner that may be lucky, and what more budget would gain."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from forktune.core import standings
from forktune.core.lookup import lineage
from forktune.core.states import TrialState
from forktune.core.wording import show
from forktune.diagnostics.advice.evidence import Evidence
from forktune.diagnostics.advice.finding import Finding
from forktune.diagnostics.advice.prospect import last_gain, prospect, score_noise

_LEADERS = 5
# Noise is worth a word once it is this share of the gap between the median trial and the best.
_MATTERS = 0.08
# Before so many full runs, results that are level may be so by luck.
_FEWEST_RUNS = 20


def lead_within_noise(evidence: Evidence) -> Iterator[Finding]:
    view, winner = evidence.view, standings.best(evidence.view)
    if not (evidence.ranked and winner and standings.has_result(view, winner)):
        return
    # A trial and its forks share most of their luck.
    root = lineage(view, winner)[0]
    rivals = (t for t in standings.ordered(view) if lineage(view, t)[0] is not root)
    second = next(rivals, None)
    if not (second and second.feasible and standings.has_result(view, second)):
        return
    noise, source = _noise(evidence)
    if winner is not root:  # A schedule may have calmed the curve.
        noise, source = score_noise(view, winner), "its score varies"
    lead = evidence.loss(second) - evidence.loss(winner)
    if noise > _MATTERS * _gap(evidence) and 0 <= lead < 2 * math.sqrt(2) * noise:
        yield Finding(
            "noise",
            f"The winner's lead is within the noise: trial {winner.number} leads trial "
            f"{second.number} by {lead:.3g}, and {source} by about {noise:.3g}.",
            "Check the best few with study.validate, or score on more data or more seeds.",
        )


def more_budget(evidence: Evidence) -> Iterator[Finding]:
    view = evidence.view
    if not ((more := prospect(view)) and (best := standings.best(view))):
        return
    value = show(evidence.value(evidence.loss(best)))
    full_run = (view.horizon or standings.reached(view, best)) if best.curve else 1
    has_run_long = view.steps_spent >= _FEWEST_RUNS * full_run * view.settings.replicates
    # A sampler that has homed in makes its best trials level too, so the last doubling must agree.
    has_stood = 2 * last_gain(view).spent_at_ending <= view.steps_spent
    if more.most <= more.noise and has_stood and (has_run_long or not more.most):
        yield Finding(
            "stalled",
            "Twice the budget would gain nothing beyond the noise: the best trials are level, at "
            f"about {value}.",
            "Stop here, or change the search: widen the ranges, or add a parameter.",
        )
        return
    advice = "Raise the run's limit if that is worth the cost."
    yield Finding(
        "budget",
        f"Twice the budget would improve the best value of {value} by about "
        f"{_roughly(more.expected)}, and probably by under {_roughly(more.most)}.",
        advice if more.expected > more.noise else "That is less than the best value's own noise.",
    )


def _roughly(gain: float) -> str:
    return f"{float(f'{gain:.1g}'):g}"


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
        rows = [view.scored(t).own_values if t.is_fan else t.curve.values for t in leaders]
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
    model = None if leaders[0].curve or len(evidence.complete) < 30 else evidence.late_model
    if model and model.explained < 0.05:
        spread = statistics.stdev(map(evidence.loss, evidence.ranked))
        return spread, "results, which the parameters do not explain, vary"
    return 0.0, ""

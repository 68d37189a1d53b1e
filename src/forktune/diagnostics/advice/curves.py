"""Advice from the shape of the learning curves: about the horizon, and about early pruning."""

import math
from collections.abc import Iterator

import numpy as np

from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.diagnostics.advice.evidence import Evidence, rank_correlation
from forktune.diagnostics.advice.finding import Finding

_LEADERS, _FEWEST_LEADERS, _FEWEST_REPORTS = 5, 2, 5
_MOST_SEARCHED = 300
# As shares of a curve's whole gain: what its last quarter adds, and what it loses after its best.
_STILL_GAINING, _LOST_AGAIN = 0.07, 0.04
_DEVIATIONS = 3.0
_FEWEST_COMPARED = 10


def still_improving(evidence: Evidence) -> Iterator[Finding]:
    horizon, unit = evidence.view.horizon, evidence.view.unit
    complete = [t for t in _with_curves(evidence) if t.state is TrialState.COMPLETE]
    leaders = [t for t in complete[:_LEADERS] if (t.last_step or 0) >= (horizon or 0)]
    if len(leaders) < _FEWEST_LEADERS:
        return
    gains, wholes, errors = np.array([_late_gain(evidence, trial) for trial in leaders]).T
    gain, whole = np.median(gains), np.median(wholes)
    error = np.sqrt(np.mean(errors**2) / len(leaders))
    if whole > 0 and gain > max(_STILL_GAINING * whole, _DEVIATIONS * error):
        end = horizon or leaders[0].last_step or 0
        yield Finding(
            "still_improving",
            f"The best {len(leaders)} trials were still improving at the horizon: they gained "
            f"{gain:.3g} in the last quarter, which is {gain / whole:.0%} of all their gain.",
            f"Raise the horizon, say to {unit} {2 * end}. The best trials then train on from "
            "their checkpoints.",
        )


def overfitting(evidence: Evidence) -> Iterator[Finding]:
    view = evidence.view
    leaders = sorted(_with_curves(evidence), key=lambda t: evidence.curve(t)[1].min())[:_LEADERS]
    turns = [turn for trial in leaders if (turn := _turn(evidence, trial))]
    if len(turns) < max(_FEWEST_LEADERS, len(leaders) / 2):
        return
    step, loss = np.median(turns, axis=0)
    remedy = f"Lower the horizon to about {math.ceil(1.25 * step)}"
    if view.settings.score == "last":
        remedy += ', or use a new study with score="best", which keeps the weights of the best step'
    yield Finding(
        "overfitting",
        f"{len(turns)} of the best {len(leaders)} trials overfit: they were at their best near "
        f"{view.unit} {step:.0f}, and then got worse by {loss:.3g}.",
        f"{remedy}.",
    )


def misleading_start(evidence: Evidence) -> Iterator[Finding]:
    view, trials = evidence.view, evidence.ranked
    end = view.horizon or max((trial.last_step or 0 for trial in trials), default=0)
    for late in (end, -(-end // 2), -(-end // 4)):
        far = [trial for trial in trials if (trial.last_step or 0) >= late][:_MOST_SEARCHED]
        if len(far) >= _FEWEST_COMPARED:
            break
    else:
        return
    early = max(end // 10, 1)
    if not view.settings.ordered or 3 * early > late:
        return
    pairs = [(trial.curve.first_from(early), trial.curve.first_from(late)) for trial in far]
    values = [(a.values[0], b.values[0]) for a, b in pairs if a and b and 2 * a.step <= b.step]
    if len(values) < _FEWEST_COMPARED:
        return
    before, after = np.array(values).T
    correlation = rank_correlation(before, after)
    if np.std(after) < _DEVIATIONS * np.median([evidence.noise(trial) for trial in far[:30]]):
        return  # The late ranks are themselves noise.
    highest = math.tanh(
        math.atanh(np.clip(correlation, -0.999, 0.999)) + 2 / math.sqrt(len(values) - 3)
    )
    # Survivors of pruning were all good early, which hides the correlation that there is.
    if highest < (0.6 if len(far) >= 0.7 * min(len(trials), _MOST_SEARCHED) else 0.1):
        yield Finding(
            "early_ranks",
            f"Early ranks do not predict late ones: over {len(values)} trials, their correlation "
            f"between {view.unit} {early} and {view.unit} {late} is {correlation:.2f}.",
            f"Do not prune early here. Judge from about {view.unit} {max(end // 3, 2)} on, with "
            "min_resource= or warmup=.",
        )


def _with_curves(evidence: Evidence) -> list[TrialView]:
    trials = evidence.ranked[:_MOST_SEARCHED]
    return [trial for trial in trials if len(evidence.curve(trial)[0]) >= _FEWEST_REPORTS]


def _late_gain(evidence: Evidence, trial: TrialView) -> tuple[float, float, float]:
    """Return its gain over the last quarter, its whole gain, and the first's standard error."""
    steps, losses = evidence.curve(trial)
    size = max(round(len(steps) / 4) + 1, 3)
    x = (steps[-size:] - steps[-size:].mean()) / (steps[-1] / 4)
    return (
        -(x @ losses[-size:]) / (x @ x),
        losses[0] - losses[-2:].mean(),
        evidence.noise(trial) / math.sqrt(x @ x),
    )


def _turn(evidence: Evidence, trial: TrialView) -> tuple[float, float] | None:
    """Return the step of its best and what it lost after, if that was early and more than noise."""
    steps, losses = evidence.curve(trial)
    width = max(len(losses) // 7, 1)
    smooth = np.convolve(losses, np.ones(width) / width, "valid")
    step, lost = steps[smooth.argmin() + width // 2], smooth[-1] - smooth.min()
    noise = evidence.noise(trial) * math.sqrt(2 / width)
    is_clear = lost > max(_LOST_AGAIN * (losses[0] - smooth.min()), _DEVIATIONS * noise, 0)
    return (
        (step, lost) if is_clear and step <= 0.75 * (evidence.view.horizon or steps[-1]) else None
    )

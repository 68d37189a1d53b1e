"""Which way a ramp should move the parameters: by its probes, or else by what the search shows."""

import math
from bisect import bisect_left, bisect_right
from statistics import StatisticsError, correlation, median

from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.space import Numeric
from forktune.core.view import StudyView
from forktune.numerics.noise import late_noise
from forktune.schedulers.auto.experiments import Direction, Experiment, Outcome, Tuned, forkable


def by_probes(study: StudyView, probes: list[Experiment], objective_index: int) -> Direction:
    """Return the way that helped for each parameter, further for those that helped more."""
    helped: dict[str, float] = {}
    for probe in probes:
        [(name, sign)], gains = probe.direction, Outcome(study, probe, objective_index).gains()
        if gains and gains[-1] > abs(helped.get(name, 0)):
            helped[name] = sign * gains[-1]
    return _joined(helped)


def by_pace(study: StudyView, root: TrialView, objective_index: int) -> Direction:
    """Return the way towards the values that learnt most slowly, if any clearly did.

    What makes a run learn fast, such as a high rate, is mostly what keeps it unsteady at its end.
    """
    bests = [(trial, min(losses)) for trial, losses in _first_curves(study, objective_index)]
    slower = {}
    for name in forkable(study, root):
        given = [(trial.params.get(name), best) for trial, best in bests]
        pairs = [(value, best) for value, best in given if isinstance(value, int | float)]
        if isinstance(root.spaces[name], Numeric):
            slower[name] = _standard_errors(pairs)
    is_clear = any(abs(each) > Tuned.STANDARD_ERRORS for each in slower.values())
    return _joined(slower) if is_clear else ()


def would_hide_a_probe(study: StudyView, trial: TrialView, objective_index: int) -> bool:
    """Whether its reports vary so much that a probe's one reading would be luck."""
    losses = _losses(study, trial, objective_index)
    starts = [each[0] for _, each in _first_curves(study, objective_index)]
    if not (losses and starts and (noise := late_noise(losses))):
        return False
    return noise > Tuned.MOST_NOISE * (median(starts) - min(losses))


def _joined(evidence: dict[str, float]) -> Direction:
    most = max(map(abs, evidence.values()), default=0)
    joining = (name for name, each in evidence.items() if abs(each) >= Tuned.WORTH_JOINING * most)
    return tuple((name, round(evidence[name] / most, 2)) for name in joining)


def _first_curves(study: StudyView, objective_index: int) -> list[tuple[TrialView, list[float]]]:
    roots = (t for t in study.trials[: Tuned.TRIALS_READ] if t.parent is None and t.counts)
    return [(trial, found) for trial in roots if (found := _losses(study, trial, objective_index))]


def _losses(study: StudyView, trial: TrialView, objective_index: int) -> list[float]:
    sign = as_loss(1.0, study.directions[objective_index])
    values = (sign * each[objective_index] for each in trial.curve.values)
    return list(filter(math.isfinite, values))


def _standard_errors(pairs: list[tuple[float, float]]) -> float:
    """Return their rank correlation, in units of what luck alone gives."""

    def ranks(values: list[float]) -> list[int]:
        ordered = sorted(values)
        return [bisect_left(ordered, each) + bisect_right(ordered, each) for each in values]

    try:
        found = correlation(ranks([x for x, _ in pairs]), ranks([y for _, y in pairs]))
    except StatisticsError:  # There are too few, or all are equal.
        return 0.0
    return found * math.sqrt(len(pairs) - 1)

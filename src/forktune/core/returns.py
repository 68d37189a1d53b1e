"""Which report a returned value belongs to."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from forktune.core.curve import Point
from forktune.core.records import Scored, TrialView
from forktune.core.view import StudyView

Values: TypeAlias = tuple[float, ...]

# A value may have been through single precision on one of its two ways.
_ROUNDING = 2.0**-22


def report_behind(view: StudyView, trial: TrialView, replicate: int, values: Values) -> int | None:
    """Return the step of the replicate's latest report with these values, if there is one."""
    if not view.settings.ordered:
        replica = trial.replicas[replicate]
        return replica.last_step if _equal(view.reported_score(replica) or (), values) else None
    tests: tuple[Callable[[Values, Values], bool], ...] = (_equal, _close)
    for matches in tests:
        for point in _latest_first(view, trial, replicate):
            if matches(point.values, values):
                return point.step
    return None


def is_unreported(view: StudyView, trial: TrialView, replicate: int, values: Values) -> bool:
    """Whether a replicate that has made reports returned none of them."""
    has_reports = bool(trial.replicas[replicate].curve)
    return has_reports and report_behind(view, trial, replicate, values) is None


def scored_by_returns(view: StudyView, trial: TrialView, values: Values) -> Scored:
    """Return the score of a trial that is complete with `values`.

    A value that equals a report is that report's. Any other belongs to the last.
    """
    own_values = tuple(each.result for each in trial.replicas) if trial.is_fan else (values,)
    lasts = tuple(each.last_step or each.start_step for each in trial.replicas)
    found = [
        report_behind(view, trial, n, own) if own else None for n, own in enumerate(own_values)
    ]
    steps = tuple(last if at is None else at for at, last in zip(found, lasts, strict=True))
    is_inherited = trial.last_step is None and any(at is not None for at in found)
    step = max(steps) if steps != lasts or is_inherited else trial.last_step
    pairs = zip(trial.replicas, found, strict=True)
    trained_on = any(replica.trained_on and at is None for replica, at in pairs)
    return Scored(step if view.settings.ordered else None, values, steps, own_values, trained_on)


def reporter_of(view: StudyView, trial: TrialView, replicate: int, step: int) -> TrialView:
    """Return the trial, or the ancestor that made its report at `step`."""
    while trial.parent is not None and (start := trial.replicas[replicate].start_step):
        if step > start:
            break
        trial = view.trials[trial.parent]
    return trial


def _latest_first(view: StudyView, trial: TrialView, replicate: int) -> Iterator[Point]:
    """Its reports, then those of its ancestors that its weights have been through."""
    until = trial.replicas[replicate].last_step or 0
    while True:
        replica = trial.replicas[replicate]
        points = map(Point, reversed(replica.curve.steps), reversed(replica.curve.values))
        yield from (point for point in points if point.step <= until)
        if trial.parent is None or not replica.start_step:
            return
        trial, until = view.trials[trial.parent], replica.start_step


def _equal(one: Values, other: Values) -> bool:
    return one == other or repr(one) == repr(other)  # As text, which takes NaN for itself.


def _close(one: Values, other: Values) -> bool:
    return all(math.isclose(a, b, rel_tol=_ROUNDING) for a, b in zip(one, other, strict=True))

"""Folding which report scores a trial: its peak, its constraints, and what it ends with."""

import math

from forktune.core import events, returns
from forktune.core.curve import Point
from forktune.core.ranking import RankKey, rank_key
from forktune.core.records import Scored, TrialView, violation_of, worst_of
from forktune.core.standings import result_constraints
from forktune.core.states import TrialState
from forktune.core.view import StudyView


def find_peak(view: StudyView, trial: TrialView, step: int | None = None) -> None:
    """Update the best report after a change at `step`, or else anywhere.

    The best is the nearest to meeting all constraints, then by value, then the earliest.
    """
    if view.settings.score != "best" or not (curve := trial.curve):
        return

    def key(point: Point) -> tuple[int, float, RankKey, int]:
        known = trial.constraints_at(trial.steps_at(point.step)) if trial.constraints else {}
        rank = rank_key(point.values[0], view.directions[0])
        return (-len(known), violation_of(known), rank, point.step)

    def best(*points: Point | None) -> Point | None:
        usable = (point for point in points if point and not math.isnan(point.values[0]))
        return min(usable, key=key, default=None)

    if step != curve.steps[-1]:
        trial.settled_peak = best(*map(Point, curve.steps[:-1], curve.values))
    elif len(curve) > 1:
        trial.settled_peak = best(trial.settled_peak, Point(curve.steps[-2], curve.values[-2]))
    trial.peak = best(trial.settled_peak, Point(curve.steps[-1], curve.values[-1]))


def constraint_set(view: StudyView, event: events.ConstraintSet) -> None:
    trial, name, value = view.trials[event.trial], event.name, event.value
    replica = trial.replicas[event.replicate]
    replica.constraints[name] = replica.carried[name] = value
    if event.report and replica.constraints_by_step is None:
        earlier = {key: each for key, each in replica.constraints.items() if key != name}
        replica.constraints_by_step = dict.fromkeys(replica.curve.steps, earlier)
    step = replica.last_step if event.report == "last" else None
    if step is not None and (by_step := replica.constraints_by_step) is not None:
        by_step[step] = by_step.get(step, {}) | {name: value}
        is_again, replica.trailing[name] = name in replica.trailing, step
        if is_again and name not in view.constraints_after_each_report:
            _carry_no_further(view, name)
        elif name in view.constraints_after_each_report:  # The next report will have its own.
            del replica.carried[name]
    setters = view.constraint_names.setdefault(name, set())
    fingerprint = trial.code.fingerprint if trial.code else None
    if trial.source != "added" and fingerprint not in setters:
        setters.add(fingerprint)
        for other in view.trials:  # Those that lack it now rank otherwise.
            view.touch(other)
    _take_constraints(view, trial, worst_of(each.constraints for each in trial.replicas))
    if step is not None:
        find_peak(view, trial, step)
    if trial.state.finished:
        _take_constraints(view, trial, result_constraints(view, trial))


def _carry_no_further(view: StudyView, name: str) -> None:
    """It turns out to be measured after each report, so no later report was known to have it."""
    view.constraints_after_each_report.add(name)
    for trial in view.trials:
        for replica in (each for each in trial.replicas if name in each.trailing):
            replica.carried.pop(name, None)
            for step, named in (replica.constraints_by_step or {}).items():
                if step > replica.trailing[name]:
                    named.pop(name, None)
            find_peak(view, trial)
            view.touch(trial)
            if trial.state.finished:
                _take_constraints(view, trial, result_constraints(view, trial))


def note_ending(view: StudyView, trial: TrialView, event: events.Ended | events.Added) -> None:
    """Pin the trial's result, before it is moved to its final state."""
    scored, values = view.scored(trial), event.values
    is_peak = bool(view.scores_by_peak and trial.peak and trial.peak.values == values)
    if isinstance(event, events.Ended) and event.falls_back:
        scored = scored if is_peak or not trial.earlier else trial.earlier.scored
    elif event.state is TrialState.COMPLETE and values:
        scored = scored if is_peak else returns.scored_by_returns(view, trial, values)
        if trial.source != "added" and any(replica.curve for replica in trial.replicas):
            view.unreported_returns += 1 if _is_unreported(view, trial, scored) else -1
    trial.ending, trial.spent_at_ending = scored._replace(values=values), view.steps_spent


def note_ended(view: StudyView, trial: TrialView) -> None:
    """Samplers learn from an ended trial's score, so its constraints become that score's."""
    if trial.constraints:
        _take_constraints(view, trial, result_constraints(view, trial))


def rescore(view: StudyView) -> None:
    """Rank every report again, now that the direction is another."""
    view.drop_rankings()
    for trial in view.trials:
        was_peak = trial.peak and trial.peak.values == trial.final_values
        find_peak(view, trial)
        if was_peak and trial.peak:
            trial.ending = trial.scored_at(trial.peak.step)
            note_ended(view, trial)


def _is_unreported(view: StudyView, trial: TrialView, scored: Scored) -> bool:
    own = enumerate(scored.own_values)
    return any(values and returns.is_unreported(view, trial, n, values) for n, values in own)


def _take_constraints(view: StudyView, trial: TrialView, constraints: dict[str, float]) -> None:
    trial.constraints, trial.violation = constraints, violation_of(constraints)
    view.rerank(trial)
    view.touch(trial)

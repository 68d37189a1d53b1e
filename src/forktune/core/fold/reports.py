"""Folding reports, and what they cost."""

import math

from forktune.core import events, standings
from forktune.core.decisions import CONTINUE
from forktune.core.fold.checkpoints import keep
from forktune.core.fold.moves import settle
from forktune.core.ranking import rank_key
from forktune.core.records import (
    Attempt,
    Point,
    TrialView,
)
from forktune.core.view import StudyView


def reported(view: StudyView, event: events.Reported) -> None:
    trial, step = view.trials[event.trial], event.step
    replica = trial.replicas[event.replicate]
    attempt = replica.attempts[-1]
    view.steps_spent += attempt.charge_for(step)
    attempt.trained += attempt.steps_to(step)
    attempt.last_step = replica.last_step = step
    attempt.decision, attempt.reported_at = CONTINUE, view.time
    _charge_report(view, trial, attempt, event)
    if attempt.instances is not None:
        attempt.instances.add(step)
    replica.curve.put(step, event.values)
    if event.metrics:
        replica.metrics[step] = event.metrics
    if event.checkpoint:
        keep(view, attempt, event.checkpoint)
    if not trial.is_fan:
        curve_moved(view, trial, step)


def _charge_report(
    view: StudyView, trial: TrialView, attempt: Attempt, event: events.Reported
) -> None:
    cost = event.cost
    if cost is not None:
        view.has_stated_costs = True
    if (seconds := event.seconds) is not None:
        if event.startup:
            attempt.startup = event.startup
            seconds += event.startup
            trial.startup_cost += event.startup if cost is None else 0
            trial.startup_seconds += event.startup
        attempt.seconds = (attempt.seconds or 0) + seconds
        trial.seconds += seconds
        view.seconds_spent += seconds
    cost = (seconds or 0) if cost is None else cost
    trial.cost += cost
    view.cost_spent += cost


def spent(view: StudyView, event: events.Spent) -> None:
    trial = view.trials[event.trial]
    attempt = trial.replicas[event.replicate].attempts[-1]
    attempt.seconds = (attempt.seconds or 0) + event.seconds
    trial.seconds += event.seconds
    view.seconds_spent += event.seconds
    if not view.has_stated_costs:
        trial.cost += event.seconds
        view.cost_spent += event.seconds


def aggregated(view: StudyView, event: events.Aggregated) -> None:
    trial, step = view.trials[event.trial], event.step
    trial.curve.put(step, event.values)
    curve_moved(view, trial, step)
    if view.settings.ordered:
        trial.last_step = trial.curve.steps[-1]
    if event.steps:
        if set(event.steps) != {step}:
            trial.uneven_steps[step] = event.steps
        trial.synced_through, trial.held_for = max(event.steps), None
        for replica, own_step in zip(trial.replicas, event.steps, strict=True):
            replica.held, replica.meetings[own_step] = False, step
        settle(view, trial)


def curve_moved(view: StudyView, trial: TrialView, step: int) -> None:
    trial.last_step = step
    if not view.settings.ordered:
        trial.arrivals[step] = None
    if view.settings.score == "best":
        _find_peak(view, trial, step)
    view.rerank(trial, trial.step_before(step), step)
    view.touch(trial)
    if trial.stands_on_earlier and trial.earlier and step > trial.earlier.step:
        trial.stands_on_earlier = False
        standings.recount(view)


def _find_peak(view: StudyView, trial: TrialView, step: int) -> None:
    """Update the best report after one at `step`. Of equal ones, the earliest is the best."""
    curve, peak = trial.curve, trial.peak
    if peak and peak.step == step:  # It was reported again, maybe with another value.
        points = list(map(Point, curve.steps, curve.values))
    else:
        points = list(filter(None, [peak, curve.first_from(step)]))
    trial.peak = min(
        (point for point in points if not math.isnan(point.values[0])),
        key=lambda point: (rank_key(point.values[0], view.directions[0]), point.step),
        default=None,
    )

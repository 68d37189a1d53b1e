"""Folding reports, and what they cost."""

from forktune.core import events
from forktune.core.aggregate import combine
from forktune.core.decisions import CONTINUE
from forktune.core.fold.checkpoints import forget, keep
from forktune.core.fold.moves import settle
from forktune.core.fold.scores import find_peak
from forktune.core.records import Attempt, TrialView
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
    if replaces := replica.curve.at(step) not in (None, event.values):
        _replace_report(trial, event.replicate, step)
    replica.curve.put(step, event.values)
    if event.metrics:
        replica.metrics[step] = event.metrics
    if event.learning_rate is not None:
        replica.rates[step] = event.learning_rate
    if replica.constraints_by_step is not None:
        replica.constraints_by_step[step] = dict(replica.carried)
    if event.checkpoint:
        keep(view, attempt, event.checkpoint)
        if event.digest or (files := event.checkpoint.files):
            replica.digests[step] = event.digest or f"files {sum(crc for *_, crc in files)}"
    if not trial.is_fan:
        curve_moved(view, trial, step)
    elif replaces:
        _combine_again(view, trial, event.replicate, step)


def _combine_again(view: StudyView, trial: TrialView, replicate: int, step: int) -> None:
    """Where the fan met at different steps, no later meeting takes the new report in."""
    for met_at, steps in trial.uneven_steps.items():
        if steps[replicate] == step:
            rows = [*filter(None, trial.scored_at(met_at).own_values)]
            trial.curve.put(met_at, combine(rows, view.settings.aggregate, view.directions))
            curve_moved(view, trial, met_at)
            trial.last_step = trial.curve.steps[-1]


def _replace_report(trial: TrialView, replicate: int, step: int) -> None:
    """Another model has reached this step, so nothing of the first may stay paired with it."""
    replica = trial.replicas[replicate]
    replica.metrics.pop(step, None)
    if checkpoint := replica.checkpoints.get(step):
        forget(replica, step, checkpoint)
    if trial.earlier and trial.earlier.scored.own_steps[replicate] == step:
        trial.earlier, trial.keeps_earlier_result = None, False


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
    if event.steps and set(event.steps) != {step}:
        trial.uneven_steps[step] = event.steps
    trial.curve.put(step, event.values)
    curve_moved(view, trial, step)
    if view.settings.ordered:
        trial.last_step = trial.curve.steps[-1]
    if event.steps:
        trial.synced_through, trial.held_for = max(event.steps), None
        for replica, own_step in zip(trial.replicas, event.steps, strict=True):
            replica.held, replica.meetings[own_step] = False, step
        settle(view, trial)


def curve_moved(view: StudyView, trial: TrialView, step: int) -> None:
    trial.last_step = step
    if not view.settings.ordered:
        trial.arrivals[step] = None
    find_peak(view, trial, step)
    view.rerank(trial, trial.step_before(step), step)
    view.touch(trial)
    if trial.keeps_earlier_result and trial.earlier and step > trial.earlier.step:
        trial.keeps_earlier_result = False

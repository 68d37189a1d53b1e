"""Folding the events that make a trial and give it its parameters."""

from typing import Any

import msgspec

from forktune.core import calls, events
from forktune.core.curve import Curve
from forktune.core.errors import StorageError
from forktune.core.fold import scores
from forktune.core.fold.moves import move
from forktune.core.fold.reports import curve_moved
from forktune.core.fold.sizes import give_size
from forktune.core.records import Replica, TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView


def attr_bytes(trial: TrialView, name: str, value: Any) -> int:
    """The size of the trial's attributes once this one is set."""
    old = len(msgspec.json.encode({name: trial.attrs[name]})) if name in trial.attrs else 0
    return trial.attr_bytes - old + len(msgspec.json.encode({name: value}))


def _add_trial(view: StudyView, number: int) -> TrialView:
    if number != len(view.trials):
        raise StorageError(f"Trial {number} was created after {len(view.trials)} trials.")
    horizon = rerun.horizons[number] if (rerun := view.settings.rerun) else None
    replicas = [Replica(own_horizon=horizon) for _ in range(view.settings.replicates)]
    trial = TrialView(number, replicas, replicas[0].curve if len(replicas) == 1 else Curve())
    view.trials.append(trial)
    view.by_state[TrialState.WAITING][number] = trial
    return trial


def created(view: StudyView, event: events.Created) -> None:
    trial = _add_trial(view, event.trial)
    trial.ticket = event.ticket
    if view.first_sampled is None:
        view.first_sampled = trial.number
    view.touch(trial)


def enqueued(view: StudyView, event: events.Enqueued) -> None:
    trial = _add_trial(view, event.trial)
    trial.params, trial.source = dict(event.params), "enqueued"
    view.enqueued[event.trial] = None
    _note_call(view, trial, calls.of_enqueue(event.params, event.size), event.token)
    give_size(trial, event.size)


def added(view: StudyView, event: events.Added) -> None:
    trial = _add_trial(view, event.trial)
    give_size(trial, event.size)
    trial.params, trial.source, trial.horizon = dict(event.params), "added", view.horizon_of(trial)
    for name, value in (event.constraints or {}).items():
        scores.constraint_set(view, events.ConstraintSet(event.trial, name, value))
    for step, values in zip(event.steps, event.reports, strict=True):
        trial.curve.put(step, values)
        curve_moved(view, trial, step)
    if not trial.is_fan:
        trial.replicas[0].last_step = trial.last_step
    scores.note_ending(view, trial, event)
    move(view, trial, event.state, event.reason, steered=True)
    if event.state is TrialState.FAILED:
        trial.failure = events.Failure(event.reason or "")
    _note_call(view, trial, event.call, event.token)
    view.boundary_position = view.position + 1


def _note_call(view: StudyView, trial: TrialView, call: str, token: str) -> None:
    view.calls.setdefault(call, []).append(trial.number)
    view.enqueues[token] = trial.number


def forked(view: StudyView, event: events.Forked) -> None:
    parent = view.trials[event.parent]
    if event.trial < len(view.trials):  # A branch, which keeps its own size and place in line.
        child = view.trials[event.trial]
    else:
        child = _add_trial(view, event.trial)
        child.source, view.ready[child.number] = "forked", None
        give_size(child, parent.size)
    parent.children.append(child.number)
    child.origin, child.reason = event, event.reason
    child.params, child.spaces = parent.params | event.mutation, dict(parent.spaces)
    if event.checkpoints:
        steps = parent.steps_at(event.parent_step)
        child.start_step, child.synced_through = event.parent_step, max(steps)
        child.donor_starts = tuple(each.start_step for each in parent.replicas)
        for replica, checkpoint, step in zip(child.replicas, event.checkpoints, steps, strict=True):
            replica.inherited, replica.start_step = checkpoint, step
    view.forks += 1
    view.cold_forks += not event.checkpoints
    if event.call and event.token:
        _note_call(view, child, event.call, event.token)
        child.protected, child.finishing_from = True, child.start_step
    view.user_forks += bool(event.call)


def param_set(view: StudyView, event: events.ParamSet) -> None:
    trial = view.trials[event.trial]
    if event.name not in trial.params and view.settings.ordered:
        starts = [each.attempts[-1].start_step for each in trial.replicas if each.running]
        if step := max(starts, default=0):
            trial.late_params[event.name] = step
    trial.params[event.name], trial.spaces[event.name] = event.value, event.space
    trial.guide = event.guide or trial.guide
    view.param_since.setdefault(event.name, len(view.trials))
    if event.by_default and view.baseline is None and event.name not in trial.late_params:
        view.baseline, trial.protected = trial.number, True
    view.touch(trial)


def attr_set(view: StudyView, event: events.AttrSet) -> None:
    trial = view.trials[event.trial]
    trial.attr_bytes = attr_bytes(trial, event.name, event.value)
    trial.attrs[event.name] = event.value


def refunded(view: StudyView, event: events.Refunded) -> None:
    for number in event.trials:
        view.trials[number].refunded = True
        view.touch(view.trials[number])
    view.roots -= len(event.trials)
    # A script that was broken at first still gets to try its defaults.
    if view.first_sampled in event.trials:
        view.first_sampled = None
    if view.baseline in event.trials:
        view.baseline = None

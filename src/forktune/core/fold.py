"""How each event changes the view."""

from collections.abc import Callable
from typing import Any

import msgspec

from forktune.core import events
from forktune.core.decisions import CONTINUE, AnyDecision, Fork, Pause, Prune, Restart, Spawn
from forktune.core.errors import StorageError
from forktune.core.events import Checkpoint, Event
from forktune.core.records import Attempt, AttemptId, Curve, Replica, TrialView
from forktune.core.results import next_leaders, progress_key
from forktune.core.states import TRANSITIONS, TrialState
from forktune.core.view import Holder, StudyView


def apply(view: StudyView, event: Event) -> None:
    _HANDLERS[type(event)](view, event)
    view.position += 1


def attr_bytes(trial: TrialView, name: str, value: Any) -> int:
    """The size of the trial's attributes once this one is set."""
    old = len(msgspec.json.encode({name: trial.attrs[name]})) if name in trial.attrs else 0
    return trial.attr_bytes - old + len(msgspec.json.encode({name: value}))


def _move(view: StudyView, trial: TrialView, state: TrialState, reason: str | None) -> None:
    if state not in TRANSITIONS[trial.state]:
        raise StorageError(f"Trial {trial.number} cannot go from {trial.state} to {state}.")
    _dequeue(view, trial)
    del view.by_state[trial.state][trial.number]
    view.by_state[state][trial.number] = trial
    trial.state, trial.reason = state, reason
    view.touch(trial)


def _dequeue(view: StudyView, trial: TrialView) -> None:
    for queue in (view.released, view.ready, view.enqueued):
        queue.pop(trial.number, None)


def _settle(view: StudyView, trial: TrialView, reason: str | None = None) -> None:
    """A trial runs while any replicate does, and is first in line while any needs a worker."""
    replicas = trial.replicas
    busy = any(each.running for each in replicas) or all(each.result for each in replicas)
    state = TrialState.RUNNING if busy else TrialState.WAITING
    if state is not trial.state:
        _move(view, trial, state, None if busy else reason)
    if trial.next_replicate is None:
        _dequeue(view, trial)
    else:
        view.released[trial.number] = None


def _add_trial(view: StudyView, number: int) -> TrialView:
    if number != len(view.trials):
        raise StorageError(f"Trial {number} was created after {len(view.trials)} trials.")
    replicas = [Replica() for _ in range(view.settings.replicates)]
    trial = TrialView(number, replicas, replicas[0].curve if len(replicas) == 1 else Curve())
    view.trials.append(trial)
    view.by_state[TrialState.WAITING][number] = trial
    return trial


def _close(
    view: StudyView, replica: Replica, stop: AnyDecision | None = None, *, lost: bool = False
) -> None:
    if replica.running:
        attempt = replica.attempts[-1]
        del view.open_attempts[attempt.id]
        attempt.open, attempt.lost, attempt.ended_at = False, lost, view.time
        if stop and not attempt.decision.stops:
            attempt.decision = stop


def _keep(view: StudyView, attempt: Attempt, checkpoint: Checkpoint) -> None:
    number, replicate, _ = attempt.id
    replica, step = view.trials[number].replicas[replicate], attempt.position
    if step not in replica.checkpoints and step not in replica.gone:
        replica.losses = 0
    if checkpoint.managed:
        view.managed[checkpoint.ref] = Holder(number, replicate, step, view.position)
    _forget(replica, replica.step_of_ref.get(checkpoint.ref, step), checkpoint)
    replica.step_of_ref[checkpoint.ref] = step
    replica.checkpoints.pop(step, None)
    replica.checkpoints[step] = checkpoint
    replica.gone.discard(step)


def _forget(replica: Replica, step: int, checkpoint: Checkpoint) -> None:
    if replica.checkpoints.get(step) == checkpoint:
        del replica.checkpoints[step]
        replica.gone.add(step)


def _configured(view: StudyView, event: events.Configured) -> None:
    if (
        view.position
        and event.settings.scheduler != view.settings.scheduler
        and not event.keeps_state
    ):
        view.scheduler_state = None
    view.settings, view.boundary_position = event.settings, view.position + 1


def _planned(view: StudyView, event: events.Planned) -> None:
    if event.limits.trials != view.plan.trials:
        view.boundary_position = view.position + 1
    view.plan = event.limits


def _run_began(view: StudyView, event: events.RunBegan) -> None:
    view.code = event.code


def _created(view: StudyView, event: events.Created) -> None:
    trial = _add_trial(view, event.trial)
    trial.ticket = event.ticket
    view.touch(trial)


def _enqueued(view: StudyView, event: events.Enqueued) -> None:
    _add_trial(view, event.trial).params.update(event.params)
    view.enqueued[event.trial] = None
    view.enqueues[event.token] = event.trial


def _forked(view: StudyView, event: events.Forked) -> None:
    parent, child = view.trials[event.parent], _add_trial(view, event.trial)
    parent.children.append(child.number)
    child.origin, child.reason = event, event.reason
    child.params, child.spaces = parent.params | event.mutation, dict(parent.spaces)
    if event.checkpoints:
        steps = parent.steps_at(event.parent_step)
        child.start_step, child.synced_through = event.parent_step, max(steps)
        for replica, checkpoint, step in zip(child.replicas, event.checkpoints, steps, strict=True):
            replica.inherited, replica.start_step = checkpoint, step
    view.ready[child.number] = None
    view.forks += 1
    view.cold_forks += not event.checkpoints


def _started(view: StudyView, event: events.Started) -> None:
    trial = view.trials[event.trial]
    replica = trial.replicas[event.replicate]
    view.roots += trial.origin is None and not any(each.attempts for each in trial.replicas)
    if event.replicate != trial.next_replicate:
        raise StorageError(f"Trial {trial.number} was started out of turn.")
    attempt_id = AttemptId(event.trial, event.replicate, len(replica.attempts))
    attempt = Attempt(attempt_id, event.owner, event.start_step, event.checkpoint)
    attempt.worker, attempt.started_at = event.worker, view.time
    attempt.instances = None if view.settings.ordered else set()
    replica.attempts.append(attempt)
    view.open_attempts[attempt_id] = attempt
    view.claims[event.token] = attempt_id
    # An attempt costs one step even if it never reports.
    view.steps_spent += 1
    trial.horizon, trial.code = view.horizon, view.code
    _settle(view, trial)
    if event.start_step < replica.start_step:  # The donor's checkpoint went missing.
        replica.start_step = 0
        if not any(each.start_step for each in trial.replicas):
            trial.start_step = 0
            view.rerank(trial)


def _param_set(view: StudyView, event: events.ParamSet) -> None:
    trial = view.trials[event.trial]
    if event.name not in trial.params and view.settings.ordered:
        starts = [each.attempts[-1].start_step for each in trial.replicas if each.running]
        if step := max(starts, default=0):
            trial.late_params[event.name] = step
    trial.params[event.name], trial.spaces[event.name] = event.value, event.space
    view.touch(trial)


def _attr_set(view: StudyView, event: events.AttrSet) -> None:
    trial = view.trials[event.trial]
    trial.attr_bytes = attr_bytes(trial, event.name, event.value)
    trial.attrs[event.name] = event.value


def _reported(view: StudyView, event: events.Reported) -> None:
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
        _keep(view, attempt, event.checkpoint)
    if not trial.is_fan:
        _curve_moved(view, trial, step)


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
        attempt.seconds = (attempt.seconds or 0) + seconds
    cost = (seconds or 0) if cost is None else cost
    trial.cost += cost
    view.cost_spent += cost


def _spent(view: StudyView, event: events.Spent) -> None:
    trial = view.trials[event.trial]
    attempt = trial.replicas[event.replicate].attempts[-1]
    attempt.seconds = (attempt.seconds or 0) + event.seconds
    if not view.has_stated_costs:
        trial.cost += event.seconds
        view.cost_spent += event.seconds


def _aggregated(view: StudyView, event: events.Aggregated) -> None:
    trial, step = view.trials[event.trial], event.step
    trial.curve.put(step, event.values)
    _curve_moved(view, trial, step)
    if view.settings.ordered:
        trial.last_step = trial.curve.steps[-1]
    if event.steps:
        if set(event.steps) != {step}:
            trial.uneven_steps[step] = event.steps
        trial.synced_through, trial.held_for = max(event.steps), None
        for replica, own_step in zip(trial.replicas, event.steps, strict=True):
            replica.held, replica.meetings[own_step] = False, step
        _settle(view, trial)


def _curve_moved(view: StudyView, trial: TrialView, step: int) -> None:
    trial.last_step = step
    if not view.settings.ordered:
        trial.arrivals[step] = None
    view.rerank(trial, trial.step_before(step), step)
    view.touch(trial)


def _returned(view: StudyView, event: events.Returned) -> None:
    trial = view.trials[event.trial]
    trial.replicas[event.replicate].result = event.values
    _close(view, trial.replicas[event.replicate])
    _settle(view, trial)


def _saved(view: StudyView, event: events.Saved) -> None:
    _keep(view, view.trials[event.trial].replicas[event.replicate].attempts[-1], event.checkpoint)


def _decided(view: StudyView, event: events.Decided) -> None:
    if event.overruled:
        view.forks_refused += isinstance(event.decision, Fork | Restart)
        return
    for replica in view.trials[event.trial].replicas:
        if replica.running:
            replica.attempts[-1].decision = event.decision


def _commanded(view: StudyView, event: events.Commanded) -> None:
    view.forks_refused += bool(event.overruled) and isinstance(event.command, Spawn)


def _paused(view: StudyView, event: events.Paused) -> None:
    trial = view.trials[event.trial]
    _move(view, trial, TrialState.PAUSED, event.reason)
    for replica in trial.replicas:
        _close(view, replica, Pause(event.reason))


def _woken(view: StudyView, event: events.Woken) -> None:
    trial = view.trials[event.trial]
    _move(view, trial, TrialState.WAITING, event.reason)
    if event.to_finish:
        trial.finishing_from = trial.curve.steps[-1]
    view.ready[trial.number] = None
    view.boundary_position = view.position + 1


def _released(view: StudyView, event: events.Released) -> None:
    trial = view.trials[event.trial]
    replica = trial.replicas[event.replicate]
    told = event.cause in ("halted", "held")
    _close(view, replica, Pause(event.reason) if told else None, lost=not told)
    replica.losses += event.cause == "lost"
    if event.cause == "held":
        replica.held, trial.held_for = True, event.level
    _settle(view, trial, event.reason)


def _ended(view: StudyView, event: events.Ended) -> None:
    trial = view.trials[event.trial]
    _move(view, trial, event.state, event.reason)
    trial.final_values = event.values
    if event.state is not TrialState.PRUNED:
        _close(view, trial.replicas[event.replicate], lost=event.lost)
    for replica in trial.replicas:
        if replica.running:
            _close(view, replica, Prune(event.reason or "Its trial has ended."))
    if event.state is TrialState.FAILED:
        view.rerank(trial)
    elif event.state is TrialState.COMPLETE:
        view.leaders = next_leaders(view, trial)
    elif key := progress_key(view, trial):
        rival = (
            None if view.best_pruned is None else progress_key(view, view.trials[view.best_pruned])
        )
        if rival is None or key < rival:
            view.best_pruned = trial.number


def _refunded(view: StudyView, event: events.Refunded) -> None:
    for number in event.trials:
        view.trials[number].refunded = True
        view.touch(view.trials[number])
    view.roots -= len(event.trials)


def _checkpoints_deleted(view: StudyView, event: events.CheckpointsDeleted) -> None:
    for ref in event.refs:
        _withdraw(view, ref)


def _checkpoints_missing(view: StudyView, event: events.CheckpointsMissing) -> None:
    for ref in event.refs:
        view.missing[ref] = _withdraw(view, ref)


def _withdraw(view: StudyView, ref: str) -> Holder:
    holder = view.managed.pop(ref)
    trial, checkpoint = view.trials[holder.trial], Checkpoint(ref, managed=True)
    _forget(trial.replicas[holder.replicate], holder.step, checkpoint)
    for child in trial.children:
        if (heir := view.trials[child].replicas[holder.replicate]).inherited == checkpoint:
            heir.inherited = None
    return holder


def _checkpoints_found(view: StudyView, event: events.CheckpointsFound) -> None:
    for ref in event.refs:
        holder = view.managed[ref] = view.missing.pop(ref)
        trial, checkpoint = view.trials[holder.trial], Checkpoint(ref, managed=True)
        replica = trial.replicas[holder.replicate]
        if holder.step in replica.gone:
            replica.gone.remove(holder.step)
            # Whatever the trial has saved since stays the later one.
            since = {
                step: each
                for step, each in replica.checkpoints.items()
                if each.managed and view.managed[each.ref].made_at > holder.made_at
            }
            before = {step: each for step, each in replica.checkpoints.items() if step not in since}
            replica.checkpoints = before | {holder.step: checkpoint} | since
        for child in map(view.trials.__getitem__, trial.children):
            heir = child.replicas[holder.replicate]
            if heir.start_step and child.origin and checkpoint in child.origin.checkpoints:
                heir.inherited = checkpoint


def _computed(view: StudyView, event: events.Computed) -> None:
    view.last_computed = event


def _state_kept(view: StudyView, event: events.StateKept) -> None:
    view.scheduler_state = state = event.state
    if state and state.trial is not None and state.trial < len(view.trials):
        view.trials[state.trial].memo = state


def _reprieved(view: StudyView, event: events.Reprieved) -> None:
    view.trials[event.trial].delayed_verdict = event.verdict


_HANDLERS: dict[type, Callable[[StudyView, Any], None]] = {
    events.Configured: _configured,
    events.Planned: _planned,
    events.RunBegan: _run_began,
    events.Created: _created,
    events.Enqueued: _enqueued,
    events.Forked: _forked,
    events.Started: _started,
    events.ParamSet: _param_set,
    events.AttrSet: _attr_set,
    events.Reported: _reported,
    events.Aggregated: _aggregated,
    events.Returned: _returned,
    events.Saved: _saved,
    events.Spent: _spent,
    events.Decided: _decided,
    events.Reprieved: _reprieved,
    events.Commanded: _commanded,
    events.Paused: _paused,
    events.Woken: _woken,
    events.Released: _released,
    events.Ended: _ended,
    events.Refunded: _refunded,
    events.CheckpointsDeleted: _checkpoints_deleted,
    events.CheckpointsMissing: _checkpoints_missing,
    events.CheckpointsFound: _checkpoints_found,
    events.Computed: _computed,
    events.StateKept: _state_kept,
}

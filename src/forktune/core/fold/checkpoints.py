"""Folding what happens to checkpoints."""

from posixpath import normpath

from forktune.core import events
from forktune.core.events import Checkpoint
from forktune.core.records import Attempt, Replica
from forktune.core.view import Holder, StudyView


def keep(view: StudyView, attempt: Attempt, checkpoint: Checkpoint) -> None:
    number, replicate, _ = attempt.id
    replica, step = view.trials[number].replicas[replicate], attempt.position
    if step not in replica.checkpoints and step not in replica.gone:
        replica.losses = 0
    if checkpoint.managed:
        view.managed[checkpoint.ref] = Holder(number, replicate, step, view.position, checkpoint)
    else:
        view.recorded[normpath(checkpoint.ref)] = (number, replicate)
    forget(replica, replica.step_of_ref.get(checkpoint.ref, step), checkpoint)
    replica.step_of_ref[checkpoint.ref] = step
    replica.checkpoints.pop(step, None)
    replica.checkpoints[step] = checkpoint
    replica.gone.discard(step)
    replica.later_models.pop(step, None)


def forget(replica: Replica, step: int, checkpoint: Checkpoint) -> None:
    if replica.checkpoints.get(step) == checkpoint:
        del replica.checkpoints[step]
        replica.gone.add(step)


def saved(view: StudyView, event: events.Saved) -> None:
    replica = view.trials[event.trial].replicas[event.replicate]
    keep(view, replica.attempts[-1], event.checkpoint)
    if event.values:
        replica.later_models[replica.attempts[-1].position] = event.values


def overwritten(view: StudyView, event: events.Overwritten) -> None:
    trial = view.trials[event.trial]
    replica = trial.replicas[event.replicate]
    for step, checkpoint in list(replica.checkpoints.items()):
        if not checkpoint.managed:
            forget(replica, step, checkpoint)
    for heir in (view.trials[child].replicas[event.replicate] for child in trial.children):
        if heir.inherited and not heir.inherited.managed:
            heir.inherited = None


def checkpoints_deleted(view: StudyView, event: events.CheckpointsDeleted) -> None:
    for ref in event.refs:
        _withdraw(view, ref)


def checkpoints_missing(view: StudyView, event: events.CheckpointsMissing) -> None:
    for ref in event.refs:
        view.missing[ref] = _withdraw(view, ref)


def _withdraw(view: StudyView, ref: str) -> Holder:
    holder = view.managed.pop(ref)
    trial, checkpoint = view.trials[holder.trial], holder.checkpoint
    forget(trial.replicas[holder.replicate], holder.step, checkpoint)
    for child in trial.children:
        if (heir := view.trials[child].replicas[holder.replicate]).inherited == checkpoint:
            heir.inherited = None
    return holder


def checkpoints_found(view: StudyView, event: events.CheckpointsFound) -> None:
    for ref in event.refs:
        holder = view.managed[ref] = view.missing.pop(ref)
        trial, checkpoint = view.trials[holder.trial], holder.checkpoint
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

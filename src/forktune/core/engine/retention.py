"""Which managed checkpoints are still needed."""

from forktune.core.engine.claims import starting_point
from forktune.core.engine.turn import Turn
from forktune.core.events import (
    Checkpoint,
    CheckpointsDeleted,
    CheckpointsFound,
    CheckpointsMissing,
)
from forktune.core.records import TrialView
from forktune.core.requests import MarkFound, MarkMissing, Sweep
from forktune.core.view import Holder, StudyView


def sweep(turn: Turn, request: Sweep) -> tuple[str, ...]:
    view = turn.view
    results = {*view.leaders} if view.leaders else {view.best_pruned}

    def needed(checkpoint: Checkpoint, holder: Holder) -> bool:
        trial = view.trials[holder.trial]
        replica = trial.replicas[holder.replicate]
        if trial.number in results and replica.latest_checkpoint == checkpoint:
            return True
        users = (trial, *(view.trials[child] for child in trial.children))
        if any(_starts_from(view, user, holder.replicate, checkpoint) for user in users):
            return True
        if not request.keep_donors or replica.checkpoints.get(holder.step) != checkpoint:
            return False
        if trial.is_fan and holder.step not in replica.meetings:
            return False  # A fan is only ranked, and so only copied, where its replicates met.
        step = replica.meetings.get(holder.step, holder.step)
        return turn.consult(lambda scheduler: scheduler.may_donate(view, trial, step))

    refs = tuple(
        ref for ref, holder in view.managed.items() if not needed(Checkpoint(ref, True), holder)
    )
    if refs:
        turn.emit(CheckpointsDeleted(refs))
    return refs


def mark_missing(turn: Turn, request: MarkMissing) -> None:
    if refs := tuple(ref for ref in request.refs if ref in turn.view.managed):
        turn.emit(CheckpointsMissing(refs))


def mark_found(turn: Turn, request: MarkFound) -> None:
    if refs := tuple(ref for ref in request.refs if ref in turn.view.missing):
        turn.emit(CheckpointsFound(refs))


def _starts_from(view: StudyView, trial: TrialView, replicate: int, checkpoint: Checkpoint) -> bool:
    """Whether an unfinished trial may still be reading it, or would read it if it started now."""
    if trial.state.finished:
        return False
    replica = trial.replicas[replicate]
    if replica.running and replica.attempts[-1].checkpoint == checkpoint:
        return True
    return checkpoint in (replica.latest_checkpoint, starting_point(view, replica)[1])

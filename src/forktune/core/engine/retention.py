"""Which managed checkpoints are still needed."""

from enum import StrEnum

from forktune.core import standings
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
from forktune.core.results import earlier_checkpoint, scored_checkpoint
from forktune.core.states import TrialState
from forktune.core.view import Holder, StudyView

_ACTIVE = frozenset({TrialState.WAITING, TrialState.RUNNING})


class Purpose(StrEnum):
    """What a checkpoint is kept for. The first that applies is its purpose."""

    RESULT = "the best trials"
    TRAINING = "trials that are running or waiting"
    PAUSED = "paused trials"
    SET_ASIDE = "stopped or discarded trials"
    DONOR = "future forks"


def sweep(turn: Turn, request: Sweep) -> tuple[str, ...]:
    if refs := freed_by(turn, request):
        turn.emit(CheckpointsDeleted(refs))
    return refs


def freed_by(turn: Turn, request: Sweep) -> tuple[str, ...]:
    """Return the managed checkpoints that a sweep would delete."""
    kept: set[Purpose | None] = {Purpose.RESULT, Purpose.TRAINING}
    kept |= {Purpose.PAUSED} if request.keep_paused else set()
    kept |= {Purpose.SET_ASIDE, Purpose.DONOR} if request.keep_spare else set()
    found = purposes(turn, ask_scheduler=request.keep_spare)
    return tuple(ref for ref, purpose in found.items() if purpose not in kept)


def purposes(turn: Turn, *, ask_scheduler: bool) -> dict[str, Purpose | None]:
    """Return what each managed checkpoint is kept for, if anything."""
    view, winners = turn.view, standings.worth_keeping(turn.view)

    def purpose(checkpoint: Checkpoint, holder: Holder) -> Purpose | None:
        trial, replicate = view.trials[holder.trial], holder.replicate
        replica = trial.replicas[replicate]
        if trial.number in winners and checkpoint == scored_checkpoint(trial, replicate):
            return Purpose.RESULT
        may_fall_back = trial.earlier and not trial.state.finished
        if may_fall_back and checkpoint == earlier_checkpoint(trial, replicate):
            return Purpose.RESULT
        family = (trial, *(view.trials[child] for child in trial.children))
        users = [user for user in family if _starts_from(view, user, replicate, checkpoint)]
        states = {user.state for user in users}
        if states & _ACTIVE or _awaits_aggregate(view, trial, holder):
            return Purpose.TRAINING
        if TrialState.PAUSED in states:
            return Purpose.PAUSED
        if trial.discarded or any(user.stopped_by_user for user in users):
            return Purpose.SET_ASIDE
        if not ask_scheduler or replica.checkpoints.get(holder.step) != checkpoint:
            return None
        if trial.is_fan and holder.step not in replica.meetings:
            return None  # A fan is only ranked, and so only copied, where its replicates met.
        step = replica.meetings.get(holder.step, holder.step)
        may_donate = turn.consult(lambda scheduler: scheduler.may_donate(view, trial, step))
        return Purpose.DONOR if may_donate else None

    return {ref: purpose(holder.checkpoint, holder) for ref, holder in view.managed.items()}


def mark_missing(turn: Turn, request: MarkMissing) -> None:
    if refs := tuple(ref for ref in request.refs if ref in turn.view.managed):
        turn.emit(CheckpointsMissing(refs))


def mark_found(turn: Turn, request: MarkFound) -> None:
    if refs := tuple(ref for ref in request.refs if ref in turn.view.missing):
        turn.emit(CheckpointsFound(refs))


def _starts_from(view: StudyView, trial: TrialView, replicate: int, checkpoint: Checkpoint) -> bool:
    """Whether a trial that may train on is still reading it, or would if it started now."""
    if trial.state.finished and not trial.stopped_by_user:
        return False
    replica = trial.replicas[replicate]
    if replica.running and replica.attempts[-1].checkpoint == checkpoint:
        return True
    return checkpoint in (replica.latest_checkpoint, starting_point(view, replica)[1])


def _awaits_aggregate(view: StudyView, trial: TrialView, holder: Holder) -> bool:
    """Whether its step may prove a fan's best, once the other replicates have got there."""
    if not trial.is_fan or view.settings.score == "last" or trial.state.finished:
        return False
    return holder.step > max(trial.curve.steps, default=-1)

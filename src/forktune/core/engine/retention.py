"""Which managed checkpoints are still needed."""

from enum import StrEnum

from forktune.core import direction, standings
from forktune.core.engine import cooldown, rehearsal
from forktune.core.engine.claims import starting_point
from forktune.core.engine.endings import FINAL_NAN
from forktune.core.engine.turn import Turn
from forktune.core.events import (
    Checkpoint,
    CheckpointsDeleted,
    CheckpointsFound,
    CheckpointsMissing,
)
from forktune.core.ranking import dominates, rank_key
from forktune.core.records import Replica, TrialView, violation_of
from forktune.core.requests import MarkFound, MarkMissing, Sweep
from forktune.core.result import checkpoints_of
from forktune.core.states import TrialState
from forktune.core.view import FormerResult, Holder, StudyView

_ACTIVE = frozenset({TrialState.WAITING, TrialState.RUNNING})


class Purpose(StrEnum):
    """What a checkpoint is kept for. The first that applies is its purpose."""

    RESULT = "the best trials"
    TRAINING = "trials that are running or waiting"
    PAUSED = "paused trials"
    SET_ASIDE = "stopped, failed or discarded trials"
    REHEARSAL = "the rehearsal"
    DONOR = "future forks"


def sweep(turn: Turn, request: Sweep) -> tuple[str, ...]:
    if refs := freed_by(turn, request):
        turn.emit(CheckpointsDeleted(refs))
    return refs


def freed_by(turn: Turn, request: Sweep) -> tuple[str, ...]:
    """Return the managed checkpoints that a sweep would delete."""
    kept: set[Purpose | None] = {Purpose.RESULT, Purpose.TRAINING}
    kept |= {Purpose.PAUSED} if request.keep_paused else set()
    kept |= {Purpose.SET_ASIDE, Purpose.REHEARSAL, Purpose.DONOR} if request.keep_spare else set()
    found = purposes(turn, ask_scheduler=request.keep_spare)
    return tuple(ref for ref, purpose in found.items() if purpose not in kept)


def purposes(turn: Turn, *, ask_scheduler: bool) -> dict[str, Purpose | None]:
    """Return what each managed checkpoint is kept for, if anything."""
    view, results = turn.view, _results_to_keep(turn.view)
    trunks = cooldown.trunks_to_keep(view)

    def purpose(checkpoint: Checkpoint, holder: Holder) -> Purpose | None:
        trial, replicate = view.trials[holder.trial], holder.replicate
        replica = trial.replicas[replicate]
        if checkpoint in results:
            return Purpose.RESULT
        family = (trial, *(view.trials[child] for child in trial.children))
        users = [user for user in family if _starts_from(view, user, replicate, checkpoint)]
        states = {user.state for user in users}
        if states & _ACTIVE or _awaits_aggregate(view, trial, holder):
            return Purpose.TRAINING
        if TrialState.PAUSED in states:
            return Purpose.PAUSED
        if trial.discarded or any(map(_may_be_resumed, users)):
            return Purpose.SET_ASIDE
        if rehearsal.needs(view, checkpoint):
            return Purpose.REHEARSAL
        if (holder.trial, holder.step) in trunks:
            return Purpose.DONOR
        if not ask_scheduler or replica.checkpoints.get(holder.step) != checkpoint:
            return None
        if trial.is_fan and holder.step not in replica.meetings:
            return None  # A fan is only ranked, and so only copied, where its replicates met.
        step = replica.meetings.get(holder.step, holder.step)
        may_donate = turn.consult(lambda scheduler: scheduler.may_donate(view, trial, step))
        return Purpose.DONOR if may_donate else None

    return {ref: purpose(holder.checkpoint, holder) for ref, holder in view.managed.items()}


def _results_to_keep(view: StudyView) -> set[Checkpoint | None]:
    kept: set[Checkpoint | None] = set()
    unsaved: set[int] = set()
    for trial in map(view.trials.__getitem__, standings.worth_keeping(view)):
        kept.update(scored := checkpoints_of(trial, view.scored(trial)))
        unsaved.update(() if all(scored) else [trial.number])
    holders = [view.trials[n] for n in {holder.trial for holder in view.managed.values()}]
    # The best trials may all lack the weights of their scores, as when saves are sparse.
    ranked = (trial for trial in holders if standings.ranks_by_value(view, trial))
    whole = {trial.number for trial in ranked if all(checkpoints_of(trial, view.scored(trial)))}
    for best in standings.best_among(view, whole):
        kept.update(checkpoints_of(best, view.scored(best)))
    for trial in holders:
        if trial.earlier and not trial.state.finished:  # It may fall back on that.
            kept.update(checkpoints_of(trial, trial.earlier.scored))
        if trial.number in unsaved or not (view.scores_by_peak or trial.state.finished):
            kept.update(_best_saved(view, trial, replica) for replica in trial.replicas)
        if view.has_constraints and trial.settled_peak and trial.state in _ACTIVE:
            kept.update(trial.checkpoints_at(trial.settled_peak.step))
    # They are the best, if it turns out that the study should maximize.
    for trial in map(view.trials.__getitem__, direction.rising_trials(view)):
        kept.update(replica.latest_checkpoint for replica in trial.replicas)
    for former in unbeaten_former_results(view):
        kept.update(former.checkpoints)
    return kept


def _best_saved(view: StudyView, trial: TrialView, replica: Replica) -> Checkpoint | None:
    """Return the checkpoint of its best saved report.

    Many objectives return that value. Where saves are sparse, it is the best model that there is.
    """
    saved = {step: values for step in replica.checkpoints if (values := replica.curve.at(step))}
    if len(view.directions) > 1 or not view.settings.ordered or not saved:
        return None
    step = min(saved, key=lambda step: rank_key(saved[step][0], view.directions[0]))
    may_win = (
        trial.is_fan or trial.state.finished or standings.could_enter(view, trial, saved[step])
    )
    return replica.checkpoints[step] if may_win else None


def unbeaten_former_results(view: StudyView) -> list[FormerResult]:
    """Return the results that trials trained on from, and that no model since has matched."""
    if not view.former_results:
        return []
    trials = map(view.trials.__getitem__, standings.worth_keeping(view))
    scores = [(trial, view.scored(trial)) for trial in trials if trial.state.finished]
    present = [s.values or () for t, s in scores if t.feasible and all(checkpoints_of(t, s))]
    former = {each: each.scored.values or () for each in view.former_results if _stands(view, each)}
    return [
        each
        for each, values in former.items()
        if values not in present
        and not any(dominates(v, values, view.directions) for v in (*present, *former.values()))
    ]


def _stands(view: StudyView, former: FormerResult) -> bool:
    trial = view.trials[former.trial]
    is_there = all(each.ref in view.managed for each in former.checkpoints)
    constraints = trial.constraints_at(former.scored.own_steps)
    return is_there and not trial.discarded and not violation_of(constraints)


def mark_missing(turn: Turn, request: MarkMissing) -> None:
    if refs := tuple(ref for ref in request.refs if ref in turn.view.managed):
        turn.emit(CheckpointsMissing(refs))


def mark_found(turn: Turn, request: MarkFound) -> None:
    if refs := tuple(ref for ref in request.refs if ref in turn.view.missing):
        turn.emit(CheckpointsFound(refs))


def _may_be_resumed(trial: TrialView) -> bool:
    """Whether it ended by a cause that the user may undo. A trial that diverged would again."""
    return trial.stopped_by_user or bool(trial.failure and trial.failure.message != FINAL_NAN)


def _starts_from(view: StudyView, trial: TrialView, replicate: int, checkpoint: Checkpoint) -> bool:
    """Whether a trial that may train on is still reading it, or would if it started now."""
    if trial.state.finished and not _may_be_resumed(trial):
        return False
    replica = trial.replicas[replicate]
    if replica.running and replica.attempts[-1].checkpoint == checkpoint:
        return True
    return checkpoint in (replica.latest_checkpoint, starting_point(view, replica)[1])


def _awaits_aggregate(view: StudyView, trial: TrialView, holder: Holder) -> bool:
    """Whether its step may prove a fan's best, once the other replicates have got there."""
    if not trial.is_fan or not view.scores_by_peak or trial.state.finished:
        return False
    return holder.step > max(trial.curve.steps, default=-1)

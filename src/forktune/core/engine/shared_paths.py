"""A checkpoint of the user's own that is overwritten, by another trial or by a later model."""

from posixpath import normpath

from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError, RunFailedError
from forktune.core.events import Checkpoint, Overwritten, Released
from forktune.core.records import Attempt, Replica


def note_saved_over(turn: Turn, checkpoint: Checkpoint | None, step: int | None = None) -> None:
    """A model that the study will not take was saved to this path, so what it held is gone."""
    if checkpoint and (owner := turn.view.recorded.get(normpath(checkpoint.ref))):
        held = turn.view.trials[owner[0]].replicas[owner[1]].checkpoints
        if any(each == checkpoint and at != step for at, each in held.items()):
            turn.emit(Overwritten(*owner, f"A later model was saved over {checkpoint.ref!r}."))


def reuse_refusal(
    turn: Turn, replica: Replica, step: int, checkpoint: Checkpoint
) -> InvalidArgumentError | None:
    """Return the error to reply with, if a study that forks has had this path for another step."""
    inherited = replica.start_step if checkpoint == replica.inherited else step
    earlier = replica.step_of_ref.get(checkpoint.ref, inherited)
    if earlier == step or not (turn.view.forks or turn.capabilities.forks):
        return None
    note_saved_over(turn, checkpoint)
    return InvalidArgumentError(
        f"Checkpoint {checkpoint.ref!r} was recorded at step {earlier} and again at step "
        f"{step}, so it was overwritten, and a fork would load the wrong weights. Put the "
        "trial, replicate and step in its name, or use trial.checkpoint_dir()."
    )


def refusal(turn: Turn, attempt: Attempt, checkpoint: Checkpoint | None) -> RunFailedError | None:
    """Return the error to reply with, if the checkpoint's path is another's.

    It is a reply, and not raised, since the log must keep that the other's files are spoilt.
    """
    if checkpoint is None or checkpoint.managed:
        return None
    view, own = turn.view, attempt.id[:2]
    number, replicate = other = view.recorded.get(normpath(checkpoint.ref), own)
    if other == own or checkpoint == attempt.checkpoint:
        return None
    trial = view.trials[number]
    who = (
        f"Replicates {replicate} and {own[1]} of trial {number}"
        if number == own[0]
        else f"Trials {number} and {own[0]}"
    )
    reason = f"{who} both recorded the checkpoint {checkpoint.ref!r}, so one overwrote the other's."
    turn.emit(Overwritten(number, replicate, reason))
    if not trial.counts:
        return None
    # Whoever has just been given these files may be loading the wrong weights.
    for user in (trial, *map(view.trials.__getitem__, trial.children)):
        replica = user.replicas[replicate]
        if replica.running and replica.attempts[-1].checkpoint and not replica.attempts[-1].trained:
            turn.emit(Released(user.number, "halted", reason, replicate))
    return RunFailedError(
        f"{reason} Neither will be loaded. Put the trial, replicate and step in its name, or save "
        "in trial.checkpoint_dir(), which a program gets as {checkpoint_dir}. Then run again; no "
        "trial is lost."
    )

"""The ways in which an attempt ends other than by a decision."""

import math

from forktune.core.engine import actions
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Ended, Refunded, ReleaseCause, Released, Saved
from forktune.core.records import Attempt, TrialView
from forktune.core.requests import Fail, Finish, Refund, Release
from forktune.core.space import Int
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show_values

MAX_LOSSES = 3


def finish(turn: Turn, request: Finish) -> None:
    attempt = turn.attempt(request.attempt)
    trial = turn.view.trials[attempt.id.trial]
    if attempt.decision.stops:
        return
    values = request.values or turn.view.score(trial)
    if values is None:
        reason = "It has no result: the objective must return a value or call trial.report."
        ending = Ended(trial.number, TrialState.FAILED, None, reason)
    elif any(map(math.isnan, values)):
        ending = Ended(trial.number, TrialState.FAILED, None, "Its final value is NaN.")
    else:
        ending = Ended(trial.number, TrialState.COMPLETE, values)
    if attempt.open:
        if request.checkpoint:
            turn.emit(Saved(trial.number, request.checkpoint, attempt.id.replicate))
        actions.end(turn, ending)
    elif (ending.state, ending.values) != (trial.state, trial.final_values):
        raise _already_ended(trial)


def fail(turn: Turn, request: Fail) -> None:
    attempt = turn.attempt(request.attempt)
    trial = turn.view.trials[attempt.id.trial]
    if attempt.open:
        parts = (request.reason, _shape_hint(turn.view, trial, attempt), request.details)
        reason = "\n".join(filter(None, parts))
        actions.end(turn, Ended(trial.number, TrialState.FAILED, None, reason))
    elif not attempt.decision.stops and trial.state is not TrialState.FAILED:
        raise _already_ended(trial)


def release(turn: Turn, request: Release) -> None:
    number, replicate, _ = request.attempt
    if not turn.view.attempt(request.attempt).open:
        return
    if request.counts and turn.view.trials[number].replicas[replicate].losses + 1 >= MAX_LOSSES:
        reason = f"{request.reason} It was lost {MAX_LOSSES} times in a row with no new checkpoint."
        actions.end(turn, Ended(number, TrialState.FAILED, None, reason, lost=True))
    else:
        cause: ReleaseCause = "lost" if request.counts else "interrupted"
        turn.emit(Released(number, cause, request.reason, replicate))


def refund(turn: Turn, request: Refund) -> None:
    trials = (turn.view.trials[number] for number in sorted(set(request.trials)))
    numbers = tuple(
        trial.number
        for trial in trials
        if trial.state is TrialState.FAILED and trial.origin is None and not trial.refunded
    )
    if numbers:
        turn.emit(Refunded(numbers))


def _already_ended(trial: TrialView) -> InvalidArgumentError:
    score = f" with {show_values(trial.final_values)}" if trial.final_values else ""
    return InvalidArgumentError(
        f"Trial {trial.number} is already {trial.state}{score}, and a result cannot be changed."
    )


def _shape_hint(view: StudyView, trial: TrialView, attempt: Attempt) -> str | None:
    """A child that fails before it reports, after an integer changed, likely failed to load."""
    if trial.origin is None or attempt.checkpoint is None or trial.curve:
        return None
    donor = view.trials[trial.origin.parent]
    changes = [
        f"{name!r} from {donor.params[name]} to {value}"
        for name, value in trial.origin.mutation.items()
        if isinstance(donor.spaces[name], Int)
    ]
    if not changes:
        return None
    return (
        f"This fork of trial {donor.number} changed {' and '.join(changes)}. If that sets the "
        "model's shape, the donor's checkpoint no longer fits: pass frozen=True to suggest_int."
    )

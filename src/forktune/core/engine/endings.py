"""The ways in which an attempt ends other than by a decision."""

import math

from forktune.core.aggregate import combine
from forktune.core.engine import actions, fans
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Ended, Refunded, ReleaseCause, Released, Returned, Saved, Spent
from forktune.core.ranking import rank_key
from forktune.core.records import Attempt, Replica, TrialView
from forktune.core.requests import Fail, Finish, GiveUp, Refund, Release
from forktune.core.space import Int
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show_values

MAX_LOSSES = 3
_SECONDS_WORTH_AN_EVENT = 0.01


def finish(turn: Turn, request: Finish) -> None:
    attempt = turn.attempt(request.attempt)
    number, replicate, _ = attempt.id
    trial = turn.view.trials[number]
    if attempt.decision.stops:
        return
    replica = trial.replicas[replicate]
    values = _result_of(turn, trial, replica, request.values)
    usable = values if values and not any(map(math.isnan, values)) else None
    if not attempt.open:
        if usable != (replica.result if trial.is_fan else trial.final_values):
            raise _already_ended(trial, replicate)
        return
    _note_time(turn, attempt, request.seconds)
    if request.checkpoint:
        turn.emit(Saved(number, request.checkpoint, replicate))
    if values is None:
        reason = "It has no result: the objective must return a value or call trial.report."
        _end_in_failure(turn, attempt, reason)
    elif usable is None:
        _end_in_failure(turn, attempt, "Its final value is NaN.")
    elif trial.is_fan:
        take_return(turn, Returned(number, replicate, usable))
    else:
        actions.end(turn, Ended(number, TrialState.COMPLETE, usable))


def _result_of(
    turn: Turn, trial: TrialView, replica: Replica, returned: tuple[float, ...] | None
) -> tuple[float, ...] | None:
    view = turn.view
    if view.settings.score == "last" or not replica.curve:
        return returned or view.reported_score(replica)
    best = min(replica.curve.values, key=lambda values: rank_key(values[0], view.directions[0]))
    if returned and not any(math.isclose(returned[0], v[0]) for v in replica.curve.values):
        turn.notices["returned"] = (
            f"Trial {trial.number} returned {show_values(returned)}, which is not used: under "
            'score="best" a trial is scored by its best report. Store it with trial.set_attr.'
        )
    return best


def take_return(turn: Turn, event: Returned) -> int:
    """One replicate is done, and with the last the trial. Says how many decisions that led to."""
    view, trial = turn.view, turn.view.trials[event.trial]
    turn.emit(event)
    rows = [replica.result for replica in trial.replicas if replica.result]
    if len(rows) < len(trial.replicas):
        return fans.gather(turn, trial, None)
    combined = combine(rows, view.settings.aggregate, view.directions)
    values = trial.peak.values if trial.peak else combined
    if any(map(math.isnan, values)):
        reason = "Its final value is NaN: its replicates ended at opposite infinities."
        actions.end(turn, Ended(trial.number, TrialState.FAILED, None, reason))
    else:
        actions.end(turn, Ended(trial.number, TrialState.COMPLETE, values))
    return 0


def give_up(turn: Turn, request: GiveUp) -> None:
    attempt = turn.attempt(request.attempt)
    trial = turn.view.trials[attempt.id.trial]
    if attempt.open:
        _note_time(turn, attempt, request.seconds)
        score = turn.view.score(trial)
        ended = Ended(trial.number, TrialState.PRUNED, score, request.reason, by_objective=True)
        actions.end(turn, ended)
    elif not attempt.decision.stops:
        raise _already_ended(trial, attempt.id.replicate)


def fail(turn: Turn, request: Fail) -> None:
    attempt = turn.attempt(request.attempt)
    trial = turn.view.trials[attempt.id.trial]
    if attempt.open:
        _note_time(turn, attempt, request.seconds)
        parts = (request.reason, _shape_hint(turn.view, trial, attempt), request.details)
        _end_in_failure(turn, attempt, "\n".join(filter(None, parts)))
    elif not attempt.decision.stops and trial.state is not TrialState.FAILED:
        raise _already_ended(trial, attempt.id.replicate)


def release(turn: Turn, request: Release) -> None:
    number, replicate, _ = request.attempt
    if not (attempt := turn.view.attempt(request.attempt)).open:
        return
    if request.counts and turn.view.trials[number].replicas[replicate].losses + 1 >= MAX_LOSSES:
        reason = f"{request.reason} It was lost {MAX_LOSSES} times in a row with no new checkpoint."
        _end_in_failure(turn, attempt, reason, lost=True)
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


def _note_time(turn: Turn, attempt: Attempt, seconds: float | None) -> None:
    if seconds is not None and (seconds >= _SECONDS_WORTH_AN_EVENT or attempt.seconds is None):
        turn.emit(Spent(attempt.id.trial, seconds, attempt.id.replicate))


def _end_in_failure(turn: Turn, attempt: Attempt, reason: str, *, lost: bool = False) -> None:
    number, replicate, _ = attempt.id
    if turn.view.trials[number].is_fan:
        reason = f"Replicate {replicate}: {reason}"
    actions.end(turn, Ended(number, TrialState.FAILED, None, reason, lost, replicate))


def _already_ended(trial: TrialView, replicate: int) -> InvalidArgumentError:
    if result := trial.replicas[replicate].result:
        fate = f"Replicate {replicate} of trial {trial.number} is already done"
    else:
        fate, result = f"Trial {trial.number} is already {trial.state}", trial.final_values
    score = f" with {show_values(result)}" if result else ""
    return InvalidArgumentError(f"{fate}{score}, and a result cannot be changed.")


def _shape_hint(view: StudyView, trial: TrialView, attempt: Attempt) -> str | None:
    """A child that fails before it reports, after an integer changed, likely failed to load."""
    if (
        trial.origin is None
        or attempt.checkpoint is None
        or trial.replicas[attempt.id.replicate].curve
    ):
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

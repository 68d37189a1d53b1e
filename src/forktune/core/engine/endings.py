"""The ways in which an attempt ends other than by a decision."""

import math
from bisect import bisect_right

from msgspec.structs import replace

from forktune.core import returns
from forktune.core.aggregate import combine
from forktune.core.engine import actions, fans, shared_paths
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError, RunFailedError
from forktune.core.events import (
    ConstraintSet,
    Ended,
    Failure,
    Refunded,
    ReleaseCause,
    Released,
    Returned,
    Saved,
    Spent,
)
from forktune.core.ranking import best_of
from forktune.core.records import Attempt, TrialView
from forktune.core.requests import Fail, Finish, GiveUp, Refund, Release
from forktune.core.space import Int
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show_values

MAX_LOSSES = 3
FINAL_NAN = "Its final value is NaN."
_SECONDS_WORTH_AN_EVENT = 0.01


def finish(turn: Turn, request: Finish) -> RunFailedError | None:
    attempt = turn.attempt(request.attempt)
    number, replicate, _ = attempt.id
    trial = turn.view.trials[number]
    if attempt.decision.stops:
        return None
    replica = trial.replicas[replicate]
    if attempt.open and not request.trained_on:
        _attach_constraints(turn, attempt)
    values = _result_of(turn.view, trial, replicate, request.values)
    usable = values if values and not any(map(math.isnan, values)) else None
    if not attempt.open:
        ended_with = replica.result if trial.is_fan else trial.final_values
        if ended_with != usable and not (ended_with and ended_with == request.values):
            raise _already_ended(trial, replicate)
        return None
    _note_time(turn, attempt, request.seconds)
    is_later = bool(usable and returns.report_behind(turn.view, trial, replicate, usable) is None)
    refusal = shared_paths.refusal(turn, attempt, request.checkpoint)
    is_saved = not refusal and _save_final(turn, attempt, request, usable if is_later else None)
    trained_on = is_later and not is_saved and bool(request.trained_on or request.checkpoint)
    if values is None:
        reason = "It has no result: the objective must return a value or call trial.report."
        _end_in_failure(turn, attempt, reason)
    elif usable is None:
        _end_in_failure(turn, attempt, FINAL_NAN)
    elif trial.is_fan:
        take_return(turn, Returned(number, replicate, usable, trained_on, meets=True))
    else:
        actions.end(turn, Ended(number, TrialState.COMPLETE, usable, trained_on=trained_on))
    return refusal


def _save_final(
    turn: Turn, attempt: Attempt, request: Finish, later: tuple[float, ...] | None
) -> bool:
    """Keep a checkpoint made after the last report, if it is of a model that may be scored.

    `later` is the returned value, if that is none of the reports.
    """
    if (checkpoint := request.checkpoint) is None:
        return False
    number, replicate, _ = attempt.id
    trial = turn.view.trials[number]
    earlier = trial.earlier_covering(attempt.position)
    # It keeps its result from a lower horizon, unless another replicate reports past that.
    is_unscored = (earlier and not trial.is_fan) if later else request.trained_on
    if is_unscored:
        shared_paths.note_saved_over(turn, checkpoint)
        return False
    values = later if request.trained_on or earlier else None
    turn.emit(Saved(number, checkpoint, replicate, values))
    return True


def _attach_constraints(turn: Turn, attempt: Attempt) -> None:
    """Those set since the last report are its own, as no other will come."""
    number, replicate, _ = attempt.id
    replica = turn.view.trials[number].replicas[replicate]
    if replica.last_step is not None:
        for name, value in sorted(replica.carried.items()):
            if replica.constraints_at(replica.last_step).get(name) != value:
                turn.emit(ConstraintSet(number, name, value, replicate, "last"))


def _result_of(
    view: StudyView, trial: TrialView, replicate: int, returned: tuple[float, ...] | None
) -> tuple[float, ...] | None:
    replica = trial.replicas[replicate]
    if not view.scores_by_peak or not replica.curve:
        return returned or view.reported_score(replica)
    # Only a user who asked for the best report has a returned value set aside.
    is_default = view.settings.score_is_default
    if returned and is_default and returns.is_unreported(view, trial, replicate, returned):
        return returned
    if trial.peak and not trial.is_fan:
        return trial.peak.values
    # An earlier attempt may have got further, with another model.
    own = bisect_right(replica.curve.steps, replica.last_step or 0)
    return best_of(replica.curve.values[:own], view.directions[0])


def take_return(turn: Turn, event: Returned) -> int:
    """One replicate is done, and with the last the trial. Says how many decisions that led to."""
    view, trial = turn.view, turn.view.trials[event.trial]
    turn.emit(event)
    rows = [replica.result for replica in trial.replicas if replica.result]
    if len(rows) < len(trial.replicas):
        return fans.gather(turn, trial, None)
    if event.meets:  # Or the fan's curve would depend on which replicate returned last.
        fans.gather(turn, trial, None)
    combined = combine(rows, view.settings.aggregate, view.directions)
    is_reported = not any(returns.is_unreported(view, trial, *each) for each in enumerate(rows))
    values = trial.peak.values if trial.peak and view.scores_by_peak and is_reported else combined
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
        if (tries := trial.replicas[attempt.id.replicate].retries + 1) <= request.retries:
            cause = request.reason.partition("\n")[0].rstrip(".")
            reason = f"It failed, with {cause}. Retry {tries} of {request.retries} follows."
            turn.emit(Released(trial.number, "raised", reason, attempt.id.replicate))
            return
        hint = _shape_hint(turn.view, trial, attempt) or ""
        reason = "\n".join(filter(None, (request.reason, hint, request.details)))
        _end_in_failure(
            turn, attempt, reason, request.failure and replace(request.failure, hint=hint)
        )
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
        if trial.state is TrialState.FAILED and trial.source != "forked" and not trial.refunded
    )
    if numbers:
        turn.emit(Refunded(numbers))


def _note_time(turn: Turn, attempt: Attempt, seconds: float | None) -> None:
    if seconds is not None and (seconds >= _SECONDS_WORTH_AN_EVENT or attempt.seconds is None):
        turn.emit(Spent(attempt.id.trial, seconds, attempt.id.replicate))


def _end_in_failure(
    turn: Turn, attempt: Attempt, reason: str, failure: Failure | None = None, *, lost: bool = False
) -> None:
    number, replicate, _ = attempt.id
    failure = failure or Failure(reason.partition("\n")[0])
    if turn.view.trials[number].is_fan:
        reason = f"Replicate {replicate}: {reason}"
    ended = Ended(number, TrialState.FAILED, None, reason, lost, replicate, failure=failure)
    actions.end(turn, ended)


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

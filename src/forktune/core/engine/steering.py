"""What a user does to a study's trials by hand: stop, resume, discard and restore."""

from collections.abc import Iterable
from contextlib import suppress

from forktune.core import standings
from forktune.core.engine import actions
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError, SchedulerError
from forktune.core.events import Ended, Resumed, StopRequested, TrialDiscarded, TrialRestored
from forktune.core.records import TrialView
from forktune.core.requests import Discard, Restore, ResumeTrial, StopRuns, StopTrial
from forktune.core.results import numbered
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show_trials


def stop_runs(turn: Turn, _: StopRuns) -> None:
    turn.emit(StopRequested())


def stop_trial(turn: Turn, request: StopTrial) -> None:
    trial = numbered(turn.view, request.trial)
    if not trial.state.finished:
        _stop(turn, trial, "The user stopped it.")
    elif trial.state is not TrialState.PRUNED and not trial.stopped_by_user:
        raise InvalidArgumentError(
            f"Trial {trial.number} is already {trial.state}. To throw its result out, discard it."
        )


def resume(turn: Turn, request: ResumeTrial) -> None:
    view = turn.view
    trial = numbered(view, request.trial)
    if obstacle := _obstacle_to_resuming(view, trial):
        raise InvalidArgumentError(f"Trial {trial.number} {obstacle}")
    is_first = next(iter(view.released), None) == trial.number
    if trial.protected and (is_first or trial.state is TrialState.RUNNING):
        return
    reason = "The user resumed it, so it trains to the horizon."
    if trial.curve and not trial.resumable:
        start = min(replica.start_step if replica.inherited else 0 for replica in trial.replicas)
        reason += f" It has no checkpoint, so it starts again from {view.unit} {start}."
    turn.emit(Resumed(trial.number, reason, first=True))


def discard(turn: Turn, request: Discard) -> list[int]:
    view = turn.view
    roots = _distinct(view, request.trials)
    affected = {trial.number: trial for root in roots for trial in _family(view, root)}
    newly = sorted(number for number, trial in affected.items() if not trial.discarded)
    for root in roots:
        for trial in _family(view, root):
            if root.number not in trial.discards:
                turn.emit(TrialDiscarded(trial.number, root.number, request.reason))
    for number in newly:
        if not affected[number].state.finished:
            _stop(turn, affected[number], "It was discarded.")
    return newly


def restore(turn: Turn, request: Restore) -> list[int]:
    view = turn.view
    roots = _distinct(view, request.trials)
    for root in roots:
        if above := sorted(root.discards.keys() - {each.number for each in roots}):
            raise InvalidArgumentError(
                f"Trial {root.number} trained on from {show_trials(above)}, which is discarded. "
                "Restore that instead."
            )
    restored = set()
    for root in roots:
        for trial in _family(view, root):
            if root.number in trial.discards:
                turn.emit(TrialRestored(trial.number, root.number))
                restored.add(trial.number)
    return sorted(number for number in restored if not view.trials[number].discarded)


def reopen_after_raising(turn: Turn, old_horizon: int) -> None:
    """Queue the trials that had reached an earlier horizon and can train on, the best first."""
    view = turn.view
    short = [trial for trial in standings.ordered(view) if _reached_a_lower_horizon(view, trial)]
    reopened = [trial for trial in short if trial.resumable and view.settings.ordered]
    judged = False
    with suppress(SchedulerError):  # A study opens without the user's own scheduler.
        judged = turn.scheduler.needs_trials()  # A population goes on evolving.
    reason = f"The horizon was raised from {old_horizon} to {view.horizon}."
    for trial in reopened:
        turn.emit(Resumed(trial.number, reason, judged=judged))
    if short and not (reopened and reopened[0] is short[0]):
        turn.notices["horizon"] = (
            f"{reason} Trial {short[0].number}, the best that reached the old one, has no "
            "checkpoint to go on from, and will rank behind any trial that reaches the new "
            f"horizon. To train it again, call resume({short[0].number})."
        )


def _reached_a_lower_horizon(view: StudyView, trial: TrialView) -> bool:
    if trial.state is not TrialState.COMPLETE or trial.source == "added":
        return False
    steps = trial.earlier.step if trial.earlier else standings.reached(view, trial)
    return standings.horizon_reached(view, trial) is not None and steps < (view.horizon or 0)


def _obstacle_to_resuming(view: StudyView, trial: TrialView) -> str | None:
    if trial.discarded:
        return "is discarded. Restore it first."
    if trial.source == "added":
        return "is a result from elsewhere. Use enqueue to train its values here."
    if trial.state is TrialState.FAILED:
        return "has failed. Use enqueue to try its values again."
    if trial.state is TrialState.COMPLETE and not _reached_a_lower_horizon(view, trial):
        return "is complete. To train it further, raise the horizon."
    return None


def _stop(turn: Turn, trial: TrialView, reason: str) -> None:
    score = turn.view.score(trial)
    actions.end(turn, Ended(trial.number, TrialState.PRUNED, score, reason, by_user=True))


def _distinct(view: StudyView, numbers: Iterable[int]) -> list[TrialView]:
    return [numbered(view, number) for number in dict.fromkeys(numbers)]


def _family(view: StudyView, root: TrialView) -> list[TrialView]:
    """Return the trial and all of its descendants."""
    family = [root]
    for trial in family:
        family += map(view.trials.__getitem__, trial.children)
    return family

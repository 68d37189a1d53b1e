"""What a user does to a study's trials by hand: stop, resume, discard and restore."""

from collections.abc import Iterable
from contextlib import suppress

from forktune.core import standings
from forktune.core.engine import actions, cooldown
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError, SchedulerError
from forktune.core.events import Ended, Resumed, StopRequested, TrialDiscarded, TrialRestored
from forktune.core.lookup import numbered
from forktune.core.records import Replica, TrialView
from forktune.core.requests import Discard, Restore, ResumeTrial, StopRuns, StopTrial
from forktune.core.sizes import HORIZON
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
    if view.settings.cooldown and trial.state is TrialState.COMPLETE:
        cooldown.resume_cooled(turn, trial)
        return
    is_first = next(iter(view.released), None) == trial.number
    if trial.protected and (is_first or trial.state is TrialState.RUNNING):
        return
    reason = "The user resumed it, so it trains to the horizon."
    if trial.curve and not trial.resumable:
        start = min(replica.start_step if replica.inherited else 0 for replica in trial.replicas)
        reason += f" It has no checkpoint, so it starts again from {view.unit} {start}."
    turn.emit(Resumed(trial.number, reason, first=True, replicates=_done_too_soon(view, trial)))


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
    named = {root.number for root in roots}
    for root in roots:
        if above := sorted(each for each in root.discards if each not in named):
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
    numbers = sorted(number for number in restored if not view.trials[number].discarded)
    for trial in map(view.trials.__getitem__, numbers):
        _reopen_replicates(turn, trial, "The horizon was raised while it was discarded.")
    return numbers


def reopen_after_raising(turn: Turn, old_horizon: int) -> None:
    """Queue the trials that had reached an earlier horizon and can train on, the best first."""
    view = turn.view
    reopened = [t for t in short_of_the_horizon(view) if t.resumable and view.settings.ordered]
    judged = False
    with suppress(SchedulerError):  # A study opens without the user's own scheduler.
        judged = turn.capabilities.needs_trials  # A population goes on evolving.
    reason = f"The horizon was raised from {old_horizon} to {view.horizon}."
    for trial in reopened:
        if view.settings.cooldown:
            cooldown.lengthen(turn, trial, reason)
        else:
            turn.emit(Resumed(trial.number, reason, judged=judged))
    for trial in view.trials:
        _reopen_replicates(turn, trial, reason)


def _reopen_replicates(turn: Turn, trial: TrialView, reason: str) -> None:
    if not trial.state.finished and (replicates := _done_too_soon(turn.view, trial)):
        turn.emit(Resumed(trial.number, reason, True, not trial.protected, replicates))


def _done_too_soon(view: StudyView, trial: TrialView) -> tuple[int, ...]:
    """Return the replicates that ended at a lower horizon than the others will train to.

    One has reached it if, at the pace of its reports, the next would have been past it.
    """
    if trial.state is TrialState.COMPLETE or not (trial.horizon and view.settings.ordered):
        return ()
    old, new = trial.horizon, view.horizon_of(trial) or 0

    def is_short(replica: Replica) -> bool:
        *_, before, end = (0, replica.start_step, *replica.curve.steps[-2:])
        return old < new and end < new and (old <= end or old < 2 * end - before)

    return tuple(n for n, each in enumerate(trial.replicas) if each.result and is_short(each))


def short_of_the_horizon(view: StudyView) -> list[TrialView]:
    return [trial for trial in standings.ordered(view) if _reached_a_lower_horizon(view, trial)]


def _reached_a_lower_horizon(view: StudyView, trial: TrialView) -> bool:
    if trial.state is not TrialState.COMPLETE or trial.source == "added":
        return False
    steps = trial.earlier.step if trial.earlier else standings.reached(view, trial)
    wanted = trial.size.get(HORIZON, view.horizon)
    return standings.horizon_reached(view, trial) is not None and steps < (wanted or 0)


def _obstacle_to_resuming(view: StudyView, trial: TrialView) -> str | None:
    if trial.discarded:
        return "is discarded. Restore it first."
    if trial.source == "added":
        return "is a result from elsewhere. Use enqueue to train its values here."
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

"""Fans: one trial on several seeds, which the scheduler sees and judges as one."""

from forktune.core.aggregate import combine
from forktune.core.curve import Point
from forktune.core.engine import actions
from forktune.core.engine.turn import Turn
from forktune.core.events import Aggregated, Released
from forktune.core.records import Attempt, TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step


def sync_level(turn: Turn, trial: TrialView) -> int | None:
    """The step at which the replicates next meet: to be judged, or else at the horizon."""
    view, after, horizon = turn.view, trial.synced_through, turn.view.horizon_of(trial)
    if trial.held_for is not None:
        return trial.held_for
    if not view.settings.ordered or (horizon is not None and after >= horizon):
        return None
    level = None
    if trial.finishing_from is None and not trial.protected:
        level = turn.consult(lambda scheduler: scheduler.next_decision_step(view, trial, after))
    if level is None:
        return horizon
    interval = view.settings.fan_sync_steps
    level = max(level, after + 1) if interval is None else (after // interval + 1) * interval
    return level if horizon is None else min(level, horizon)


def reaches_sync(turn: Turn, trial: TrialView, step: int) -> bool:
    level = sync_level(turn, trial)
    return level is not None and step >= level


def gather(turn: Turn, trial: TrialView, step: int | None) -> int:
    """Aggregate what a report at `step`, or a return, has completed. Says how much was judged."""
    judged = 0 if step is None else _aggregate_shared_step(turn, trial, step)
    while trial.state in (TrialState.RUNNING, TrialState.WAITING):
        level = sync_level(turn, trial)
        if level is None or (event := _meeting(turn.view, trial, level)) is None:
            break
        turn.emit(event)
        judged += actions.judge(turn, trial, event.step, event.values)
    return judged


def hold_if_ahead(turn: Turn, trial: TrialView, attempt: Attempt) -> None:
    """Free the worker of a replicate that must wait for the others: they may need it."""
    step, replicate = attempt.position, attempt.id.replicate
    if (level := sync_level(turn, trial)) is None or step < level:
        return
    if trial.replicas[replicate].checkpoints:
        reason = f"{at_step(turn.view.unit, step)}replicate {replicate} waits for the others."
        turn.emit(Released(trial.number, "held", reason, replicate, level))


def _aggregate_shared_step(turn: Turn, trial: TrialView, step: int) -> int:
    """A step that every replicate has reported, between two meetings or repeated."""
    view = turn.view
    rows = [values for replica in trial.replicas if (values := replica.curve.at(step))]
    if len(rows) < len(trial.replicas) or step in trial.uneven_steps:
        return 0
    values, earlier = combine(rows, view.settings.aggregate, view.directions), trial.curve.at(step)
    if earlier is None and view.settings.ordered:
        if 0 < step <= trial.synced_through or reaches_sync(turn, trial, step):
            return 0
    elif repr(earlier) == repr(values):
        return 0
    turn.emit(Aggregated(trial.number, step, values))
    # Instances have no order to wait in, so each is judged once all have reported it.
    is_new_instance = earlier is None and not view.settings.ordered
    return is_new_instance and actions.judge(turn, trial, step, values)


def _meeting(view: StudyView, trial: TrialView, level: int) -> Aggregated | None:
    """Each replicate's first report at or past `level`; for one that returned sooner, its last."""
    points: list[Point | None] = []
    for replica in trial.replicas:
        if (point := replica.curve.first_from(level)) is None and replica.result is None:
            return None
        points.append(point or replica.curve.first_from(replica.last_step or 0))
    if not (arrived := [point.step for point in points if point and point.step >= level]):
        return None
    rows = [point.values for point in points if point]
    values = combine(rows, view.settings.aggregate, view.directions)
    steps = tuple(point.step if point else 0 for point in points)
    return Aggregated(trial.number, min(arrived), values, steps)

"""Taking a report, and answering it."""

from forktune.core import standings
from forktune.core.decisions import AnyDecision
from forktune.core.engine import actions, cooldown, fans, idle_forks, shared_paths
from forktune.core.engine.turn import Turn
from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.events import Released, Reported
from forktune.core.ranking import rank_key
from forktune.core.records import Attempt, Replica, TrialView
from forktune.core.requests import Report, SaveFirst
from forktune.core.view import StudyView
from forktune.core.wording import count, show_values

_RECORDED = {*Report.__struct_fields__} & {*Reported.__struct_fields__}


def report(turn: Turn, request: Report) -> AnyDecision | SaveFirst | ForktuneError:
    view, step, attempt = turn.view, request.step, turn.attempt(request.attempt)
    trial = view.trials[attempt.id.trial]
    replica = trial.replicas[attempt.id.replicate]
    if attempt.decision.stops:
        shared_paths.note_saved_over(turn, request.checkpoint, step)
        return attempt.decision
    if _is_duplicate(replica, attempt, request):
        return attempt.decision
    if not attempt.open:
        raise InvalidArgumentError(f"Trial {trial.number} is {trial.state} and takes no reports.")
    if attempt.instances is None:
        _check_order(attempt, step)
    if request.checkpoint:
        if reused := shared_paths.reuse_refusal(turn, replica, step, request.checkpoint):
            return reused
        if refusal := shared_paths.refusal(turn, attempt, request.checkpoint):
            return refusal

    final = view.is_final(replica, step)
    halt = None if final else _halt(turn, attempt.charge_for(step), request)
    if request.can_save and not request.checkpoint:
        ends_a_trunk = cooldown.ends_a_trunk(view, trial, replica, step)
        if halt or final or ends_a_trunk or _may_stop_or_donate(turn, trial, step):
            return SaveFirst()
        if _may_be_the_result(turn, trial, replica, request):
            return SaveFirst(provisional=True)

    if turn.may_postpone:
        values = request.values
        turn.consult_or_postpone(
            lambda scheduler: scheduler.before_report(view, trial, step, values)
        )

    number, replicate, _ = attempt.id
    content = {name: getattr(request, name) for name in _RECORDED}
    record(turn, Reported(trial=number, replicate=replicate, **content))
    idle_forks.look_for_twins(turn, trial, step)
    if trial.is_fan and attempt.open and not final:
        fans.hold_if_ahead(turn, trial, attempt)
    if halt and attempt.open:
        turn.emit(Released(number, "halted", f"{halt} It waits at {view.unit} {step}.", replicate))
    return attempt.decision


def record(turn: Turn, event: Reported) -> int:
    """Add the report, and say how many decisions it led to. A repeat leads to none."""
    trial = turn.view.trials[event.trial]
    repeat = _is_repeat(turn, trial.replicas[event.replicate], event.step)
    turn.emit(event)
    if trial.is_fan:
        return fans.gather(turn, trial, event.step)
    return not repeat and actions.judge(turn, trial, event.step, event.values)


def _may_be_the_result(turn: Turn, trial: TrialView, replica: Replica, request: Report) -> bool:
    """Whether this state may be handed out one day. Later, training may have moved it on."""
    view, values = turn.view, request.values
    may_peak = view.scores_by_peak and _may_be_the_peak(view, trial, request)
    if may_peak and (trial.is_fan or standings.could_enter(view, trial, values)):
        return True
    # The first is saved too, so that state that cannot be pickled shows at once.
    if not view.scores_by_peak and not (replica.checkpoints or replica.gone):
        return True
    if request.saves_at_end:
        return False
    if view.scores_by_peak:  # No objective has shown yet whether it returns something else.
        return view.settings.score_is_default and not view.unreported_returns
    is_foreseeable = view.settings.ordered and not trial.is_fan and view.unreported_returns <= 0
    return not is_foreseeable or standings.could_enter(view, trial, values)


def _may_be_the_peak(view: StudyView, trial: TrialView, request: Report) -> bool:
    # In a fan, only the last replicate to get here will know the aggregate.
    if trial.is_fan or view.has_constraints or not trial.peak or trial.peak.step == request.step:
        return True
    (value,), (direction,) = request.values, view.directions
    return rank_key(value, direction) < rank_key(trial.peak.values[0], direction)


def _may_stop_or_donate(turn: Turn, trial: TrialView, step: int) -> bool:
    if trial.is_fan and turn.view.settings.ordered:
        return fans.reaches_sync(turn, trial, step)
    return turn.consult(lambda scheduler: scheduler.needs_checkpoint(turn.view, trial, step))


def _is_duplicate(replica: Replica, attempt: Attempt, request: Report) -> bool:
    """Whether this attempt has made the same report before. Another value is an error."""
    step = request.step
    if attempt.instances is not None:
        seen = step in attempt.instances
    else:
        seen = attempt.last_step is not None and attempt.start_step <= step <= attempt.last_step
    if not seen or (earlier := replica.curve.at(step)) is None:
        return False
    # Compared as text, which takes NaN for itself.
    if repr(earlier) != repr(request.values):
        raise InvalidArgumentError(
            f"Step {step} was already reported as {show_values(earlier)}, so it cannot be "
            f"{show_values(request.values)}. Report a step once; other numbers go in metrics=."
        )
    return True


def _check_order(attempt: Attempt, step: int) -> None:
    if attempt.last_step is not None:
        if step <= attempt.last_step:
            raise InvalidArgumentError(
                f"Step {step} goes back: the last report was at step {attempt.last_step}. Steps "
                "must rise, as trial.steps() gives them; for ids in any order use unit='instance'."
            )
    elif attempt.checkpoint and step <= attempt.start_step:
        raise InvalidArgumentError(
            f"Trial {attempt.id.trial} carries on from step {attempt.start_step}, but reported "
            f"step {step}. Loop over trial.steps(), which gives only the steps still to train."
        )


def _is_repeat(turn: Turn, replica: Replica, step: int) -> bool:
    """Whether an earlier attempt got this far, and so was judged here already."""
    if turn.view.settings.ordered:
        return bool(replica.curve) and step <= replica.curve.steps[-1]
    return replica.curve.at(step) is not None


def _halt(turn: Turn, charge: int, request: Report) -> str | None:
    if turn.budget_spent(after=charge):
        return f"The budget of {count(turn.limits.budget or 0, turn.view.unit)} is spent."
    if turn.limits.max_cost is not None:
        seconds = (request.seconds or 0) + (request.startup or 0)
        if turn.cost_spent(after=seconds if request.cost is None else request.cost):
            return f"The cost has reached max_cost={turn.limits.max_cost:g}."
    return turn.limits.halt

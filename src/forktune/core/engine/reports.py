"""Taking a report, and answering it."""

import math

from forktune.core import standings
from forktune.core.decisions import AnyDecision
from forktune.core.engine import actions, cautions, fans
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Checkpoint, Released, Reported
from forktune.core.ranking import rank_key
from forktune.core.records import Attempt, Replica, TrialView
from forktune.core.requests import Report, SaveFirst
from forktune.core.scheduler import Scheduler
from forktune.core.wording import count, show_values


def report(turn: Turn, request: Report) -> AnyDecision | SaveFirst:
    view, step, attempt = turn.view, request.step, turn.attempt(request.attempt)
    trial = view.trials[attempt.id.trial]
    replica = trial.replicas[attempt.id.replicate]
    if attempt.decision.stops or _is_duplicate(replica, attempt, request):
        return attempt.decision
    if not attempt.open:
        raise InvalidArgumentError(f"Trial {trial.number} is {trial.state} and takes no reports.")
    if attempt.instances is None:
        _check_order(attempt, step)
    if request.checkpoint:
        _check_not_overwritten(turn, replica, step, request.checkpoint)

    final = view.is_final(replica, step)
    halt = None if final else _halt(turn, attempt.charge_for(step), request)
    if request.can_save and not request.checkpoint:
        is_needed = halt or _may_be_the_result(turn, trial, replica, request, final=final)
        if is_needed or _may_stop_or_donate(turn, trial, step):
            return SaveFirst()
    if final and attempt.instances is None and view.is_final(replica, attempt.last_step or 0):
        turn.notices["past the horizon"] = cautions.past_the_horizon(view, trial, step)

    if turn.may_postpone and type(turn.scheduler).before_report is not Scheduler.before_report:
        values = request.values
        turn.consult_at_leisure(
            lambda scheduler: scheduler.before_report(view, trial, step, values)
        )

    number, replicate, _ = attempt.id
    content = (request.values, request.metrics, request.checkpoint)
    costs = (request.seconds, request.cost, request.startup)
    record(turn, Reported(number, step, *content, replicate, *costs))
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


def _may_be_the_result(
    turn: Turn, trial: TrialView, replica: Replica, request: Report, *, final: bool
) -> bool:
    view = turn.view
    if view.settings.score == "last":
        # The first is saved too, so that state that cannot be pickled shows at once.
        return final or not replica.checkpoints
    if trial.is_fan:  # Only the last replicate to get here will know the aggregate.
        return True
    (value,), (direction,), peak = request.values, view.directions, trial.peak
    if peak and peak.step != request.step:
        is_peak = rank_key(value, direction) < rank_key(peak.values[0], direction)
    else:
        is_peak = not math.isnan(value)
    return is_peak and standings.could_enter(view, value)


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


def _check_not_overwritten(turn: Turn, replica: Replica, step: int, checkpoint: Checkpoint) -> None:
    inherited = replica.start_step if checkpoint == replica.inherited else step
    earlier = replica.step_of_ref.get(checkpoint.ref, inherited)
    if earlier != step and (turn.view.forks or turn.scheduler.forks):
        raise InvalidArgumentError(
            f"Checkpoint {checkpoint.ref!r} was recorded at step {earlier} and again at step "
            f"{step}, so it was overwritten, and a fork would load the wrong weights. Put the "
            "trial, replicate and step in its name, or use trial.checkpoint_dir()."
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

"""Taking a report, and answering it."""

from forktune.core.decisions import AnyDecision
from forktune.core.engine import actions, fans
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Checkpoint, Released, Reported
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
    halt = None if final else _halt(turn, attempt.charge_for(step))
    if request.can_save and not request.checkpoint:
        first = not replica.checkpoints
        if first or final or halt or _may_stop_or_donate(turn, trial, step):
            return SaveFirst()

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
    if not (turn.view.forks or turn.scheduler.forks):
        return
    inherited = replica.start_step if checkpoint == replica.inherited else step
    if (earlier := replica.step_of_ref.get(checkpoint.ref, inherited)) != step:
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


def _halt(turn: Turn, charge: int) -> str | None:
    if turn.budget_spent(after=charge):
        return f"The budget of {count(turn.limits.budget or 0, turn.view.unit)} is spent."
    return turn.limits.halt

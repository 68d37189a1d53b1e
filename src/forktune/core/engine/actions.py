"""Carrying out what a scheduler decided, within the rules that bind every scheduler."""

from forktune.core.decisions import (
    CONTINUE,
    AnyCommand,
    AnyDecision,
    Continue,
    Pause,
    Prune,
    Reprieve,
    Resume,
    Spawn,
)
from forktune.core.engine import forks
from forktune.core.engine.turn import HOW_TO_SAVE, Turn, blame
from forktune.core.events import Commanded, Decided, Ended, Paused, Reprieved, Woken
from forktune.core.records import TrialView
from forktune.core.results import freeze
from forktune.core.scheduler import Scheduler
from forktune.core.states import TrialState


def judge(turn: Turn, trial: TrialView, step: int, values: tuple[float, ...]) -> bool:
    """Put a new point of the trial's curve to the scheduler, unless it is past judging."""
    view = turn.view
    if trial.finishing_from is not None or view.is_final(trial, step):
        return False
    decision = turn.consult(lambda scheduler: scheduler.on_report(view, trial, step, values))
    carry_out(turn, trial, step, decision)
    return True


def carry_out(turn: Turn, trial: TrialView, step: int, decision: object) -> AnyDecision:
    """Return the decision that took effect."""
    if not isinstance(decision, AnyDecision):
        wanted = "Continue(), Prune, Pause, Fork or Restart"
        raise blame(turn.scheduler, f"decided {decision!r}, which is not {wanted}.")
    if isinstance(decision, Continue):
        verdict = decision.verdict if isinstance(decision, Reprieve) else None
        if verdict != trial.delayed_verdict:
            turn.emit(Reprieved(trial.number, step, verdict))
        return CONTINUE
    if isinstance(decision, Pause):
        return _pause(turn, trial, step, decision)
    if isinstance(decision, Prune):
        turn.emit(Decided(trial.number, step, decision))
        prune(turn, trial, decision.reason)
        return decision
    child = forks.plan(turn, decision, trial.number, step)
    if isinstance(child, str):
        turn.emit(Decided(trial.number, step, decision, overruled=child))
        return CONTINUE
    turn.emit(Decided(trial.number, step, decision))
    turn.emit(child)
    if decision.replace:
        prune(turn, trial, f"Replaced by trial {child.trial}. {child.reason}")
    return decision


def obey(turn: Turn, command: object) -> None:
    """A command for a trial that has since moved on is let go."""
    trials = turn.view.trials
    if not isinstance(command, AnyCommand):
        raise blame(turn.scheduler, f"gave {command!r}, which is not Resume, Stop or Spawn.")
    if isinstance(command, Spawn):
        child = forks.plan(turn, command.fork, None, None)
        if isinstance(child, str):
            turn.emit(Commanded(command, overruled=child))
        else:
            turn.emit(Commanded(command))
            turn.emit(child)
        return
    if command.trial not in range(len(trials)):
        raise blame(turn.scheduler, f"named trial {command.trial!r}, which does not exist.")
    trial = trials[command.trial]
    if isinstance(command, Resume):
        if trial.state is TrialState.PAUSED:
            turn.emit(Commanded(command))
            turn.emit(Woken(trial.number, command.reason))
    elif trial.state.finished:
        return
    elif trial.last_step is not None and turn.view.is_final(trial, trial.last_step):
        turn.emit(Commanded(command, overruled="It has made its final report."))
    else:
        turn.emit(Commanded(command))
        prune(turn, trial, command.reason)


def prune(turn: Turn, trial: TrialView, reason: str) -> None:
    end(turn, Ended(trial.number, TrialState.PRUNED, turn.view.score(trial), reason))


def end(turn: Turn, event: Ended) -> None:
    view = turn.view
    turn.emit(event)
    # Freezing copies the whole curve, which is wasted on a scheduler that does not listen.
    if type(turn.scheduler).on_trial_end is not Scheduler.on_trial_end:
        frozen = freeze(view, view.trials[event.trial])
        for command in turn.consult(
            lambda scheduler: list(scheduler.on_trial_end(view, frozen) or ())
        ):
            obey(turn, command)
    if type(turn.scheduler).cautions_after is not Scheduler.cautions_after:
        trial = view.trials[event.trial]
        turn.caution(turn.consult(lambda scheduler: list(scheduler.cautions_after(view, trial))))


def _pause(turn: Turn, trial: TrialView, step: int, decision: Pause) -> AnyDecision:
    if trial.state is TrialState.PAUSED:
        return decision
    if trial.resumable:
        turn.emit(Decided(trial.number, step, decision))
        turn.emit(Paused(trial.number, decision.reason))
        return decision
    fate = "is pruned" if decision.else_prune else "runs on"
    turn.emit(Decided(trial.number, step, decision, overruled="It has no checkpoint to pause on."))
    turn.notices["pause"] = (
        f"A trial without a checkpoint cannot pause, so it {fate}. {HOW_TO_SAVE}"
    )
    if not decision.else_prune:
        return CONTINUE
    pruned = Prune(f"{decision.reason} It has no checkpoint to pause on, so it is pruned.")
    prune(turn, trial, pruned.reason)
    return pruned

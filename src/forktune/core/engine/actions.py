"""Carrying out what a scheduler decided, within the rules that bind every scheduler."""

import math
import re

from msgspec.structs import replace

from forktune.core.decisions import (
    CONTINUE,
    AnyCommand,
    AnyDecision,
    Continue,
    Fork,
    Pause,
    Prune,
    Reprieve,
    Restart,
    Resume,
    Spawn,
    Stop,
)
from forktune.core.engine import forks
from forktune.core.engine.turn import Turn, blame
from forktune.core.events import Commanded, Decided, Ended, Paused, Reprieved, Woken
from forktune.core.records import TrialView
from forktune.core.result import freeze
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show_constraints


def judge(turn: Turn, trial: TrialView, step: int, values: tuple[float, ...]) -> bool:
    """Put a new point of the trial's curve to the scheduler, unless it is past judging."""
    view = turn.view
    if not is_judged(view, trial, step, values):
        return False
    decision = turn.consult(lambda scheduler: scheduler.on_report(view, trial, step, values))
    carry_out(turn, trial, step, decision)
    return True


def is_judged(view: StudyView, trial: TrialView, step: int, values: tuple[float, ...]) -> bool:
    if trial.finishing_from is not None or view.is_final(trial, step):
        return False
    if trial.is_fan and all(replica.result for replica in trial.replicas):
        return False
    return not trial.protected or not all(map(math.isfinite, values))  # A baseline may diverge.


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
    if trial.violation and decision.stops:
        decision = replace(decision, reason=_as_infeasible(trial, decision))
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


def _as_infeasible(trial: TrialView, answer: Prune | Pause | Fork | Restart | Stop) -> str:
    """Put the cause first, since tables show only a reason's first sentence.

    A scheduler sees such a trial's values as NaN. What it says of those is untrue, and left out.
    """
    who = f"Trial {trial.number}" if isinstance(answer, Fork | Restart) else "It"
    broken = show_constraints(trial.constraints)
    cause = f"{who} is infeasible, with {broken}, so it ranks behind every feasible trial."
    return cause if re.search(r"\bnan\b", answer.reason, re.I) else f"{cause} {answer.reason}"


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
    if trial.violation and isinstance(command, Stop):
        command = replace(command, reason=_as_infeasible(trial, command))
    if isinstance(command, Resume):
        if trial.state is TrialState.PAUSED:
            turn.emit(Commanded(command))
            turn.emit(Woken(trial.number, command.reason))
    elif trial.state.finished:
        return
    elif trial.last_step is not None and turn.view.is_final(trial, trial.last_step):
        turn.emit(Commanded(command, overruled="It has made its final report."))
    elif trial.protected:
        turn.emit(Commanded(command, overruled="The user wants it trained to the horizon."))
    else:
        turn.emit(Commanded(command))
        prune(turn, trial, command.reason)


def prune(turn: Turn, trial: TrialView, reason: str) -> None:
    end(turn, Ended(trial.number, TrialState.PRUNED, turn.view.score(trial), reason))


def end(turn: Turn, event: Ended) -> None:
    view, trial = turn.view, turn.view.trials[event.trial]
    turn.emit(_with_fallback(turn, trial, event))
    if event.by_user:  # It may come from a process that lacks the user's own scheduler.
        return
    frozen = freeze(view, trial)
    for command in turn.consult(lambda scheduler: list(scheduler.on_trial_end(view, frozen) or ())):
        obey(turn, command)


def _with_fallback(turn: Turn, trial: TrialView, event: Ended) -> Ended:
    """A trial that a raised horizon reopened keeps its result, unless it trains on to a new one."""
    view, earlier = turn.view, trial.earlier
    has_failed = event.state is TrialState.FAILED
    if not earlier or event.falls_back or trial.discarded:
        return event
    if not (trial.keeps_earlier_result or has_failed):
        return event
    cause = event.reason or "The objective returned with no later report."
    peak = trial.peak if view.scores_by_peak else None
    step, values = peak or (earlier.step, earlier.scored.values)
    reason = f"It keeps its result at {view.unit} {step}. {cause}"
    return replace(event, state=TrialState.COMPLETE, values=values, reason=reason, falls_back=True)


def _pause(turn: Turn, trial: TrialView, step: int, decision: Pause) -> AnyDecision:
    if trial.state is TrialState.PAUSED:
        return decision
    if trial.resumable and turn.view.can_resume:
        turn.emit(Decided(trial.number, step, decision))
        turn.emit(Paused(trial.number, decision.reason))
        return decision
    turn.emit(Decided(trial.number, step, decision, overruled="It has no checkpoint to pause on."))
    if not decision.else_prune:
        return CONTINUE
    pruned = Prune(f"{decision.reason} It has no checkpoint to pause on, so it is pruned.")
    prune(turn, trial, pruned.reason)
    return pruned

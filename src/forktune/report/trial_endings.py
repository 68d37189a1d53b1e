"""Stopped trials grouped by how and where, and the steps that stopping them saved."""

from collections import defaultdict
from dataclasses import dataclass

from forktune.core.records import TrialView
from forktune.core.scheduler import capabilities_of
from forktune.core.states import TrialState
from forktune.report.context import ReportContext

_MOST_STEPS_NAMED = 6


@dataclass(frozen=True)
class Group:
    text: str
    state: TrialState
    trials: list[TrialView]


def steps_saved(context: ReportContext) -> int:
    """Return the steps that stopped trials left untrained, less those that forks added."""
    view = context.view

    def full(trial: TrialView) -> int:
        return view.horizon_of(trial) or context.furthest

    left = sum(max(full(trial) - context.reached(trial), 0) for trial in _stopped_early(context))
    taken_on = sum(full(t) - t.start_step for t in view.trials if t.source == "forked")
    return max(left - taken_on, 0) * view.settings.replicates


def steps_inherited(context: ReportContext) -> int:
    return sum(replica.start_step for trial in context.view.trials for replica in trial.replicas)


def stops(context: ReportContext) -> list[Group]:
    """Group the pruned and paused trials, other than a winner, by how and where they stopped."""
    view = context.view
    replaced = {trial.origin.reporter for trial in view.trials if trial.origin}
    fates: dict[str, list[TrialView]] = defaultdict(list)
    leaders = {trial.number for trial in context.leaders}
    for trial in (each for each in _stopped_early(context) if each.number not in leaders):
        by_fork = trial.state is TrialState.PRUNED and trial.number in replaced
        fates["replaced by a fork" if by_fork else trial.state.value].append(trial)
    return [group for fate, trials in fates.items() for group in _by_step(context, fate, trials)]


def _stopped_early(context: ReportContext) -> list[TrialView]:
    states = {TrialState.PRUNED, TrialState.PAUSED}
    if context.scheduler and capabilities_of(context.scheduler).synchronous:
        # Its members only wait for each other.
        states.remove(TrialState.PAUSED)
    return [trial for trial in context.view.trials if trial.state in states]


def _by_step(context: ReportContext, fate: str, trials: list[TrialView]) -> list[Group]:
    at: dict[int, list[TrialView]] = defaultdict(list)
    for trial in trials:
        at[context.reached(trial)].append(trial)
    unit, state = context.view.unit, trials[0].state
    if len(at) > _MOST_STEPS_NAMED:
        return [Group(f"{fate} between {unit} {min(at)} and {max(at)}", state, trials)]
    return [Group(f"{fate} at {unit} {step}", state, at[step]) for step in sorted(at)]

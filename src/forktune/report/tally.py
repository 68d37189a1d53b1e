"""What a search saved, and why its trials stopped."""

import re
from collections import defaultdict
from dataclasses import dataclass

from forktune.core.records import TrialView
from forktune.core.scheduler import PopulationReportMode
from forktune.core.states import TrialState
from forktune.report.scene import Scene
from forktune.storage.urls import hide_passwords

_MOST_STEPS_NAMED = 6
# What differs between two failures of one kind: sizes, values and addresses.
_NUMBER = re.compile(r"0x[0-9a-f]+|(?<![\w.])-?\d[\d.,]*(e[-+]?\d+)?")
_EXIT_STATUS = re.compile(r"(?:status|signal|code|errno) -?\d+", re.IGNORECASE)
_LOG_FOLDER = re.compile(r"(?<=Log: )/.*/")


@dataclass(frozen=True)
class Group:
    text: str
    state: TrialState
    trials: list[TrialView]


def steps_saved(scene: Scene) -> int:
    """What pruned and paused trials left untrained, less what forks took on in their place."""
    view = scene.view
    full = view.horizon or scene.furthest
    left = sum(max(full - scene.reached(trial), 0) for trial in _cut_short(scene))
    taken_on = sum(full - trial.start_step for trial in view.trials if trial.origin)
    return max(left - taken_on, 0) * view.settings.replicates


def steps_inherited(scene: Scene) -> int:
    return sum(replica.start_step for trial in scene.view.trials for replica in trial.replicas)


def stops(scene: Scene) -> list[Group]:
    """The pruned and paused trials, by what became of them and where."""
    view = scene.view
    replaced = {trial.origin.reporter for trial in view.trials if trial.origin}
    fates: dict[str, list[TrialView]] = defaultdict(list)
    for trial in _cut_short(scene):
        by_fork = trial.state is TrialState.PRUNED and trial.number in replaced
        fates["replaced by a fork" if by_fork else trial.state.value].append(trial)
    return [group for fate, trials in fates.items() for group in _by_step(scene, fate, trials)]


def failures(scene: Scene) -> list[Group]:
    """By the first line of the reason, whatever numbers it holds. The commonest come first."""
    causes: dict[object, list[TrialView]] = defaultdict(list)
    for trial in scene.view.trials:
        if trial.state is TrialState.FAILED:
            line = _cause(trial)
            causes[_NUMBER.sub("#", line), *_EXIT_STATUS.findall(line)].append(trial)
    groups = (Group(_cause(each[0]), TrialState.FAILED, each) for each in causes.values())
    return sorted(groups, key=lambda group: -len(group.trials))


def discreet(failure: str) -> str:
    """A page is passed around, so it names no password, nor the database beside a program's log."""
    return hide_passwords(_LOG_FOLDER.sub("", failure))


def _cause(trial: TrialView) -> str:
    return re.sub(r"^Replicate \d+: ", "", discreet((trial.reason or "").partition("\n")[0]))


def _cut_short(scene: Scene) -> list[TrialView]:
    states = {TrialState.PRUNED, TrialState.PAUSED}
    mode = scene.scheduler and scene.scheduler.population_report_mode()
    if mode is PopulationReportMode.SYNCHRONOUS:
        # Its members only wait for each other.
        states.remove(TrialState.PAUSED)
    return [trial for trial in scene.view.trials if trial.state in states]


def _by_step(scene: Scene, fate: str, trials: list[TrialView]) -> list[Group]:
    at: dict[int, list[TrialView]] = defaultdict(list)
    for trial in trials:
        at[scene.reached(trial)].append(trial)
    unit, state = scene.view.unit, trials[0].state
    if len(at) > _MOST_STEPS_NAMED:
        return [Group(f"{fate} between {unit} {min(at)} and {max(at)}", state, trials)]
    return [Group(f"{fate} at {unit} {step}", state, at[step]) for step in sorted(at)]

"""Reading results off a view: frozen trials, the best one, and where it came from."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError, NoResultError
from forktune.core.events import Checkpoint
from forktune.core.ranking import RankKey, dominates, rank_key
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView

ProgressKey: TypeAlias = tuple[int, RankKey, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class FrozenTrial:
    """A copy of one trial as it stood when it was read."""

    number: int
    state: TrialState
    params: dict[str, Any]
    # What it returned, else its last report. `value` is None with several objectives.
    value: float | None
    values: tuple[float, ...] | None
    # Its own steps only: a child's earlier ones belong to its parent.
    reports: dict[int, Any] = field(repr=False)
    metrics: dict[int, dict[str, float]] = field(repr=False)
    parent: int | None
    start_step: int
    # The latest of its own that still exists; in `checkpoints`, one for each replicate.
    checkpoint: str | None
    checkpoints: tuple[str | None, ...] = field(repr=False)
    # Why it is in this state, with the traceback if it raised.
    reason: str | None
    attrs: dict[str, Any]


def freeze(
    view: StudyView,
    trial: TrialView,
    locate: Callable[[Checkpoint], str] = lambda checkpoint: checkpoint.ref,
) -> FrozenTrial:
    values = view.score(trial)
    latest = (replica.latest_checkpoint for replica in trial.replicas)
    checkpoints = tuple(locate(checkpoint) if checkpoint else None for checkpoint in latest)
    return FrozenTrial(
        number=trial.number,
        state=trial.state,
        params=dict(trial.params),
        value=values[0] if values and len(values) == 1 else None,
        values=values,
        reports=trial.reports,
        metrics={step: dict(named) for step, named in sorted(trial.replicas[0].metrics.items())},
        parent=trial.parent,
        start_step=trial.start_step,
        checkpoint=checkpoints[0],
        checkpoints=checkpoints,
        reason=trial.reason,
        attrs=copy.deepcopy(trial.attrs) if trial.attrs else {},
    )


def best(view: StudyView) -> TrialView | None:
    """The best complete trial; with none complete, the best of those furthest on."""
    if view.leaders:
        return view.trials[view.leaders[0]]
    pruned = [] if view.best_pruned is None else [view.trials[view.best_pruned]]
    unfinished = (
        trial
        for state in TrialState
        if not state.finished
        for trial in view.by_state[state].values()
    )
    return furthest_best(view, [*pruned, *unfinished])


def furthest_best(
    view: StudyView, trials: Iterable[TrialView], objective_index: int = 0
) -> TrialView | None:
    keys = (progress_key(view, trial, objective_index) for trial in trials)
    first = min(filter(None, keys), default=None)
    return view.trials[first[-1]] if first else None


def progress_key(view: StudyView, trial: TrialView, objective_index: int = 0) -> ProgressKey | None:
    """Sorts the furthest first, then the best. None for a trial with no usable score."""
    values = view.score(trial)
    if values is None or trial.last_step is None or any(map(math.isnan, values)):
        return None
    reached = trial.last_step if view.settings.ordered else len(trial.curve)
    key = rank_key(values[objective_index], view.directions[objective_index])
    return (-reached, key, trial.number)


def next_leaders(view: StudyView, completed: TrialView) -> list[int]:
    """`view.leaders` once one more trial is complete."""

    def values(number: int) -> tuple[float, ...]:
        return view.trials[number].final_values or ()

    def beats(first: int, second: int) -> bool:
        return dominates(values(first), values(second), view.directions)

    number = completed.number
    if any(beats(leader, number) for leader in view.leaders):
        return view.leaders
    front = sorted([number, *(leader for leader in view.leaders if not beats(number, leader))])
    return front if len(view.directions) > 1 else front[:1]


def lineage(view: StudyView, trial: TrialView) -> list[TrialView]:
    line = [trial]
    while (parent := line[-1].parent) is not None:
        line.append(view.trials[parent])
    return line[::-1]


def schedule(view: StudyView, trial: TrialView) -> list[tuple[int, dict[str, Any]]]:
    """The parameters that trained this trial's weights. A start at step 0 begins it anew."""
    line = lineage(view, trial)
    first = max(index for index, ancestor in enumerate(line) if ancestor.start_step == 0)
    return [(ancestor.start_step, dict(ancestor.params)) for ancestor in line[first:]]


def numbered(view: StudyView, number: object) -> TrialView:
    index = checks.whole("A trial's number", number, minimum=0)
    if index >= len(view.trials):
        raise InvalidArgumentError(
            f"There is no trial {index}: the study has {len(view.trials)}, counted from 0."
        )
    return view.trials[index]


def last_checkpoint(trial: TrialView, replicate: object) -> Checkpoint:
    """The checkpoint that the trial left off with. An earlier one would be another model."""
    index = checks.whole("replicate", replicate, minimum=0)
    if index >= len(trial.replicas):
        raise checks.refuse("replicate", f"below {len(trial.replicas)}", replicate)
    replica = trial.replicas[index]
    if replica.last_step in replica.gone or (replica.gone and not replica.checkpoints):
        raise NoResultError(
            f"Trial {trial.number}'s last checkpoint was deleted: once a trial ends, it is kept "
            "only while the trial is the best. To keep every one, use trial.record_checkpoint."
        )
    if replica.latest_checkpoint is None:
        raise NoResultError(f"Trial {trial.number} saved nothing. Pass state= to trial.report.")
    return replica.latest_checkpoint

"""Reading results off a view: frozen trials, the best one, and where it came from."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from forktune.core import checks
from forktune.core.aggregate import mean
from forktune.core.errors import InvalidArgumentError, NoResultError
from forktune.core.events import Checkpoint
from forktune.core.ranking import RankKey, dominates, rank_key
from forktune.core.records import Replica, TrialView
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
    # In a fan, `reports` is the aggregate and `metrics` the mean. These are each seed's own.
    replicate_reports: tuple[dict[int, Any], ...] = field(repr=False)
    replicate_values: tuple[Any, ...] = field(repr=False)
    parent: int | None
    start_step: int
    # The latest of its own that still exists; in `checkpoints`, one for each replicate.
    checkpoint: str | None
    checkpoints: tuple[str | None, ...] = field(repr=False)
    # Why it is in this state, with the traceback if it raised.
    reason: str | None
    attrs: dict[str, Any]
    # The time that its own attempts took, and the sum of its reports' `cost=`, or else that time.
    seconds: float = field(default=0.0, compare=False, repr=False)
    cost: float = field(default=0.0, compare=False, repr=False)


def freeze(
    view: StudyView,
    trial: TrialView,
    locate: Callable[[Checkpoint], str] = lambda checkpoint: checkpoint.ref,
) -> FrozenTrial:
    values, reports = view.score(trial), trial.reports
    own_values = [values]
    if trial.is_fan:
        own_values = [each.result or view.reported_score(each) for each in trial.replicas]
    latest = (replica.latest_checkpoint for replica in trial.replicas)
    checkpoints = tuple(locate(checkpoint) if checkpoint else None for checkpoint in latest)
    seconds, unmeasured = _seconds(trial)
    return FrozenTrial(
        number=trial.number,
        state=trial.state,
        params=dict(trial.params),
        value=values[0] if values and len(values) == 1 else None,
        values=values,
        reports=reports,
        metrics=_metrics(trial),
        replicate_reports=tuple(each.curve.by_step() for each in trial.replicas)
        if trial.is_fan
        else (reports,),
        replicate_values=tuple(own[0] if own and len(own) == 1 else own for own in own_values),
        parent=trial.parent,
        start_step=trial.start_step,
        checkpoint=checkpoints[0],
        checkpoints=checkpoints,
        reason=trial.reason,
        attrs=copy.deepcopy(trial.attrs) if trial.attrs else {},
        seconds=seconds + unmeasured,
        cost=trial.cost + (0 if view.has_stated_costs else unmeasured),
    )


def _seconds(trial: TrialView) -> tuple[float, float]:
    """Return what workers measured, and what the log's times give for the other attempts."""
    measured = unmeasured = 0.0
    for replica in trial.replicas:
        for attempt in replica.attempts:
            last_seen = (None if attempt.lost else attempt.ended_at) or attempt.reported_at
            if attempt.seconds is not None:
                measured += attempt.seconds
            elif attempt.started_at and last_seen:
                unmeasured += max(last_seen - attempt.started_at, 0)
    return measured, unmeasured


def _metrics(trial: TrialView) -> dict[int, dict[str, float]]:
    gathered: dict[int, dict[str, list[float]]] = {}
    for replica in trial.replicas:
        for step, named in replica.metrics.items():
            for name, value in named.items():
                gathered.setdefault(step, {}).setdefault(name, []).append(value)
    return {
        step: {name: mean(values) for name, values in named.items()}
        for step, named in sorted(gathered.items())
    }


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


def training_line(view: StudyView, trial: TrialView) -> list[TrialView]:
    """The part of the lineage that trained this trial's weights. A start at 0 begins it anew."""
    line = lineage(view, trial)
    return line[max(index for index, ancestor in enumerate(line) if ancestor.start_step == 0) :]


def schedule(view: StudyView, trial: TrialView) -> list[tuple[int, dict[str, Any]]]:
    """Return each step at which the parameters changed, with all of them from then on."""
    changes: dict[int, dict[str, Any]] = {}
    line = training_line(view, trial)
    for each, heir in zip(line, [*line[1:], None], strict=True):
        # A child's origin is where it took over; what its parent met later is not in its weights.
        end = heir.start_step if heir else math.inf
        late = each.late_params
        for step in sorted({each.start_step, *(step for step in late.values() if step < end)}):
            changes[step] = {k: v for k, v in each.params.items() if late.get(k, 0) <= step}
    return list(changes.items())


def numbered(view: StudyView, number: object) -> TrialView:
    index = checks.whole("A trial's number", number, minimum=0)
    if index >= len(view.trials):
        raise InvalidArgumentError(
            f"There is no trial {index}: the study has {len(view.trials)}, counted from 0."
        )
    return view.trials[index]


def replica_of(trial: TrialView, replicate: object) -> Replica:
    index = checks.whole("replicate", replicate, minimum=0)
    if index >= len(trial.replicas):
        raise checks.refuse("replicate", f"below {len(trial.replicas)}", replicate)
    return trial.replicas[index]


def last_checkpoint(trial: TrialView, replicate: object) -> Checkpoint:
    """The checkpoint that the trial left off with. An earlier one would be another model."""
    replica = replica_of(trial, replicate)
    if replica.last_step in replica.gone or (replica.gone and not replica.checkpoints):
        raise NoResultError(
            f"Trial {trial.number}'s last checkpoint was deleted: once a trial ends, it is kept "
            "only while the trial is the best. To keep every one, use trial.record_checkpoint."
        )
    if replica.latest_checkpoint is None:
        raise NoResultError(f"Trial {trial.number} saved nothing. Pass state= to trial.report.")
    return replica.latest_checkpoint


def trial_or_best(view: StudyView, number: int | None) -> TrialView:
    if number is not None:
        return numbered(view, number)
    if len(view.directions) > 1:
        raise NoResultError(
            "With several objectives no one trial is best. Pick one from study.pareto_front."
        )
    if (found := best(view)) is None:
        raise NoResultError(f"Study {view.name!r} has no result yet: no trial has a value.")
    return found


def objective_in(view: StudyView, objective_index: object) -> int:
    index = checks.whole("objective_index", objective_index, minimum=0)
    if index >= len(view.directions):
        raise checks.refuse("objective_index", f"below {len(view.directions)}", index)
    return index

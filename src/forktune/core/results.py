"""Reading results off a view: frozen trials, the best one, and where it came from."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from forktune.core import checks, standings
from forktune.core.aggregate import mean
from forktune.core.errors import InvalidArgumentError, NoResultError
from forktune.core.events import Checkpoint
from forktune.core.records import Replica, TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show_constraints


@dataclass(frozen=True, slots=True, kw_only=True)
class FrozenTrial:
    """A copy of one trial as it stood when it was read."""

    number: int
    state: TrialState
    params: dict[str, Any]
    # What it returned, else its last report; or under score="best" its best report.
    # `value` is None with several objectives.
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
    # That of its score, or else the latest of its own that still exists.
    # In `checkpoints`, one for each replicate.
    checkpoint: str | None
    checkpoints: tuple[str | None, ...] = field(repr=False)
    # Why it is in this state, with the traceback if it raised.
    reason: str | None
    attrs: dict[str, Any]
    # The time that its own attempts took, and the sum of its reports' `cost=`, or else that time.
    seconds: float = field(default=0.0, compare=False, repr=False)
    cost: float = field(default=0.0, compare=False, repr=False)
    # The step that `value` belongs to. None with no report, or when steps are instances.
    step: int | None = None
    # Whether the user threw it out, or one of its ancestors.
    discarded: bool = False
    # It is feasible if none is above zero. In a fan, each is the worst over its replicates.
    constraints: dict[str, float] = field(default_factory=dict, repr=False)
    feasible: bool = True


def freeze(
    view: StudyView,
    trial: TrialView,
    locate: Callable[[Checkpoint], str] = lambda checkpoint: checkpoint.ref,
) -> FrozenTrial:
    values, reports = view.score(trial), trial.reports
    own_values = [values]
    if trial.is_fan:
        own_values = replicate_scores(view, trial)
    shown = (_shown_checkpoint(trial, index) for index in range(len(trial.replicas)))
    checkpoints = tuple(locate(checkpoint) if checkpoint else None for checkpoint in shown)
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
        step=view.scored_step(trial),
        discarded=trial.discarded,
        constraints=dict(trial.constraints),
        feasible=trial.feasible,
    )


def replicate_scores(view: StudyView, trial: TrialView) -> list[tuple[float, ...] | None]:
    """Return each replicate's share in the trial's score."""
    if trial.peak:
        own = zip(trial.replicas, trial.steps_at(trial.peak.step), strict=True)
        return [replica.curve.at(step) for replica, step in own]
    if trial.earlier and trial.stands_on_earlier:
        return list(trial.earlier.by_replicate)
    return [replica.result or view.reported_score(replica) for replica in trial.replicas]


def _shown_checkpoint(trial: TrialView, replicate: int) -> Checkpoint | None:
    scored = scored_checkpoint(trial, replicate)
    if scored or (trial.peak and trial.state.finished):
        return scored
    return trial.replicas[replicate].latest_checkpoint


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


def scored_checkpoint(trial: TrialView, replicate: int) -> Checkpoint | None:
    """Return the checkpoint that goes with the trial's score, if it exists."""
    replica = trial.replicas[replicate]
    if trial.peak:
        return replica.checkpoints.get(trial.steps_at(trial.peak.step)[replicate])
    if trial.stands_on_earlier:
        return earlier_checkpoint(trial, replicate)
    # If the last one is gone, one from before would be another model.
    return None if replica.last_step in replica.gone else replica.latest_checkpoint


def earlier_checkpoint(trial: TrialView, replicate: int) -> Checkpoint | None:
    """Return the checkpoint of the result that a reopened trial had, if it exists."""
    if trial.earlier is None:
        return None
    replica, step = trial.replicas[replicate], trial.steps_at(trial.earlier.step)[replicate]
    saved = (at for at in (*replica.checkpoints, *replica.gone) if at <= step)
    return replica.checkpoints.get(max(saved, default=step))


def require_checkpoint(view: StudyView, trial: TrialView, replicate: object) -> Checkpoint:
    """Return the checkpoint that goes with the trial's score, or raise with why there is none."""
    replica, number = replica_of(trial, replicate), trial.number
    if found := scored_checkpoint(trial, checks.whole("replicate", replicate)):
        return found
    if trial.source == "added":
        raise NoResultError(f"Trial {number} is a result from elsewhere, so it has no weights.")
    if any(holder.trial == number for holder in view.missing.values()):
        raise NoResultError(
            f"Trial {number}'s checkpoint is missing or damaged. If the database was moved, move "
            "its checkpoint folder with it."
        )
    if replica.gone or replica.checkpoints or (trial.peak and view.managed):
        which = f"checkpoint at {view.unit} {trial.peak.step}" if trial.peak else "last checkpoint"
        fate = "was not kept" if trial.peak else "was deleted"
        raise NoResultError(
            f"Trial {number}'s {which} {fate}: a study keeps those of its best "
            f"keep_best={view.settings.keep_best}. Train it again with study.replay(objective, "
            f"{number}). To keep more, raise keep_best or use trial.record_checkpoint."
        )
    raise NoResultError(f"Trial {number} saved nothing. Pass state= to trial.report.")


def trial_or_best(view: StudyView, number: int | None) -> TrialView:
    if number is not None:
        return numbered(view, number)
    if len(view.directions) > 1:
        raise NoResultError(
            "With several objectives no one trial is best. Pick one from study.pareto_front, "
            "which `forktune best` prints."
        )
    if (found := standings.best(view)) is None:
        if nearest := next((trial for trial in standings.top(view) if trial.violation), None):
            raise NoResultError(
                f"No trial of study {view.name!r} is feasible. The nearest is trial "
                f"{nearest.number}, with {show_constraints(nearest.constraints)}; a constraint "
                "must be at or below 0."
            )
        raise NoResultError(f"Study {view.name!r} has no result yet: no trial has a value.")
    return found


def objective_in(view: StudyView, objective_index: object) -> int:
    index = checks.whole("objective_index", objective_index, minimum=0)
    if index >= len(view.directions):
        raise checks.refuse("objective_index", f"below {len(view.directions)}", index)
    return index

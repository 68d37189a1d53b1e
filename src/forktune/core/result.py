"""A trial's result: the score, step, metrics, constraints and checkpoints of one report."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from forktune.core import checks, standings
from forktune.core.aggregate import mean
from forktune.core.compound import all_as_given
from forktune.core.errors import NoResultError
from forktune.core.events import Checkpoint
from forktune.core.lookup import replica_of
from forktune.core.records import Scored, TrialView, violation_of
from forktune.core.remedies import remedies
from forktune.core.returns import reporter_of
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show_numbers


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """What every table, page, export and saved model says of a trial."""

    values: tuple[float, ...] | None
    # None with no report, or when steps are instances.
    step: int | None
    counts: bool
    # The latest of each at that step; in a fan, the mean.
    metrics: dict[str, float]
    constraints: dict[str, float]
    feasible: bool
    # Those that other trials have, and this report lacks.
    unknown_constraints: tuple[str, ...]
    # Whether its own objective pruned it.
    rejected: bool
    # Whether an earlier version of the objective scored it.
    is_outdated: bool
    # One for each replicate.
    replicate_values: tuple[tuple[float, ...] | None, ...]
    checkpoints: tuple[Checkpoint | None, ...]
    # For the whole trial, whichever report scored.
    seconds: float
    cost: float


def result_of(view: StudyView, trial: TrialView) -> Result:
    scored, constraints = view.scored(trial), standings.result_constraints(view, trial)
    seconds, unmeasured = _seconds(trial)
    return Result(
        values=scored.values,
        step=scored.step,
        counts=trial.counts,
        metrics=_metrics_of(view, trial, scored),
        constraints=constraints,
        feasible=not violation_of(constraints),
        unknown_constraints=tuple(sorted(view.constraint_names.keys() - constraints.keys())),
        rejected=trial.rejected,
        is_outdated=bool(view.code and view.code.differs_from(trial.code)),
        replicate_values=scored.own_values if trial.is_fan else (scored.values,),
        checkpoints=checkpoints_of(trial, scored),
        seconds=seconds + unmeasured,
        cost=trial.cost + (0 if view.has_stated_costs else unmeasured),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class FrozenTrial:
    """A copy of one trial as it stood when it was read."""

    number: int
    state: TrialState
    params: dict[str, Any]
    # That of the report that scores it, or what it returned.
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
    # That of the report that scores it, if it was kept. In `checkpoints`, one for each replicate.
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
    # Empty in a study without sizes.
    size: dict[str, Any] = field(default_factory=dict, repr=False)
    # Those that other trials have, and it lacks. It ranks behind trials that meet them.
    unknown_constraints: tuple[str, ...] = field(default=(), repr=False)
    # Whether an earlier version of the objective scored it.
    outdated: bool = field(default=False, compare=False, repr=False)


def freeze(
    view: StudyView,
    trial: TrialView,
    locate: Callable[[Checkpoint], str] = lambda checkpoint: checkpoint.ref,
) -> FrozenTrial:
    result, reports = result_of(view, trial), trial.reports
    values, own_values = result.values, result.replicate_values
    checkpoints = tuple(locate(each) if each else None for each in result.checkpoints)
    return FrozenTrial(
        number=trial.number,
        state=trial.state,
        params=all_as_given(trial.params),
        size=dict(trial.size),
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
        seconds=result.seconds,
        cost=result.cost,
        step=result.step,
        discarded=trial.discarded,
        constraints=result.constraints,
        feasible=result.feasible,
        unknown_constraints=result.unknown_constraints,
        outdated=result.is_outdated,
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


def _metrics_of(view: StudyView, trial: TrialView, scored: Scored) -> dict[str, float]:
    gathered: dict[str, list[float]] = {}
    for index, step in enumerate(scored.own_steps if scored.values else ()):
        latest: dict[str, float] = {}
        by_step = reporter_of(view, trial, index, step).replicas[index].metrics
        for at, named in sorted(by_step.items()):
            latest |= named if scored.step is None or at <= step else {}
        for name, value in latest.items():
            gathered.setdefault(name, []).append(value)
    return {name: mean(values) for name, values in gathered.items()}


def checkpoints_of(trial: TrialView, scored: Scored) -> tuple[Checkpoint | None, ...]:
    """Return each replicate's checkpoint of exactly that report. Any other is another model."""
    own = zip(trial.replicas, steps_of_weights(trial, scored), strict=True)
    return tuple(None if step is None else each.checkpoints.get(step) for each, step in own)


def steps_of_weights(trial: TrialView, scored: Scored) -> Iterator[int | None]:
    """Yield each replicate's step, or None if what is saved there is not the model that scored."""
    for each, step, values in zip(trial.replicas, scored.own_steps, scored.own_values, strict=True):
        is_later = step in each.later_models and values != each.later_models[step]
        yield None if scored.trained_on or is_later else step


def returned_unsaved(view: StudyView, number: int, step: int) -> str:
    return (
        f"Trial {number}'s model changed after its last report, at {view.unit} {step}, and it "
        "returned another value, whose weights were never saved. Report once more where training "
        "ends, or save the final model in trial.checkpoint_dir() before you return. To keep a test "
        "score beside the result, store it with trial.set_attr and return nothing."
    )


def require_checkpoint(view: StudyView, trial: TrialView, replicate: object) -> Checkpoint:
    """Return the checkpoint that goes with the trial's score, or raise with why there is none."""
    replica, scored, number = replica_of(trial, replicate), view.scored(trial), trial.number
    index, unit = checks.whole("replicate", replicate), view.unit
    if found := checkpoints_of(trial, scored)[index]:
        return found
    if trial.source == "added":
        raise NoResultError(f"Trial {number} is a result from elsewhere, so it has no weights.")
    if any(holder.trial == number for holder in view.missing.values()):
        raise NoResultError(
            f"Trial {number}'s checkpoint is missing or damaged. If the database was moved, move "
            "its checkpoint folder with it."
        )
    step, saved = scored.own_steps[index], sorted({*replica.checkpoints, *replica.gone})
    if step in replica.checkpoints and not scored.trained_on:
        raise NoResultError(
            f"Trial {number}'s score is of {unit} {step}, but its checkpoint is of a model that "
            "trained on from there. Report once more where training ends."
        )
    is_kept = number in standings.worth_keeping(view)
    if not saved and (is_kept or not view.managed):
        raise NoResultError(f"Trial {number} saved nothing. {remedies(view).save}")
    if scored.trained_on:
        raise NoResultError(returned_unsaved(view, number, step))
    fate = "was not kept" if step in saved or not is_kept else "was never saved"
    present = sorted(replica.checkpoints)
    others = f" It has one at {show_numbers(unit, present)}." if present else ""
    if is_kept and step in replica.gone and not view.scores_by_peak:
        remedy = 'To keep the weights of each trial\'s best report, use score="best".'
    elif is_kept and step not in saved:
        remedy = "Save a checkpoint with every report."
        remedy += ' Or save the last, and use score="last".' * view.scores_by_peak
    else:
        remedy = (
            f"A study keeps those of its best keep_best={view.settings.keep_best}. Train it again "
            f"with study.replay(objective, {number}). To keep more, raise keep_best."
        )
    raise NoResultError(
        f"Trial {number}'s score is of {unit} {step}, and its checkpoint there {fate}."
        f"{others} {remedy}"
    )

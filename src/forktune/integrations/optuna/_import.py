"""Copying an Optuna study into the log."""

from collections.abc import Iterator, Sequence
from typing import Any

import optuna
from msgspec.structs import replace
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from forktune.core import checks, engine, events
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.requests import Configure
from forktune.core.states import TrialState
from forktune.diagnostics.warning import warn
from forktune.integrations.optuna._translation import (
    EXTRAS_KEY,
    STEP_OFFSET,
    attribute,
    constraints_of,
    label,
    labels,
    to_space,
)
from forktune.schedulers import NopScheduler
from forktune.study import Study, driver_of


def import_study(source: optuna.Study, name: str | None = None, **settings: Any) -> Study:
    """Copy the trials of `source` into a new study. `settings` are those of `Study`.

    Trials keep their numbers, and count towards `trials` and `budget`. Waiting and running ones
    are queued. The copy is one transaction, and the same call again only reopens the study.
    """
    if not isinstance(source, optuna.Study):
        raise checks.refuse("source", "what optuna.load_study returns", source)
    if settings.get("replicates") not in (None, 1):
        raise InvalidArgumentError("Optuna's trials ran on one seed each. Leave out replicates=.")
    directions = [direction.name.lower() for direction in source.directions]
    if "direction" in settings:
        raise InvalidArgumentError(f"The direction is Optuna's, {directions}. Leave it out.")
    exported = source.user_attrs.get(EXTRAS_KEY, {})
    offset = exported.get("step_offset", STEP_OFFSET)
    trials = source.get_trials(deepcopy=False)
    history = [event for trial in trials for event in _history(source.study_name, trial, offset)]

    defaults = {key: exported.get(key) for key in ("unit", "horizon")}
    study = Study(name or source.study_name, direction=directions, **(defaults | settings))
    driver_of(study).transact(lambda turn: _append(turn, history))
    return study


def _append(turn: engine.Turn, history: Sequence[events.Event]) -> None:
    view, settings = turn.view, turn.view.settings
    tokens = [
        event.token for event in history if isinstance(event, events.Enqueued | events.Started)
    ]
    known = [token in view.claims or token in view.enqueues for token in tokens]
    if view.trials and not any(known):
        raise InvalidArgumentError(
            f"Study {view.name!r} already has trials of its own. Import under another name."
        )
    if view.trials:
        if not all(known):
            message = (
                f"The Optuna study has gone on since it was imported as {view.name!r}, which was "
                "left as it is. To get the later trials, import under another name."
            )
            warn("optuna-differs", message)
        return
    # No scheduler judged these reports, and `verify` must not ask one to.
    changed = frozenset({"scheduler"})
    engine.handle(turn, Configure(replace(settings, scheduler=NopScheduler().recipe()), changed))
    for event in history:
        turn.emit(event)
    engine.handle(turn, Configure(settings, changed))


def _history(source: str, trial: FrozenTrial, offset: int) -> Iterator[events.Event]:
    number, token = trial.number, f"optuna {source} {trial.number}"
    if (fixed := trial.system_attrs.get("fixed_params")) is not None:
        yield events.Enqueued(number, {name: label(value) for name, value in fixed.items()}, token)
    elif trial.state is OptunaState.WAITING:
        yield events.Enqueued(number, {}, token)
    else:
        yield events.Created(number)
    for name, distribution in trial.distributions.items():
        yield events.ParamSet(number, name, to_space(distribution), _value(trial, name))
    for name, value in trial.user_attrs.items():
        yield events.AttrSet(number, name, attribute(name, value))
    reports = list(_reports(trial, offset))
    if reports or trial.state is not OptunaState.WAITING:
        yield events.Started(number, token)
        for name, value in constraints_of(trial).items():
            yield events.ConstraintSet(number, name, value)
        yield from reports
        yield _ending(trial, reports)


def _value(trial: FrozenTrial, name: str) -> Scalar:
    distribution, value = trial.distributions[name], trial.params[name]
    if isinstance(distribution, CategoricalDistribution):
        return labels(distribution.choices)[int(distribution.to_internal_repr(value))]
    return checks.scalar(name, value)


def _reports(trial: FrozenTrial, offset: int) -> Iterator[events.Reported]:
    extras = trial.system_attrs.get(EXTRAS_KEY, {})
    curve = {step + offset: [value] for step, value in trial.intermediate_values.items()}
    curve.update(extras.get("reports", ()))
    metrics = dict(extras.get("metrics", ()))
    for step in sorted(curve):
        yield events.Reported(trial.number, step, tuple(map(float, curve[step])), metrics.get(step))


def _ending(trial: FrozenTrial, reports: Sequence[events.Reported]) -> events.Event:
    number, values = trial.number, trial.values and tuple(map(float, trial.values))
    reason = trial.system_attrs.get(EXTRAS_KEY, {}).get("reason")
    if trial.state is OptunaState.COMPLETE:
        return events.Ended(number, TrialState.COMPLETE, values)
    if trial.state is OptunaState.FAIL:
        return events.Ended(number, TrialState.FAILED, None, reason or "It failed in Optuna.")
    if trial.state is OptunaState.PRUNED:
        values = values or (reports[-1].values if reports else None)
        reason = reason or "It was pruned in Optuna."
        return events.Ended(number, TrialState.PRUNED, values, reason, by_objective=True)
    return events.Released(number, "interrupted", "It was imported unfinished, and starts again.")

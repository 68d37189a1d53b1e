"""Copying a study into Optuna's storage."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import optuna

from forktune.core import checks, standings
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.result import FrozenTrial, freeze
from forktune.core.space import Categorical, Float, Int, Numeric, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.integrations.optuna._translation import (
    EXTRAS_KEY,
    STATES,
    STEP_OFFSET,
    constraint_attrs,
    to_distribution,
    to_optuna,
)
from forktune.results.facts import spaces_by_trial
from forktune.results.masking import Mask
from forktune.study import Study, driver_of


def export_study(
    study: Study,
    storage: str | optuna.storages.BaseStorage | None = None,
    *,
    name: str | None = None,
) -> optuna.Study:
    """Copy `study` to a new Optuna study: in memory, or in a storage such as "sqlite:///x.db".

    Paused trials become pruned ones, discarded ones failed, and a fan its aggregate. Checkpoints
    stay behind, and secrets are masked. A winner that stopped early is complete there, so that it
    is Optuna's `best_trial` too.
    """
    if not isinstance(study, Study):
        raise checks.refuse("study", "a forktune.Study", study)
    with driver_of(study).reading() as original:
        view = Mask.of(original).view(original)
        # Optuna takes no step below 0.
        offset = 0 if any(trial.curve.at(0) for trial in view.trials) else STEP_OFFSET
        own = spaces_by_trial(view)
        choices = _all_choices(view, own)
        best = standings.best(view) if view.scores_by_peak else None
        records = [
            _record(
                freeze(view, trial), _spaces(spaces, trial.params, choices), offset, trial is best
            )
            for trial, spaces in zip(view.trials, own, strict=True)
        ]
    copy = _create(study, storage, study.name if name is None else name)
    try:
        copy.set_user_attr(
            EXTRAS_KEY, {"unit": study.unit, "horizon": study.horizon, "step_offset": offset}
        )
        copy.add_trials(records)
    except BaseException:
        if storage is not None:
            optuna.delete_study(study_name=copy.study_name, storage=storage)
        raise
    return copy


def _create(study: Study, storage: Any, name: str) -> optuna.Study:
    directions: Any = study.directions
    try:
        return optuna.create_study(storage=storage, study_name=name, directions=directions)
    except optuna.exceptions.DuplicatedStudyError:
        raise InvalidArgumentError(
            f"Optuna's storage already has a study named {name!r}. Pass another name=."
        ) from None


def _record(
    trial: FrozenTrial, spaces: dict[str, Space], offset: int, won: bool
) -> optuna.trial.FrozenTrial:
    if trial.discarded:  # Or Optuna would take it for a result.
        trial = replace(trial, state=TrialState.FAILED, values=None, reason="It was discarded.")
    single = {step: value for step, value in trial.reports.items() if isinstance(value, float)}
    extras = {
        "state": trial.state.value,
        "reason": trial.reason,
        "parent": trial.parent,
        "step": trial.step,
        "unknown_constraints": list(trial.unknown_constraints),
        "outdated": trial.outdated,
        "metrics": list(trial.metrics.items()),
        # Optuna's own reports hold one number.
        "reports": [] if single else list(trial.reports.items()),
    }
    system_attrs: dict[str, Any] = {EXTRAS_KEY: extras, **constraint_attrs(trial.constraints)}
    if trial.state is TrialState.WAITING or trial.params.keys() != spaces.keys():
        system_attrs["fixed_params"] = {k: to_optuna(v) for k, v in trial.params.items()}
    # Optuna picks its best among complete trials, and a best report may be any trial's.
    state = STATES[
        TrialState.COMPLETE if won and STATES[trial.state].is_finished() else trial.state
    ]
    scored = state.is_finished() and not any(map(math.isnan, trial.values or ()))
    return optuna.trial.create_trial(
        state=state,
        values=trial.values if scored else None,
        params={name: to_optuna(trial.params[name]) for name in spaces},
        distributions={name: to_distribution(space) for name, space in spaces.items()},
        intermediate_values={step - offset: value for step, value in single.items()},
        user_attrs=trial.attrs,
        system_attrs=system_attrs,
    )


def _all_choices(view: StudyView, own: list[Mapping[str, Space]]) -> dict[str, Space]:
    """Return every choice that each parameter has had, since Optuna allows one list a name."""
    met: dict[str, dict[str, Scalar]] = {}
    for trial, spaces in zip(view.trials, own, strict=True):
        for name, space in spaces.items():
            if not isinstance(space, Numeric):
                options = (*space.options, trial.params[name])
                met.setdefault(name, {}).update({repr(option): option for option in options})
    return {name: Categorical(tuple(options.values())) for name, options in met.items()}


def _spaces(
    own: Mapping[str, Space], params: Mapping[str, Any], choices: Mapping[str, Space]
) -> dict[str, Space]:
    return {
        name: _widened(space, params[name]) if isinstance(space, Numeric) else choices[name]
        for name, space in own.items()
    }


def _widened(space: Numeric, value: Any) -> Numeric:
    """Widen a range to hold `value`, which a resumed trial keeps when the range moves."""
    if space.fit(value) == value:
        return space
    kind = Int if isinstance(space, Int) else Float
    low: Any = min(space.low, value)
    high: Any = max(space.high, value)
    return kind(low, high, log=space.log and low > 0)

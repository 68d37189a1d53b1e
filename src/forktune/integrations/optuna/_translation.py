"""Optuna's terms for forktune's spaces, states, steps and attributes, and the way back."""

import json
import math
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.compound import Compound
from forktune.core.errors import InvalidArgumentError
from forktune.core.space import Categorical, Float, Int, Space
from forktune.core.states import TrialState
from forktune.diagnostics.warning import warn

# Optuna numbers the first epoch 0. Here a step is the resource used, which by then is 1.
STEP_OFFSET = 1

# The attribute under which an exported study, and each trial, keeps what Optuna has no field for.
EXTRAS_KEY = "forktune"
_CONSTRAINTS = "constraints"

STATES = {
    TrialState.WAITING: optuna.trial.TrialState.WAITING,
    TrialState.RUNNING: optuna.trial.TrialState.RUNNING,
    # Optuna cannot pause. Both states stand for a trial that was judged on part of its curve.
    TrialState.PAUSED: optuna.trial.TrialState.PRUNED,
    TrialState.PRUNED: optuna.trial.TrialState.PRUNED,
    TrialState.COMPLETE: optuna.trial.TrialState.COMPLETE,
    TrialState.FAILED: optuna.trial.TrialState.FAIL,
}


def to_distribution(space: Space) -> BaseDistribution:
    # Optuna warns of a `high` that is off the grid.
    if isinstance(space, Int):
        return IntDistribution(space.low, int(space.fit(space.high)), space.log, space.step)
    if isinstance(space, Float):
        return FloatDistribution(space.low, space.fit(space.high), space.log, space.step)
    return CategoricalDistribution([*map(to_optuna, space.options)])


def to_optuna(value: Any) -> Any:
    """Return a parameter's value as Optuna can store it."""
    return str(value) if isinstance(value, Compound | list | tuple | dict) else value


def to_space(distribution: BaseDistribution) -> Space:
    if isinstance(distribution, IntDistribution):
        return Int(distribution.low, distribution.high, distribution.step, distribution.log)
    if isinstance(distribution, FloatDistribution):
        return Float(distribution.low, distribution.high, distribution.step, distribution.log)
    assert isinstance(distribution, CategoricalDistribution)
    return Categorical(tuple(labels(distribution.choices)))


def constraints_of(trial: optuna.trial.FrozenTrial) -> dict[str, float]:
    """Return a trial's constraints. Optuna takes a NaN for broken, and before 5 has no names."""
    listed = enumerate(trial.system_attrs.get(_CONSTRAINTS) or ())
    found = getattr(trial, _CONSTRAINTS, None) or {str(place): each for place, each in listed}
    return {name: math.inf if math.isnan(value) else float(value) for name, value in found.items()}


def constraint_attrs(constraints: Mapping[str, float]) -> dict[str, Any]:
    """Return the system attributes in which the installed Optuna keeps these constraints."""
    if hasattr(optuna.trial.FrozenTrial, _CONSTRAINTS):
        return {f"{_CONSTRAINTS}:{name}": value for name, value in constraints.items()}
    return (
        {_CONSTRAINTS: [constraints[name] for name in sorted(constraints)]} if constraints else {}
    )


def labels(choices: Sequence[Any]) -> list[Scalar]:
    """Return the name that the log gives each choice. Optuna's may be tuples or any object."""
    names = [label(choice) for choice in choices]
    counts = Counter(names)
    return [
        f"{name} #{index}" if counts[name] > 1 and not _is_storable(choice) else name
        for index, (choice, name) in enumerate(zip(choices, names, strict=True))
    ]


def label(choice: Any) -> Scalar:
    """Return a choice as a scalar. Others become JSON, since a repr can hold an address."""
    if _is_storable(choice):
        return checks.scalar("choice", choice)
    return json.dumps(choice, default=_name, skipkeys=True).strip('"')


def attribute(name: str, value: Any) -> Any:
    """Return an attribute in a form that can be stored. Optuna's may be any object."""
    try:
        return checks.plain(name, value)
    except InvalidArgumentError:
        message = f"The user attribute {name!r} is not JSON, so only a description of it is stored."
        warn("optuna-differs", message)
        return reprlib.repr(value)


def _is_storable(choice: Any) -> bool:
    """Whether it is stored as it is. Optuna's own storage holds only scalars."""
    try:
        Categorical((checks.scalar("choice", choice),))
    except InvalidArgumentError:
        return False
    return True


def _name(thing: object) -> str:
    return getattr(thing, "__name__", type(thing).__name__)

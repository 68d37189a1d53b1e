"""scikit-learn's `param_distributions`, as a space that a sampler can learn."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from forktune.core.space import Bool, Categorical, Float, Int
from forktune.trial import Trial, attempt_of

# A distribution is searched by its quantile, which must stay clear of infinite tails.
_TAIL = 1e-6


def draw(trial: Trial, tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return a candidate's parameters, from one of the `tables`."""
    index = trial.suggest_categorical("table", range(len(tables))) if len(tables) > 1 else 0
    return {
        name: _value(trial, f"{index} {name}", tables[index][name])
        for name in sorted(tables[index])
    }


def is_a_list(values: object) -> bool:
    return not hasattr(values, "rvs") and not isinstance(values, Float | Int | Categorical | Bool)


def _value(trial: Trial, name: str, values: Any) -> Any:
    if hasattr(values, "ppf"):
        value = values.ppf(trial.suggest_float(name, _TAIL, 1 - _TAIL))
        # A discrete distribution may list fractions, and 1.0 can mean another thing than 1.
        is_whole = hasattr(values, "pmf") and isinstance(values.rvs(random_state=0), Integral)
        return int(value) if is_whole else float(value)
    if hasattr(values, "rvs"):
        return values.rvs(random_state=trial.suggest_int(name, 0, 2**31 - 1))
    if not is_a_list(values):
        return attempt_of(trial).suggest(name, values)
    # By index, since a choice may be any object. Numbers keep their order.
    if all(isinstance(each, Real) and not isinstance(each, bool) for each in values):
        return sorted(values)[trial.suggest_int(name, 0, len(values) - 1)]
    return values[trial.suggest_categorical(name, range(len(values)))]

"""Fitting a candidate with more and more of a resource, each time to the model that one fit gives.

`warm_start` and `partial_fit` mostly give another model: they begin a rate's schedule, a solver's
memory, the data's order or early stopping again. So only the estimators listed here are grown.
"""

import math
from numbers import Integral
from typing import Any

from sklearn import ensemble
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError

# A candidate is fitted at these steps. Fitting it afresh at each costs 1.4 times one whole fit.
STEPS = (1, 3, 9)

# Exact types, since a subclass may fit in another way.
_GROWN_BY = {
    "n_estimators": {
        ensemble.BaggingClassifier,
        ensemble.BaggingRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
        ensemble.GradientBoostingClassifier,
        ensemble.GradientBoostingRegressor,
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
    },
    "max_iter": {ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor},
}


class Growth:
    """How the parameter `resource` rises to the value that each candidate has for it."""

    def __init__(self, estimator: Any, resource: str) -> None:
        self.resource = resource
        self._warm_start = resource.removesuffix(resource.rpartition("__")[2]) + "warm_start"
        self._total(estimator)

    def amount(self, candidate: Any, step: int) -> int:
        return math.ceil(self._total(candidate) * step / STEPS[-1])

    def to_fit(self, candidate: Any, step: int, earlier: Any | None) -> Any:
        """Return the estimator to fit at `step`: the one fitted `earlier`, or a new one."""
        amount = {self.resource: self.amount(candidate, step)}
        if earlier is not None and self._can_grow(earlier):
            return earlier.set_params(**amount, **{self._warm_start: True})
        fresh = clone(candidate).set_params(**amount)
        # A pipeline refits its earlier steps each time, and they must give the same features.
        if isinstance(fresh, Pipeline) and self._can_grow(fresh):
            params = fresh.get_params()
            unseeded = [name for name in _seeds(params) if params[name] is None]
            fresh.set_params(**{n: check_random_state(None).randint(2**31 - 1) for n in unseeded})
        return fresh

    def _total(self, estimator: Any) -> int:
        if self.resource not in (params := estimator.get_params()):
            raise InvalidArgumentError(checks.unknown("resource", self.resource, params))
        return checks.whole(f"The estimator's {self.resource}", params[self.resource], minimum=1)

    def _can_grow(self, estimator: Any) -> bool:
        *path, name = self.resource.split("__")
        params, owner = estimator.get_params(), estimator
        for part in path:  # Any other wrapper fits a copy.
            if not (isinstance(owner, Pipeline) and owner.steps[-1][0] == part):
                return False
            owner = owner.steps[-1][1]
        if type(owner) not in _GROWN_BY.get(name, ()):
            return False
        own = owner.get_params()
        # Histogram boosting settles early_stopping="auto" as it fits; the other has no switch.
        stops_early = getattr(owner, "do_early_stopping_", False) or (
            "early_stopping" not in own and own.get("n_iter_no_change")
        )
        warm = [key for key, on in params.items() if key.endswith("warm_start") and on]
        return (
            not (stops_early or own.get("oob_score") or isinstance(own.get("class_weight"), str))
            and set(warm) <= {self._warm_start}
            # A generator would have moved on.
            and all(isinstance(params[key], Integral | None) for key in _seeds(params))
        )


def _seeds(params: dict[str, Any]) -> list[str]:
    return [name for name in params if name.endswith("random_state")]

"""Training an estimator further, where it has `warm_start` or `partial_fit`."""

import math
import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.warning import warn

_MOST_STEPS = 16


class Growth:
    """How the parameter `resource` rises to its value in the estimator, in `steps` steps."""

    def __init__(self, estimator: Any, resource: str, y: Any) -> None:
        params, (path, _, name) = estimator.get_params(), resource.rpartition("__")
        if resource not in params:
            raise InvalidArgumentError(checks.unknown("resource", resource, params))
        self.resource, self._path = resource, resource.removesuffix(name)
        self._warm_start = self._path + "warm_start"
        self.total = checks.whole(f"The estimator's {resource}", params[resource], minimum=1)
        self.steps = min(self.total, _MOST_STEPS)
        self._by_epoch = hasattr(estimator, "partial_fit") and name == "max_iter"
        if not self._by_epoch and self._warm_start not in params:
            raise InvalidArgumentError(
                "resource needs an estimator with warm_start or partial_fit. Leave it out, and "
                "poor candidates are dropped after a few folds instead."
            )
        owner = params[path] if path else estimator
        if _stops_early(owner.get_params()):
            warn(
                "The estimator's early stopping starts afresh at each step of the resource, so "
                "the search scores other models than it refits. Turn it off, or drop resource."
            )
        # An ensemble is told its whole size, and any other how much to add.
        self._counts_all = name == "n_estimators" or any(
            each.__module__.startswith("sklearn.ensemble") for each in type(owner).__mro__
        )
        self._classes = {"classes": np.unique(y)} if is_classifier(estimator) else {}

    def amount(self, step: int) -> int:
        return math.ceil(self.total * step / self.steps)

    def fix_seeds(self, estimator: Any) -> None:
        """A pipeline refits its earlier steps each time, and they must give the same features."""
        own = self._path + "random_state"
        for name, seed in estimator.get_params().items():
            if name.endswith("__random_state") and name != own and not isinstance(seed, Integral):
                estimator.set_params(**{name: check_random_state(seed).randint(2**31 - 1)})

    def grow(self, estimator: Any, step: int, *data: Any, **params: Any) -> None:
        """Train an estimator that is at the step before."""
        added = self.amount(step) - self.amount(step - 1)
        if self._by_epoch and not _bars_partial_fit(estimator.get_params()):
            for _ in range(added):
                estimator.partial_fit(*data, **self._classes, **params)
            return
        size = self.amount(step) if self._counts_all else added
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.set_params(**{self._warm_start: True, self.resource: size}).fit(
                *data, **params
            )


class Growing(BaseEstimator):  # type: ignore[misc]
    """Stands for an estimator in scikit-learn's own scoring. Each `fit` trains one step further."""

    def __init__(self, inner: Any, growth: Growth) -> None:
        self.inner, self.growth, self.step = inner, growth, 0

    def __sklearn_tags__(self) -> Any:
        return self.inner.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def fit(self, *data: Any, **params: Any) -> None:
        if not self.step:
            self.growth.fix_seeds(self.inner)
        self.step += 1
        self.growth.grow(self.inner, self.step, *data, **params)


def _stops_early(params: dict[str, Any]) -> bool:
    """Gradient boosting has no switch for it but its patience."""
    return params.get("early_stopping", bool(params.get("n_iter_no_change"))) is True


def _bars_partial_fit(params: dict[str, Any]) -> bool:
    """Whether scikit-learn refuses `partial_fit` under these settings, which need all the data."""
    return "warm_start" in params and (
        _stops_early(params) or params.get("class_weight") == "balanced"
    )

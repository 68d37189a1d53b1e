"""Training an estimator further, where it has `warm_start` or `partial_fit`."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError

_MOST_STEPS = 16


class Growth:
    """How the parameter `resource` rises to its value in the estimator, in `steps` steps."""

    def __init__(self, estimator: Any, resource: str, y: Any) -> None:
        params, (path, _, name) = estimator.get_params(), resource.rpartition("__")
        if resource not in params:
            raise InvalidArgumentError(checks.unknown("resource", resource, params))
        self.resource, self._warm_start = resource, resource.removesuffix(name) + "warm_start"
        self.total = checks.whole(f"The estimator's {resource}", params[resource], minimum=1)
        self.steps = min(self.total, _MOST_STEPS)
        self._by_epoch = hasattr(estimator, "partial_fit") and name == "max_iter"
        if not self._by_epoch and self._warm_start not in params:
            raise InvalidArgumentError(
                "resource needs an estimator with warm_start or partial_fit. Leave it out, and "
                "poor candidates are dropped after a few folds instead."
            )
        # An ensemble is told its whole size, and any other how much to add.
        owner = type(params[path] if path else estimator)
        self._counts_all = name == "n_estimators" or any(
            each.__module__.startswith("sklearn.ensemble") for each in owner.__mro__
        )
        self._classes = {"classes": np.unique(y)} if is_classifier(estimator) else {}

    def amount(self, step: int) -> int:
        return math.ceil(self.total * step / self.steps)

    def grow(self, estimator: Any, step: int, *data: Any, **params: Any) -> None:
        """Train an estimator that is at the step before."""
        added = self.amount(step) - self.amount(step - 1)
        if self._by_epoch:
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
        self.step += 1
        self.growth.grow(self.inner, self.step, *data, **params)

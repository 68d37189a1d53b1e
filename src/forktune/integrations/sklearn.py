"""scikit-learn: a search that stands in for `RandomizedSearchCV`."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from forktune.core.errors import ForktuneWarning, InvalidArgumentError, NotReady
from forktune.core.extras import needs_extra
from forktune.core.settings import INSTANCE
from forktune.integrations import _sklearn_space
from forktune.schedulers import AshaPruner, Auto
from forktune.study import Study
from forktune.trial import Trial

with needs_extra("sklearn", "The scikit-learn integration"):
    from joblib import effective_n_jobs
    from scipy.stats import rankdata
    from sklearn.base import clone, is_classifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import ParameterGrid, RandomizedSearchCV, check_cv
    from sklearn.model_selection._validation import (
        _fit_and_score,
        _insert_error_scores,
        _warn_or_raise_about_fit_failures,
    )
    from sklearn.utils import check_random_state, get_tags, indexable
    from sklearn.utils.parallel import Parallel, delayed
    from sklearn.utils.validation import _check_method_params

    from forktune.integrations._sklearn_growth import STEPS, Growth

__all__ = ["SearchCV"]

Result = dict[str, Any]
_COLUMNS = ("test_scores", "train_scores", "fit_time", "score_time")


@dataclass
class _Candidate:
    params: dict[str, Any]
    # Unfitted, as it would be refitted.
    estimator: Any
    # The step that it has reached, and the latest result on each fold that it has met.
    step: int = 0
    results: dict[int, Result] = field(default_factory=dict)


class SearchCV(RandomizedSearchCV):  # type: ignore[misc]
    """As `RandomizedSearchCV`, but it learns where to search, and drops poor candidates early.

    By default a candidate meets the folds one at a time, and goes on only while it ranks well.
    With `resource`, such as "n_estimators" or "max_iter", it is instead scored on all folds with
    1/9, 1/3 and then all of its own value of that parameter. Each score is that of the model
    that one fit gives: ensembles are grown where that gives the same, and others fitted afresh.

    In `cv_results_`, a candidate that was dropped has NaN for its mean scores, and ranks behind
    all that finished. `n_resources` has the folds, or the resource, that each one got.
    A `refit` function is shown only the candidates that finished.

    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = SearchCV(SVC(), {"C": loguniform(1e-3, 1e3)}, n_iter=20, random_state=0)
    >>> results = search.fit(*load_iris(return_X_y=True)).cv_results_
    >>> bool(search.best_score_ > 0.95), bool(results["n_resources"].sum() < 20 * 5)
    (True, True)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **RandomizedSearchCV._parameter_constraints,  # noqa: SLF001
        "resource": [str, None],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
        resource: str | None = None,
    ) -> None:
        super().__init__(
            estimator,
            param_distributions,
            n_iter=n_iter,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.resource = resource

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, and then refit the best candidate on all of the data."""
        self._validate_params()
        scorers, (X, y) = self._get_scorers()[0], indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if not (splits := list(cv.split(X, y, **routed.splitter.split))):
            raise ValueError("No fits were performed, as cv gave no splits.")
        self.n_splits_ = len(splits)
        evaluate = partial(
            _fit_and_score,
            X=X,
            y=y,
            scorer=scorers,
            verbose=self.verbose,
            parameters=None,
            fit_params=routed.estimator.fit,
            score_params=routed.scorer.score,
            return_train_score=self.return_train_score,
            return_times=True,
            return_estimator=bool(self.resource),
            error_score=self.error_score,
        )
        growth = Growth(self.estimator, self.resource) if self.resource else None
        candidates = self._search(evaluate, splits, growth)
        self._record(candidates, growth)
        self.scorer_ = getattr(scorers, "_scorers", scorers)
        if self.refit:
            began = time.time()
            self.best_estimator_ = self._built(self.best_params_)
            self.best_estimator_.fit(*([X] if y is None else [X, y]), **routed.estimator.fit)
            self.refit_time_ = time.time() - began
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _search(
        self, evaluate: Callable[..., Result], splits: list[Any], growth: Growth | None
    ) -> list[_Candidate]:
        """Keep a trial for each job, and move them all on by a step at a time."""
        tables, trials = self._space()
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        study = Study(
            "SearchCV",
            storage=":memory:",
            # Auto drops too few on such short curves to pay for fitting afresh.
            scheduler=AshaPruner(min_resource=1, reduction_factor=3) if growth else Auto(),
            direction="maximize",
            score="last",  # It is the whole fit that is refitted.
            unit="step" if growth else INSTANCE,
            horizon=self._horizon(),
            seed=seed,
        )
        width = math.ceil(effective_n_jobs(self.n_jobs) / (len(splits) if growth else 1))
        candidates: dict[int, _Candidate] = {}
        running: list[Trial] = []
        with (
            Parallel(n_jobs=self.n_jobs, pre_dispatch=self.pre_dispatch) as parallel,
            warnings.catch_warnings(action="ignore", category=ForktuneWarning),
        ):
            while running := [*running, *_asked(study, trials, width - len(running))]:
                for trial in running:
                    if trial.number not in candidates:
                        params = _sklearn_space.draw(trial, tables)
                        candidates[trial.number] = _Candidate(params, self._built(params))
                work = [
                    (candidate, *fit)
                    for candidate in (candidates[trial.number] for trial in running)
                    for fit in _next_fits(candidate, growth, len(splits))
                ]
                results = parallel(
                    delayed(evaluate if is_whole else partial(_unconverged, evaluate))(
                        estimator, train=splits[fold][0], test=splits[fold][1]
                    )
                    for _, fold, estimator, is_whole in work
                )
                for (candidate, fold, *_), result in zip(work, results, strict=True):
                    _add(candidate, fold, result)
                running = [t for t in running if self._goes_on(study, t, candidates[t.number])]
        return list(candidates.values())

    def _horizon(self) -> int:
        return STEPS[-1] if self.resource else int(self.n_splits_)

    def _goes_on(self, study: Study, trial: Trial, candidate: _Candidate) -> bool:
        latest = (
            candidate.results.values() if self.resource else [candidate.results[candidate.step - 1]]
        )
        trial.record_checkpoint(f"{trial.number} {candidate.step}")
        decision = trial.report(float(np.mean(list(map(self._score_of, latest)))), candidate.step)
        if not decision.stops and candidate.step != trial.horizon:
            return True
        if study.tell(trial).state.finished:
            for result in candidate.results.values():
                result.pop("estimator", None)
        return False

    def _space(self) -> tuple[list[Mapping[str, Any]], int]:
        """Return the tables of parameters, and how many candidates to draw from them."""
        given = self.param_distributions
        tables = [given] if isinstance(given, Mapping) else list(given)
        if any(self.resource in table for table in tables):
            raise InvalidArgumentError(
                f"{self.resource} is the resource, so it cannot be searched."
            )
        if not all(_sklearn_space.is_a_list(each) for table in tables for each in table.values()):
            return tables, self.n_iter
        return tables, min(self.n_iter, len(ParameterGrid(tables)))

    def _built(self, params: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(params, safe=False))

    def _score_of(self, result: Result) -> float:
        """Return the score that guides the search: that of `refit`, or else the first."""
        if not isinstance(scores := result["test_scores"], dict):
            return float(scores)
        return float(scores.get(self.refit, next(iter(scores.values()))))

    def _record(self, candidates: list[_Candidate], growth: Growth | None) -> None:
        """Set `cv_results_` and the attributes of the best candidate."""
        made = [result for each in candidates for result in each.results.values()]
        _warn_or_raise_about_fit_failures(made, self.error_score)
        _insert_error_scores(made, self.error_score)
        self.multimetric_ = isinstance(made[0]["test_scores"], dict)
        if self.multimetric_:
            self._check_refit_for_multimetric(made[0]["test_scores"])
        nothing = dict.fromkeys(made[0]["test_scores"], np.nan) if self.multimetric_ else np.nan
        unmet = {key: nothing if key.endswith("scores") else np.nan for key in _COLUMNS}
        folds = range(self.n_splits_)
        rows = [
            {key: each.results.get(fold, unmet).get(key) for key in _COLUMNS}
            for each in candidates
            for fold in folds
        ]
        steps = np.array([each.step for each in candidates])
        used = (
            [growth.amount(each.estimator, each.step) for each in candidates] if growth else steps
        )
        with warnings.catch_warnings(action="ignore"):  # Of the folds that were never met.
            results = self._format_results(
                [each.params for each in candidates], len(folds), rows, {"n_resources": used}
            )
            for name in ("fit_time", "score_time"):
                times = np.reshape([row[name] for row in rows], (-1, len(folds)))
                results[f"mean_{name}"], results[f"std_{name}"] = (
                    np.nanmean(times, 1),
                    np.nanstd(times, 1),
                )
            _rank_dropped_last(results, steps, self._horizon(), folds)
        self.cv_results_ = results
        metric = self.refit if self.multimetric_ else "score"
        if self.refit or not self.multimetric_:
            # A function such as argmax would take the NaN of one that was dropped for the best.
            shown = np.flatnonzero((steps == steps.max()) | (not callable(self.refit)))
            choice = self._select_best_index(self.refit, metric, _rows(results, shown))
            self.best_index_ = shown[choice]
            self.best_params_ = results["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]


def _asked(study: Study, trials: int, most: int) -> Iterator[Trial]:
    with suppress(NotReady):
        yield from islice(iter(partial(study.ask, trials=trials), None), most)


def _next_fits(
    candidate: _Candidate, growth: Growth | None, folds: int
) -> list[tuple[int, Any, bool]]:
    """Move it on a step. Return each fold to fit, its estimator, and whether that fit is whole."""
    built, before = candidate.estimator, candidate.step
    if not growth:
        candidate.step += 1
        return [(before, clone(built), True)]
    step = candidate.step = next(step for step in STEPS if step > before)
    amount = growth.amount(built, step)
    if amount == growth.amount(built, before):
        return []
    fitted = {
        fold: result["estimator"]
        for fold, result in candidate.results.items()
        if not result["fit_error"]
    }
    is_whole = amount == growth.amount(built, STEPS[-1])
    return [(fold, growth.to_fit(built, step, fitted.get(fold)), is_whole) for fold in range(folds)]


def _unconverged(evaluate: Callable[..., Result], estimator: Any, **split: Any) -> Result:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return evaluate(estimator, **split)


def _rows(results: Result, indexes: Any) -> Result:
    return {
        key: [column[index] for index in indexes] if isinstance(column, list) else column[indexes]
        for key, column in results.items()
    }


def _add(candidate: _Candidate, fold: int, result: Result) -> None:
    result["fit_time"] += candidate.results.get(fold, {}).get("fit_time", 0)
    candidate.results[fold] = result


def _rank_dropped_last(results: Result, steps: Any, horizon: int, folds: range) -> None:
    """Rank by how far each candidate got, and then by its mean on the folds that it met."""
    for name in [key.removeprefix("rank_") for key in results if key.startswith("rank_")]:
        met = np.nanmean([results[f"split{fold}_{name}"] for fold in folds], axis=0)
        means = np.where(steps == horizon, results[f"mean_{name}"], met)
        places = rankdata(-np.nan_to_num(means, nan=-np.inf), "min")
        behind = np.where(np.isnan(means), horizon, horizon - steps)
        results[f"rank_{name}"] = rankdata(behind * (len(steps) + 1) + places, "min").astype(
            np.int32
        )
    for key in results:
        if key.startswith(("mean_test_", "std_test_", "mean_train_", "std_train_")):
            results[key][steps < horizon] = np.nan

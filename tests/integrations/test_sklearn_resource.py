"""Every score of a search by resource is that of the model that one plain fit gives."""

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn import ensemble, linear_model
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from forktune.integrations.sklearn import SearchCV

DATA = make_classification(160, 6, flip_y=0.3, weights=[0.65], random_state=0)
SEED = {"random_state": 0}
FOREST = ensemble.RandomForestClassifier(9, **SEED)
SGD = linear_model.SGDClassifier("log_loss", max_iter=20, **SEED)
BOOSTING = ensemble.GradientBoostingRegressor(n_estimators=14, **SEED)
HISTOGRAM = ensemble.HistGradientBoostingClassifier(max_iter=14, min_samples_leaf=5, **SEED)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores"),
    pytest.mark.filterwarnings("ignore:invalid value encountered in divide"),
]


def piped(model, first=None):
    return Pipeline([("first", first or StandardScaler()), ("model", model)])


# An estimator, its resource, and the values to try of one parameter.
CASES = [
    (FOREST, "n_estimators", "class_weight", [None, "balanced", "balanced_subsample", {0: 2}]),
    (FOREST, "n_estimators", "random_state", [1, np.random.RandomState(1)]),
    (ensemble.RandomForestRegressor(9, **SEED), "n_estimators", "max_samples", [0.5, None]),
    (ensemble.ExtraTreesClassifier(9, **SEED), "n_estimators", "bootstrap", [True, False]),
    (ensemble.ExtraTreesRegressor(9, **SEED), "n_estimators", "max_features", [0.5]),
    (ensemble.BaggingClassifier(**SEED), "n_estimators", "oob_score", [True, False]),
    (ensemble.BaggingRegressor(**SEED), "n_estimators", "max_features", [0.5, 1.0]),
    (ensemble.AdaBoostClassifier(n_estimators=9, **SEED), "n_estimators", "learning_rate", [1]),
    (BOOSTING, "n_estimators", "n_iter_no_change", [None, 1]),
    (BOOSTING, "n_estimators", "loss", ["huber", "quantile"]),
    (
        ensemble.GradientBoostingClassifier(n_estimators=14, max_features=2, **SEED),
        *("n_estimators", "subsample", [0.5, 1.0]),
    ),
    (clone(HISTOGRAM).set_params(n_iter_no_change=1), "max_iter", "early_stopping", [True, False]),
    (HISTOGRAM, "max_iter", "max_features", [0.5, 1.0]),
    (ensemble.HistGradientBoostingRegressor(max_iter=9, **SEED), "max_iter", "max_bins", [8, 255]),
    (SGD, "max_iter", "early_stopping", [True, False]),
    (linear_model.LogisticRegression(max_iter=9, **SEED), "max_iter", "solver", ["lbfgs", "saga"]),
    (linear_model.Lasso(0.01, max_iter=5, **SEED), "max_iter", "selection", ["cyclic", "random"]),
    (MLPClassifier(4, max_iter=12, **SEED), "max_iter", "solver", ["adam", "sgd", "lbfgs"]),
    (piped(SGD), "model__max_iter", "model__tol", [None, 0.1]),
    (piped(piped(FOREST)), "model__model__n_estimators", "first", [PCA(3), "passthrough"]),
    (
        piped(FOREST, GaussianRandomProjection(3)),
        *("model__n_estimators", "first__random_state", [1, np.random.RandomState(1)]),
    ),
    (piped(FOREST), "model__n_estimators", "model", [FOREST, ensemble.BaggingClassifier(**SEED)]),
    (CalibratedClassifierCV(SGD, cv=2), "estimator__max_iter", "estimator__alpha", [0.01]),
    (TransformedTargetRegressor(BOOSTING), "regressor__n_estimators", "regressor__max_depth", [2]),
]


def check(estimator, resource, space, data=DATA, **options):
    scoring = {"cv": 2, "scoring": "neg_brier_score" if is_classifier(estimator) else "r2"}
    options |= {"resource": resource, "error_score": "raise", **scoring, **SEED}
    found = SearchCV(estimator, space, **options).fit(*data)
    results = found.cv_results_
    for index, params in enumerate(results["params"]):
        plain = clone(estimator).set_params(**clone(params, safe=False))
        plain.set_params(**{resource: int(results["n_resources"][index])})
        scores = [results[f"split{fold}_test_score"][index] for fold in (0, 1)]
        assert scores == pytest.approx(cross_val_score(plain, *data, **scoring), abs=1e-9), params
    best = clone(estimator).set_params(**clone(found.best_params_, safe=False))
    assert found.best_score_ == pytest.approx(cross_val_score(best, *data, **scoring).mean())
    assert found.score(*data) == found.scorer_(best.fit(*data), *data)
    return found


@pytest.mark.parametrize(
    ("estimator", "resource", "name", "values"),
    CASES,
    ids=[f"{type(estimator).__name__}-{name}" for estimator, _, name, _ in CASES],
)
def test_a_candidate_that_finishes_has_the_scores_of_one_fit(estimator, resource, name, values):
    for value in values:  # One at a time, so that none is dropped.
        check(estimator, resource, {name: [value]})


def test_so_it_has_with_the_early_stopping_that_large_data_turns_on():
    data = make_classification(20_100, 4, flip_y=0.5, **SEED)
    model = clone(HISTOGRAM).set_params(n_iter_no_change=1, max_iter=27)
    assert check(model, "max_iter", {"learning_rate": [0.9]}, data).best_estimator_.n_iter_ < 9


@pytest.mark.parametrize(
    ("estimator", "resource", "name", "jobs"),
    [
        (BOOSTING, "n_estimators", "learning_rate", 2),
        (piped(linear_model.Lasso(max_iter=20)), "model__max_iter", "model__alpha", 1),
    ],
)
def test_one_that_is_dropped_has_those_of_a_shorter_fit(estimator, resource, name, jobs):
    found = check(estimator, resource, {name: loguniform(1e-3, 1)}, n_iter=12, n_jobs=jobs)
    amounts = found.cv_results_["n_resources"]
    assert amounts.min() < amounts.max()
    assert found.best_estimator_.get_params()[resource] == amounts.max()


def test_an_ensemble_fits_each_of_its_trees_once(monkeypatch):
    tree, fitted = type(FOREST.estimator), []
    fit = tree._fit
    monkeypatch.setattr(tree, "_fit", lambda *given, **named: fitted.append(fit(*given, **named)))
    space = {"model__max_depth": [2]}
    SearchCV(piped(FOREST), space, resource="model__n_estimators", cv=2, refit=False).fit(*DATA)
    assert len(fitted) == 2 * 9

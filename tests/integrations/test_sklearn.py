import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import forktune as ft
from forktune.integrations.sklearn import SearchCV

WINE = load_wine(return_X_y=True)
SPACE = {"svc__C": stats.loguniform(1e-3, 1e3), "svc__gamma": stats.loguniform(1e-4, 10)}


def search(space=SPACE, **options):
    return SearchCV(
        make_pipeline(StandardScaler(), SVC()), space, **{"n_iter": 30, "random_state": 0} | options
    )


# RandomizedSearchCV is checked with the same settings.
@parametrize_with_checks(
    [
        SearchCV(estimator, {name: [0.1, 1.0]}, cv=2, n_iter=2, random_state=0, error_score="raise")
        for estimator, name in ((Ridge(), "alpha"), (LogisticRegression(), "C"))
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_it_finds_a_good_candidate_in_under_half_of_the_fits(n_jobs):
    found = search(n_jobs=n_jobs).fit(*WINE)
    results, best = found.cv_results_, found.best_index_
    assert found.best_score_ == cross_val_score(found.best_estimator_, *WINE).mean() > 0.97
    assert found.best_score_ == np.nanmax(results["mean_test_score"])
    assert (len(results["params"]), results["rank_test_score"][best]) == (30, 1)
    assert results["n_resources"].sum() < 30 * 5 / 2
    dropped = results["n_resources"] < 5
    assert (np.isnan(results["mean_test_score"]) == dropped).all()
    assert results["rank_test_score"][dropped].min() > results["rank_test_score"][~dropped].max()
    assert np.isfinite([results["split0_test_score"], results["mean_fit_time"]]).all()
    assert search(n_jobs=n_jobs).fit(*WINE).cv_results_["params"] == results["params"]


def test_it_has_the_columns_of_a_randomized_search_with_several_scorers_and_groups():
    options = {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro", "cv": GroupKFold(3)}
    options |= {"n_iter": 6, "return_train_score": True}
    groups = np.arange(len(WINE[1])) % 6
    ours = search(**options).fit(*WINE, groups=groups)
    theirs = RandomizedSearchCV(ours.estimator, SPACE, **options).fit(*WINE, groups=groups)
    assert ours.cv_results_.keys() == {*theirs.cv_results_, "n_resources"}
    scores = cross_val_score(
        ours.best_estimator_, *WINE, groups=groups, cv=GroupKFold(3), scoring="f1_macro"
    )
    assert ours.best_score_ == scores.mean()
    assert ours.score(*WINE) == f1_score(WINE[1], ours.predict(WINE[0]), average="macro")


def test_choices_may_be_objects_and_tables_may_be_several():
    scalers = [StandardScaler(), MinMaxScaler(), "passthrough"]
    space = [
        {"standardscaler": scalers, "svc__kernel": ["poly"], "svc__degree": stats.randint(2, 4)},
        {"svc__C": ft.Float(0.1, 10, log=True), "svc__tol": np.array([1e-2, 1e-3])},
    ]
    drawn = search(space, refit=False, n_iter=60).fit(*WINE).cv_results_["params"]
    assert {each.get("svc__degree") for each in drawn} == {2, 3, None}
    assert {type(each.get("standardscaler")) for each in drawn} >= {MinMaxScaler, StandardScaler}


def test_a_small_grid_is_tried_once():
    drawn = (
        search({"svc__C": [1, 2], "svc__kernel": ["rbf", "poly"]}).fit(*WINE).cv_results_["params"]
    )
    assert len(drawn) == len(set(map(str, drawn))) == 4


def test_failures_are_handled_as_scikit_learn_does():
    with pytest.warns(FitFailedWarning):
        assert search({"svc__C": [-1, 1]}).fit(*WINE).best_params_ == {"svc__C": 1}
    with pytest.raises(ValueError, match="All the 1 fits failed"):
        search({"svc__C": [-1]}).fit(*WINE)
    with pytest.raises(ValueError, match="'C' parameter of SVC"):
        search({"svc__C": [-1, 1]}, error_score="raise").fit(*WINE)


def test_a_growing_model_meets_the_same_features_at_each_step():
    model = make_pipeline(
        StandardScaler(), GaussianRandomProjection(12), RandomForestClassifier(48, random_state=0)
    )
    space = {"randomforestclassifier__max_depth": [6]}
    found = SearchCV(model, space, resource="randomforestclassifier__n_estimators").fit(*WINE)
    assert found.best_score_ > 0.7  # It is about 0.9, and 0.4 if each step draws a new projection.
    assert found.best_estimator_[1].random_state is None


@pytest.mark.parametrize(
    ("resource", "message"),
    [("svc__max_iter", "at least 1"), ("epochs", "resource: 'epochs'"), ("svc__C", "")],
)
def test_a_resource_that_counts_nothing_is_refused(resource, message):
    with pytest.raises(ft.InvalidArgumentError, match=message or None):
        search(resource=resource).fit(*WINE)


def test_a_refit_function_chooses_among_the_candidates_that_finished():
    found = search(refit=lambda results: np.argmax(results["mean_test_score"])).fit(*WINE)
    assert np.isnan(found.cv_results_["mean_test_score"]).any()
    assert found.cv_results_["rank_test_score"][found.best_index_] == 1


@pytest.mark.parametrize("values", [[0.1, 0.5], [0.5, 1.0], [1, 2]])
def test_a_discrete_distribution_gives_its_own_values(values):
    space = {"svc__C": stats.rv_discrete(values=(values, [0.5, 0.5]))}
    drawn = search(space, n_iter=8, cv=2).fit(*WINE).cv_results_["params"]
    assert {repr(each["svc__C"]) for each in drawn} == set(map(repr, values))

"""`SearchCV` against scikit-learn's and Optuna's searches, on four data sets of scikit-learn's.

    python benchmarks/search_cv.py [SEEDS] [resource]

Each pick is scored by the same five folds. Time is the CPU time of the whole search, without refit.
With "resource", it measures SearchCV(resource=) instead, on the tasks that have one.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import optuna
from learning_curves import cell, print_table
from optuna_integration import OptunaSearchCV
from scipy.stats import loguniform, randint
from sklearn import datasets
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    HalvingRandomSearchCV,
    KFold,
    RandomizedSearchCV,
    cross_val_score,
)
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from forktune.integrations.sklearn import SearchCV

CANDIDATES, FOLDS = 30, KFold(5, shuffle=True, random_state=0)
TASKS = {
    "Digits, SVM": (
        datasets.load_digits,
        SVC(),
        "accuracy",
        {"C": (1e-2, 1e3), "gamma": (1e-6, 1e-2)},
    ),
    "Diabetes, boosting": (
        datasets.load_diabetes,
        GradientBoostingRegressor(n_estimators=40, random_state=0),
        "r2",
        {"learning_rate": (0.01, 1.0), "max_depth": (1, 6), "min_samples_leaf": (1, 60)},
    ),
    "Breast cancer, forest": (
        datasets.load_breast_cancer,
        RandomForestClassifier(25, random_state=0),
        "neg_brier_score",
        {"max_features": (1, 30), "min_samples_leaf": (1, 40), "max_depth": (1, 12)},
    ),
    "Wine, network": (
        datasets.load_wine,
        make_pipeline(StandardScaler(), MLPClassifier((16,), max_iter=100, random_state=0)),
        "neg_log_loss",
        {"mlpclassifier__learning_rate_init": (1e-4, 1.0), "mlpclassifier__alpha": (1e-4, 10.0)},
    ),
}


def for_scipy(ranges):
    return {
        name: randint(low, high + 1) if isinstance(low, int) else loguniform(low, high)
        for name, (low, high) in ranges.items()
    }


def for_optuna(ranges):
    kinds = optuna.distributions
    return {
        name: kinds.IntDistribution(*ends)
        if isinstance(ends[0], int)
        else kinds.FloatDistribution(*ends, log=True)
        for name, ends in ranges.items()
    }


SEARCHES = {
    "RandomizedSearchCV": lambda m, r, **o: RandomizedSearchCV(
        m, for_scipy(r), n_iter=CANDIDATES, **o
    ),
    "SearchCV": lambda m, r, **o: SearchCV(m, for_scipy(r), n_iter=CANDIDATES, **o),
    "HalvingRandomSearchCV": lambda m, r, **o: HalvingRandomSearchCV(
        m, for_scipy(r), n_candidates=CANDIDATES, min_resources="exhaust", **o
    ),
    "OptunaSearchCV": lambda m, r, **o: OptunaSearchCV(m, for_optuna(r), n_trials=CANDIDATES, **o),
}


RESOURCES = {
    "Diabetes, boosting": "n_estimators",
    "Wine, network": "mlpclassifier__max_iter",
}


def score_and_seconds(search, task, seed):
    load, model, scoring, ranges = task
    data, options = load(return_X_y=True), {"cv": FOLDS, "scoring": scoring}
    began = time.process_time()
    found = search(model, ranges, refit=False, random_state=seed, **options).fit(*data)
    seconds = time.process_time() - began
    return cross_val_score(
        clone(model).set_params(**found.best_params_), *data, **options
    ).mean(), seconds


def main(seeds="5", mode=None):
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = []
    for name in RESOURCES if mode else TASKS:
        searches = SEARCHES
        if mode:
            searches = {"RandomizedSearchCV": SEARCHES["RandomizedSearchCV"]}
            searches["With resource"] = partial(SEARCHES["SearchCV"], resource=RESOURCES[name])
        found = [
            np.array([score_and_seconds(search, TASKS[name], seed) for seed in range(int(seeds))]).T
            for search in searches.values()
        ]
        rows.append(
            [name, *(f"{cell(scores)}, {found[0][1].sum() / s.sum():.1f}x" for scores, s in found)]
        )
    print_table(["Score, and times less time than the first", *searches], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`Auto` against random search, on live LightGBM and XGBoost runs, by `study.best`.

    python benchmarks/live_boosting.py [SEEDS]

Each gets the rounds of ten full runs. The data sets come with scikit-learn, or from its generators.
"""

import sys
import warnings

import lightgbm
import numpy as np
import xgboost
from learning_curves import cell, print_table
from sklearn import datasets

import forktune as ft

STEPS, ROUNDS_PER_STEP, FULL_RUNS = 30, 5, 10
DATA = {
    "diabetes": datasets.load_diabetes(return_X_y=True),
    "Friedman 1": datasets.make_friedman1(900, noise=2, random_state=0),
    "Friedman 3": datasets.make_friedman3(900, noise=0.1, random_state=0),
}


def lightgbm_rounds(trial, x, y, held_out):
    params = {
        "learning_rate": trial.suggest_float("rate", 0.005, 1, log=True),
        "num_leaves": trial.suggest_int("leaves", 2, 64, log=True),
        "min_data_in_leaf": trial.suggest_int("leaf_size", 1, 60, log=True),
        "feature_fraction": trial.suggest_float("features", 0.3, 1),
        "lambda_l2": trial.suggest_float("l2", 1e-3, 100, log=True),
    }
    booster = lightgbm.Booster(params | {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, y))
    while True:
        for _ in range(ROUNDS_PER_STEP):
            booster.update()
        yield booster.predict(held_out, num_threads=1)


def xgboost_rounds(trial, x, y, held_out):
    params = {
        "eta": trial.suggest_float("rate", 0.005, 1, log=True),
        "max_depth": trial.suggest_int("depth", 1, 7),
        "min_child_weight": trial.suggest_float("leaf_size", 1, 60, log=True),
        "subsample": trial.suggest_float("rows", 0.3, 1),
        "lambda": trial.suggest_float("l2", 1e-3, 100, log=True),
    }
    train, test = xgboost.DMatrix(x, y, nthread=1), xgboost.DMatrix(held_out, nthread=1)
    booster = xgboost.Booster(params | {"nthread": 1, "max_bin": 64}, [train, test])
    while True:
        for _ in range(ROUNDS_PER_STEP):
            booster.update(train, booster.num_boosted_rounds())
        yield booster.predict(test)


def best_error(rounds, x, y, seed, **settings):
    """Return the best trial's validation error, as a share of the targets' variance."""
    split, boosters = 2 * len(y) // 3, {}

    def objective(trial):
        booster = boosters.setdefault(trial.number, rounds(trial, x[:split], y[:split], x[split:]))
        for step in trial.steps():
            trial.record_checkpoint("in memory")
            trial.report(np.mean((next(booster) - y[split:]) ** 2) / y.var(), step)

    study = ft.Study("boosting", storage=":memory:", horizon=STEPS, seed=seed, **settings)
    study.run(objective, budget=FULL_RUNS * STEPS, progress=False)
    return study.best.value


def main(seeds="10"):
    warnings.simplefilter("ignore")
    searches, rows, gains = [{"sampler": ft.RandomSampler()}, {"scheduler": ft.Auto()}], [], []
    for library, rounds in (("LightGBM", lightgbm_rounds), ("XGBoost", xgboost_rounds)):
        for name, data in DATA.items():
            random, auto = (
                np.array([best_error(rounds, *data, seed, **each) for seed in range(int(seeds))])
                for each in searches
            )
            gains.append(100 * (auto - random) / random.mean())
            rows.append([f"{library}, {name}", cell(random), cell(auto), cell(gains[-1], "+")])
    rows.append(["All", "", "", cell(np.mean(gains, axis=0), "+")])
    print_table(["Error", "Random search", "Auto", "Difference, %"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

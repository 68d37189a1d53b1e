"""XGBoost and LightGBM, held to the same tests."""

from functools import partial

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn.datasets import load_diabetes
from sklearn.metrics import root_mean_squared_error

import forktune as ft
from forktune.integrations import lightgbm as ft_lgb
from forktune.integrations import xgboost as ft_xgb

from support import children, memory_study, run, states

X, Y = load_diabetes(return_X_y=True)
TRAIN, VALID = (X[:300], Y[:300]), (X[300:], Y[300:])
LIGHTGBM = {"metric": "rmse", "verbosity": -1, "num_threads": 1}
# Made once, as a script would.
TRAIN_SET = lgb.Dataset(*TRAIN)
VALID_SET = lgb.Dataset(*VALID, reference=TRAIN_SET)


def boost_xgboost(trial, watch=None, rounds=None, options=(), **params):
    class Watch(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            return watch and watch(model.num_boosted_rounds())

    params |= {"eta": trial.suggest_float("lr", 0.01, 0.3), "max_depth": 3, "nthread": 1}
    given = {"evals": [(xgb.DMatrix(*VALID), "valid")], "verbose_eval": False} | dict(options)
    return ft_xgb.train(trial, params, xgb.DMatrix(*TRAIN), rounds, callbacks=[Watch()], **given)


def boost_lightgbm(trial, watch=None, rounds=None, options=(), **params):
    def watching(env):
        return watch and watch(env.iteration)

    watching.before_iteration = True
    params |= LIGHTGBM | {"learning_rate": trial.suggest_float("lr", 0.01, 0.3)}
    given = {"valid_sets": [VALID_SET], "valid_names": ["valid"]} | dict(options)
    return ft_lgb.train(trial, params, TRAIN_SET, rounds, callbacks=[watching], **given)


def with_xgboost(trial, *arguments, **params):
    boost_xgboost(trial, *arguments, **params)


def with_lightgbm(trial, *arguments, **params):
    boost_lightgbm(trial, *arguments, **params)


def predict(booster, rows, rounds):
    if isinstance(booster, xgb.Booster):
        return booster.predict(xgb.DMatrix(rows), iteration_range=(0, rounds))
    return booster.predict(rows, num_iteration=rounds)


def uninterrupted(objective, params, horizon):
    (study := memory_study(horizon=horizon)).enqueue(params)
    run(study, objective, trials=1)
    return study.best.reports


@pytest.fixture(params=[with_xgboost, with_lightgbm])
def objective(request):
    return request.param


def test_a_killed_run_resumes_from_its_checkpoint(objective, killed_study):
    study, trained = killed_study(objective, at=7, interval=5, horizon=12), []
    run(study, lambda trial: objective(trial, trained.append), trials=1)
    assert trained == list(range(5, 12))
    assert study.best.reports == pytest.approx(uninterrupted(objective, study.best.params, 12))
    error = root_mean_squared_error(VALID[1], predict(study.load_state(), VALID[0], 12))
    assert study.best.value == pytest.approx(error)


@pytest.mark.parametrize("boost", [boost_xgboost, boost_lightgbm])
def test_a_child_boosts_at_its_own_rate(boost, population):
    boosters = {}
    study = population(4)
    run(study, lambda trial: boosters.update({trial.number: boost(trial)}), trials=5)
    (child,) = children(study)
    assert list(child.reports) == [5, 6, 7, 8]
    # Both fit the same residuals in round 5, so their trees differ by the rate alone.
    own, donors = (
        predict(boosters[number], X, 5) - predict(boosters[child.parent], X, 4)
        for number in (child.number, child.parent)
    )
    factor = child.params["lr"] / study.trials[child.parent].params["lr"]
    assert factor != 1
    assert own == pytest.approx(factor * donors, abs=1e-3)


@pytest.mark.parametrize(
    ("boost", "sampling"),
    [
        (boost_xgboost, {"colsample_bytree": 0.1}),
        (boost_xgboost, {"subsample": 0.5}),
        (boost_lightgbm, {"feature_fraction": 0.1}),
        (boost_lightgbm, {"bagging_fraction": 0.5, "bagging_freq": 1, "random_state": 3}),
    ],
)
def test_a_resume_does_not_repeat_the_first_samples(boost, sampling):
    (study := memory_study(horizon=6)).enqueue({"lr": 0.01})
    for budget in range(1, 7):
        run(study, lambda trial: boost(trial, **sampling) and None, budget=budget)
    totals = [predict(study.load_state(), X, rounds) for rounds in range(1, 7)]
    # At so low a rate, the same sample would give all but the same tree.
    likeness = np.corrcoef(np.diff(totals, axis=0))
    assert np.median(likeness[np.triu_indices(5, 1)]) < 0.9


def test_a_trial_paused_at_its_last_round_trains_no_more(objective):
    study, trained = memory_study(), []
    for budget in (3, 10):
        run(study, lambda trial: objective(trial, trained.append, 3), trials=1, budget=budget)
    assert (trained, states(study)) == ([0, 1, 2], ["complete"])


def test_lightgbms_own_names_for_the_rounds_are_totals_too():
    study = memory_study()
    for budget in (3, 10):
        run(study, lambda trial: with_lightgbm(trial, n_estimators=5), trials=1, budget=budget)
    assert list(study.best.reports) == [1, 2, 3, 4, 5]


def test_early_stopping_counts_from_the_first_round():
    def both(trial):
        if trial.suggest_bool("xgboost"):
            stopping = {"early_stopping_rounds": 3}
            return boost_xgboost(trial, options=stopping).best_iteration + 1
        return boost_lightgbm(trial, early_stopping_round=3).best_iteration

    for xgboost in (False, True):
        (study := memory_study(horizon=100)).enqueue({"lr": 0.3, "xgboost": xgboost})
        run(study, both, trials=1, budget=2)
        run(study, both, trials=1)
        curve = study.best.reports
        assert study.best.value == min(curve, key=curve.get) == len(curve) - 3


def cross_validate_xgboost(trial):
    params = {"eta": trial.suggest_float("lr", 0.01, 0.3), "nthread": 1}
    xgb.cv(params, xgb.DMatrix(X, Y), 9, callbacks=[ft_xgb.PruningCallback(trial, "test-rmse")])


def cross_validate_lightgbm(trial):
    params = LIGHTGBM | {"learning_rate": trial.suggest_float("lr", 0.01, 0.3)}
    callbacks = [ft_lgb.PruningCallback(trial)]
    lgb.cv(params, lgb.Dataset(X, Y), 9, nfold=2, stratified=False, callbacks=callbacks)


def xgboost_estimator(trial):
    settings = {"learning_rate": trial.suggest_float("lr", 0.01, 0.3), "n_jobs": 1}
    model = xgb.XGBRegressor(n_estimators=9, callbacks=[ft_xgb.PruningCallback(trial)], **settings)
    model.fit(*TRAIN, eval_set=[VALID], verbose=False)


def lightgbm_estimator(trial):
    rate = trial.suggest_float("lr", 0.01, 0.3)
    model = lgb.LGBMRegressor(n_estimators=9, learning_rate=rate, n_jobs=1, verbosity=-1)
    model.fit(*TRAIN, eval_set=[VALID], callbacks=[ft_lgb.PruningCallback(trial, "valid_0-l2")])


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize(
    "pruned",
    [
        with_xgboost,
        with_lightgbm,
        cross_validate_xgboost,
        cross_validate_lightgbm,
        xgboost_estimator,
        lightgbm_estimator,
    ],
)
def test_a_poor_trial_is_pruned_after_its_first_round(pruned, asked):
    study = memory_study(horizon=9, scheduler=ft.AshaPruner())
    for lr in (0.2, 0.1, 0.01):
        study.enqueue({"lr": lr})
    while asked and (trial := study.ask(trials=3)):
        study.tell(trial, pruned(trial))
    run(study, pruned, trials=3)
    best, _, worst = study.trials
    assert (best.state, list(best.reports)) == ("complete", list(range(1, 10)))
    assert (worst.state, list(worst.reports)) == ("pruned", [1])


def test_several_objectives_are_several_metrics():
    study = memory_study(horizon=2, direction=["minimize", "minimize"])
    options = {"monitor": ["valid-rmse", "valid-mae"]}
    run(study, lambda t: with_xgboost(t, options=options, eval_metric=["mae", "rmse"]), trials=1)
    (trial,) = study.trials
    assert trial.values == (trial.metrics[2]["valid-rmse"], trial.metrics[2]["valid-mae"])


def test_mistakes_are_named(objective):
    with pytest.raises(ft.RunFailedError, match=r"'rmse'\. Did you mean 'valid-rmse'"):
        run(memory_study(horizon=2), lambda t: objective(t, options={"monitor": "rmse"}), trials=1)
    with pytest.raises(ft.RunFailedError, match="Set num_boost_round"):
        run(memory_study(), objective, trials=1)


def test_a_dataset_that_could_not_resume_is_refused_at_once():
    used = lgb.Dataset(*TRAIN, params=LIGHTGBM).construct()
    with pytest.raises(ValueError, match="free_raw_data=False"):
        ft_lgb.train(memory_study(horizon=2).ask(), LIGHTGBM, used)


def reports_after(objective, budgets):
    study = memory_study(horizon=8)
    for budget in budgets:
        run(study, objective, trials=1, budget=budget)
    return study.best.reports


def with_xgboost_schedule(trial):
    data = xgb.DMatrix(ROWS, ROWS[:, 0])
    schedule = xgb.callback.LearningRateScheduler(RATES)
    ft_xgb.train(trial, {"nthread": 1}, data, evals=[(data, "all")], callbacks=[schedule])


def with_lightgbm_schedule(trial, rates=0.1, classes=1, offset=None):
    params = {"num_threads": 1, "verbosity": -1}
    params |= {"objective": "multiclass", "num_class": classes} if classes > 1 else {}
    labels = np.digitize(ROWS[:, 0], [-0.5, 0.5])
    data, valid = (lgb.Dataset(ROWS, labels, init_score=offset) for _ in range(2))
    schedule = lgb.reset_parameter(learning_rate=rates if rates != 0.1 else lambda _: 0.1)
    ft_lgb.train(trial, params, data, valid_sets=[valid], callbacks=[schedule])


ROWS = np.random.default_rng(0).normal(size=(200, 3))
RATES = [0.5 * 0.6**index for index in range(8)]


@pytest.mark.parametrize(
    "objective",
    [
        with_xgboost_schedule,
        partial(with_lightgbm_schedule, rates=RATES),
        partial(with_lightgbm_schedule, rates=RATES.__getitem__),
        partial(with_lightgbm_schedule, offset=ROWS[:, 1]),
        partial(with_lightgbm_schedule, offset=ROWS[:, ::-1], classes=3),
    ],
)
def test_schedules_and_offsets_go_on_after_a_resume(objective):
    assert reports_after(objective, [3, 5, 8]) == pytest.approx(
        reports_after(objective, [8]), rel=1e-5
    )


def test_a_binary_file_of_lightgbms_is_refused_at_once():
    lgb.Dataset(ROWS, ROWS[:, 0], params={"verbosity": -1}).save_binary("train.bin")
    with pytest.raises(ft.RunFailedError, match="holds only bins"):
        reports_after(lambda trial: ft_lgb.train(trial, {}, lgb.Dataset("train.bin")), [1])


def test_a_resume_that_draws_other_rows_is_warned_of():
    def objective(trial):
        data = xgb.DMatrix(ROWS, ROWS[:, 0])
        ft_xgb.train(trial, {"subsample": 0.5}, data, evals=[(data, "all")])

    with pytest.warns(ft.ForktuneWarning, match="A resumed trial differs.*other rows"):
        reports_after(objective, [3, 8])

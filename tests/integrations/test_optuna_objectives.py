"""Objectives as Optuna's users write them. Each also runs under Optuna itself."""

import math

import lightgbm as lgb
import optuna
import pytest
import xgboost as xgb
from optuna_integration import LightGBMPruningCallback, XGBoostPruningCallback
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import forktune as ft
from forktune.integrations.optuna import wrap

from support import children, memory_study, run, states

FLOWERS = load_iris(return_X_y=True)
ROWS, LABELS = load_breast_cancer(return_X_y=True)
X, VALID_X, Y, VALID_Y = train_test_split(scale(ROWS), LABELS, random_state=0)


def cross_validation(trial):
    model = SVC(C=trial.suggest_float("C", 1e-3, 1e3, log=True))
    scores = cross_val_score(model, *FLOWERS, cv=3)
    trial.set_user_attr("folds", scores.tolist())
    return scores.mean()


def conditional(trial):
    if trial.suggest_categorical("model", ["tree", "neighbours"]) == "tree":
        model = DecisionTreeClassifier(max_depth=trial.suggest_int("depth", 1, 8), random_state=0)
    else:
        model = KNeighborsClassifier(trial.suggest_int("k", 1, 21, step=2))
    return model.fit(X, Y).score(VALID_X, VALID_Y)


def pruned_loop(trial):
    model = SGDClassifier(alpha=trial.suggest_float("alpha", 1e-5, 1, log=True), random_state=0)
    for epoch in range(9):
        model.partial_fit(X, Y, classes=[0, 1])
        trial.report(accuracy := model.score(VALID_X, VALID_Y), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned()
    return accuracy


def xgboost_callback(trial):
    params = {"objective": "binary:logistic", "eval_metric": "auc", "nthread": 1}
    params["max_depth"] = trial.suggest_int("max_depth", 1, 4)
    params["eta"] = trial.suggest_float("eta", 1e-3, 1, log=True)
    history = {}
    xgb.train(
        params,
        xgb.DMatrix(X, Y),
        9,
        evals=[(xgb.DMatrix(VALID_X, VALID_Y), "valid")],
        evals_result=history,
        verbose_eval=False,
        callbacks=[XGBoostPruningCallback(trial, "valid-auc")],
    )
    return history["valid"]["auc"][-1]


def lightgbm_callback(trial):
    params = {"objective": "binary", "metric": "auc", "verbosity": -1, "num_threads": 1}
    params["min_child_samples"] = trial.suggest_int("min_child_samples", 5, 200)
    booster = lgb.train(
        params,
        lgb.Dataset(X, Y),
        9,
        valid_sets=[lgb.Dataset(VALID_X, VALID_Y)],
        callbacks=[LightGBMPruningCallback(trial, "auc")],
    )
    return booster.best_score["valid_0"]["auc"]


def two_objectives(trial):
    model = DecisionTreeClassifier(max_depth=trial.suggest_int("depth", 1, 8), random_state=0)
    return model.fit(X, Y).score(VALID_X, VALID_Y), model.get_n_leaves()


def under_optuna(objective, trials, directions):
    peer = optuna.create_study(directions=directions, pruner=optuna.pruners.NopPruner())
    for trial in trials:
        peer.enqueue_trial(trial.params)
    peer.optimize(objective, n_trials=len(trials))
    return peer.trials


@pytest.mark.parametrize(
    ("objective", "directions"),
    [
        (cross_validation, ["maximize"]),
        (conditional, ["maximize"]),
        (two_objectives, ["maximize", "minimize"]),
    ],
)
def test_an_objective_scores_as_it_does_under_optuna(objective, directions):
    study = memory_study(direction=directions, sampler=ft.RandomSampler())
    run(study, wrap(objective), trials=6)
    assert states(study) == ["complete"] * 6
    twins = under_optuna(objective, study.trials, directions)
    ours = [(t.params, list(t.values), t.attrs) for t in study.trials]
    assert ours == [(t.params, t.values, t.user_attrs) for t in twins]


@pytest.mark.parametrize("objective", [pruned_loop, xgboost_callback, lightgbm_callback])
def test_the_scheduler_prunes_a_loop_or_a_callback(objective):
    study = memory_study(
        direction="maximize", horizon=9, scheduler=ft.AshaPruner(), sampler=ft.RandomSampler()
    )
    run(study, wrap(objective), trials=9)
    assert set(states(study)) == {"complete", "pruned"}
    twins = under_optuna(objective, study.trials, ["maximize"])
    for trial, twin in zip(study.trials, twins, strict=True):
        assert len(trial.reports) in ((9,) if trial.state == "complete" else (1, 3))
        assert trial.reports == {s: twin.intermediate_values[s - 1] for s in trial.reports}
        assert "TrialPruned" not in (trial.reason or "")
    assert study.verify()


def test_lightgbms_callback_still_catches_a_wrong_direction():
    with pytest.raises(ft.RunFailedError, match="inconsistent with the objective values"):
        run(memory_study(), wrap(lightgbm_callback), trials=1)


def test_it_runs_on_workers():
    def objective(trial):
        return trial.suggest_float("x", 1, 1) + isinstance(trial, optuna.Trial)

    run(study := memory_study(), wrap(objective), trials=1, executor="process")
    assert study.best.value == 2


def test_the_objective_can_prune_itself():
    def objective(trial):
        trial.report(0.5, 0)
        raise optuna.TrialPruned("Too large.")

    run(study := memory_study(), wrap(objective), trials=1)
    (trial,) = study.trials
    assert (trial.state, trial.value, trial.reports) == ("pruned", 0.5, {1: 0.5})
    assert "Too large." in trial.reason


def test_one_that_never_asks_is_stopped_at_its_next_report():
    reached = {}

    def objective(trial):
        for epoch in range(9):
            reached[trial.number] = epoch
            trial.report(trial.number, epoch)

    run(study := memory_study(scheduler=ft.AshaPruner()), wrap(objective), trials=3)
    assert (study.trials[2].state, study.trials[2].reports, reached[2]) == ("pruned", {1: 2}, 1)


def test_a_spent_budget_is_not_taken_for_a_prune():
    study = memory_study(direction="maximize")
    run(study, wrap(pruned_loop), trials=1, budget=4)
    assert states(study) == ["waiting"]
    run(study, wrap(pruned_loop), trials=1)
    assert (states(study), list(study.best.reports)) == (["complete"], list(range(1, 10)))


def with_a_state(native, watch=id):
    def objective(trial):
        lr = trial.suggest_float("lr", 0.1, 1)
        w = trial.native.load_state(init=float)
        for epoch in range(trial.native.start_step, 4):
            watch(epoch)
            w += lr
            trial.report(w, epoch, state=w)
            if trial.should_prune():
                raise optuna.TrialPruned
        return w

    return wrap(objective)(native)


def test_with_a_state_it_resumes_after_a_kill(killed_study):
    study, trained = killed_study(with_a_state, at=3, interval=2, horizon=4), []
    run(study, lambda trial: with_a_state(trial, trained.append), trials=1)
    assert (trained, study.best.value) == ([3], pytest.approx(4 * study.best.params["lr"]))


def test_with_a_state_it_forks(population):
    run(study := population(2), with_a_state, trials=5)
    (child,) = children(study)
    donor = study.trials[child.parent]
    assert child.value == pytest.approx(2 * donor.params["lr"] + 2 * child.params["lr"])
    assert states(study).count("complete") == 5


@pytest.mark.parametrize(
    "choices",
    [
        [(64,), (64, 64)],
        [SVC, DecisionTreeClassifier],
        [SVC(C=1), SVC(C=2)],
        [1, True, None, "1", math.nan],
    ],
)
def test_a_choice_can_be_any_object(choices):
    drawn = []

    def objective(trial):
        drawn.append(trial.suggest_categorical("choice", choices))
        assert trial.params["choice"] is drawn[-1]
        return 0

    run(memory_study(sampler=ft.RandomSampler()), wrap(objective), trials=30)
    assert set(map(id, drawn)) == set(map(id, choices))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_optunas_leniencies_hold():
    def objective(trial):
        first = trial.suggest_loguniform("x", 1, 2)
        assert trial.suggest_float("x", 5, 6) == first
        assert trial.distributions == {"x": optuna.distributions.FloatDistribution(1, 2, True)}
        trial.report(1, 0)
        with pytest.warns(ft.ForktuneWarning, match="first value"):
            trial.report(2, 0)
        with pytest.warns(ft.ForktuneWarning, match="'model' is not JSON"):
            trial.set_user_attr("model", SVC())
        assert isinstance(trial.user_attrs["model"], SVC)
        return 0

    run(study := memory_study(), wrap(objective), trials=1)
    assert (study.best.reports, study.best.attrs) == ({1: 1}, {"model": "SVC()"})


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda trial: trial.study.best_value, "trial.study.best_value"),
        (lambda trial: trial.study.stop(), "trial.study.stop"),
        (lambda trial: trial.storage, "trial.storage"),
        (lambda trial: trial.relative_params, "trial.relative_params"),
    ],
)
def test_what_is_not_supported_is_named(call, name):
    with pytest.raises(ft.RunFailedError, match=f"Optuna's {name} is not supported"):
        run(memory_study(), wrap(call), trials=1)


def test_an_objective_with_constraints_runs_unchanged():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint("floor", 0.5 - x)
        assert trial.constraints == {"floor": 0.5 - x}
        return x

    study = memory_study()
    run(study, wrap(objective), trials=10)
    values = [trial.value for trial in study.trials]
    assert study.best.value == min(value for value in values if value >= 0.5) > min(values)

"""`Auto` under `max_cost`, with one model 20 times dearer than another."""

import pytest

import forktune as ft

from support import memory_study, run, story


def two_models(advantage, dear=20):
    def objective(trial):
        is_large = trial.suggest_categorical("model", ["small", "large"]) == "large"
        floor = trial.suggest_float("x", 0, 1) / 10 - advantage * is_large
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(floor + 1 / step, step, cost=dear if is_large else 1)

    return objective


def searched(objective, seed=0, **limits):
    study = memory_study(horizon=16, scheduler=ft.Auto(), seed=seed, score="last")
    return study, run(study, objective, **limits)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("max_cost", "winner"), [(200, "small"), (1500, "large")])
def test_it_finishes_the_best_model_that_it_can_afford(seed, max_cost, winner):
    study, summary = searched(two_models(advantage=1), seed, max_cost=max_cost)
    assert (study.best.state, study.best.params["model"]) == ("complete", winner)
    assert summary.stopped_by == "max_cost"
    assert max_cost <= sum(trial.cost for trial in study.trials) < max_cost + 20
    study.verify()


def test_max_cost_is_a_total_for_the_study():
    study, _ = searched(two_models(0), max_cost=200)
    assert run(study, two_models(0), max_cost=200).trials_run == 0


def test_without_a_limit_on_it_cost_decides_nothing():
    first, second = (searched(two_models(0.01, dear), budget=150)[0] for dear in (1, 20))
    assert story(first) == story(second)

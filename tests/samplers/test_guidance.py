"""Defaults, earlier studies and constraints steer the draws."""

import statistics
from pathlib import Path

import pytest

import forktune as ft
from forktune.samplers import AutoSampler

from support import run

SAMPLERS = [ft.TpeSampler(), ft.GpSampler(), AutoSampler()]
each_sampler = pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda each: type(each).__name__)


def bowl(optimum=0.8, default=None, high=1, names="xyz", sign=1):
    def objective(trial):
        values = [trial.suggest_float(name, 0, high, default=default) for name in names]
        return sign * sum((value - optimum) ** 2 for value in values)

    return objective


def searched(objective, trials, name="s", **settings):
    study = ft.Study(name, **({"storage": ":memory:"} | settings))
    run(study, objective, trials=trials)
    return study


def usual(study, first=0):
    return statistics.median(trial.value for trial in study.trials[first:])


def test_the_first_trial_takes_the_defaults_and_trains_to_the_horizon(capsys):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1, default=0.9)
        trial.suggest_categorical("act", ["relu", None], default=None)
        trial.suggest_bool("bias", default=False), trial.suggest_int("n", 1, 9, default=3)
        for step in trial.steps():
            trial.report(x + 1 / step, step, state=step)

    study = ft.Study("s", horizon=16, scheduler=ft.Auto())
    study.run(objective, budget=100)
    baseline = study.trials[0]
    assert baseline.params == {"x": 0.9, "act": None, "bias": False, "n": 3}
    assert (baseline.state, baseline.step) == ("complete", 16)
    assert "default" in study.explain(0)
    assert "Tuning gained" in capsys.readouterr().err


def test_a_default_outside_its_range_is_refused():
    with pytest.raises(ft.InvalidArgumentError, match=r"'lr'.*default"):
        ft.Study("s").ask().suggest_float("lr", 0, 1, default=2)


@each_sampler
def test_draws_start_near_good_defaults(sampler):
    guided, cold = (
        [usual(searched(bowl(default=default), 9, sampler=sampler, seed=s), 1) for s in range(5)]
        for default in (0.8, None)
    )
    assert statistics.mean(guided) < statistics.mean(cold) / 2


def with_curves(default, seed):
    def objective(trial):
        floor = bowl(default=default)(trial)
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(floor + 30 / step, step)

    study = ft.Study("s", storage=":memory:", horizon=32, scheduler=ft.Auto(), seed=seed)
    run(study, objective, budget=4 * 32)
    return study


def test_poor_defaults_are_soon_left_though_the_baseline_got_furthest():
    def followers(default):
        studies = [with_curves(default, seed) for seed in range(5)]
        return sum("the defaults" in s.explain(n) for s in studies for n in range(1, 20))

    assert followers(0.1) <= 10 < 40 <= followers(0.8)


def test_a_poor_baseline_is_no_sign_that_slow_starters_win():
    # If it were, the first few would train far, and leave no steps for new trials.
    assert statistics.mean(len(with_curves(0.1, seed).trials) for seed in range(5)) > 20


@each_sampler
def test_an_earlier_study_guides_by_rank_though_all_else_differs(sampler):
    source = searched(
        bowl(high=2, names="xyzw", sign=-9), 150, "old", storage="old.db", direction="maximize"
    )
    cold = searched(bowl(), 6, sampler=sampler)
    ft.Study("s", sampler=sampler, learn_from=[source]).close()
    source.close()
    Path("old.db").unlink()
    guided = searched(bowl(), 6, storage="forktune.db")
    assert len(guided.trials) == 6
    assert usual(guided) < usual(cold) / 3
    assert any("earlier study 'old'" in guided.explain(number) for number in range(6))


def test_a_source_that_misleads_is_soon_left():
    source = searched(bowl(sign=-1), 60, "old")
    study = searched(bowl(), 60, learn_from=[source])
    assert sum("earlier study" in study.explain(number) for number in range(30, 60)) <= 4
    assert study.best.value < 0.02


def test_a_source_with_no_parameter_in_common_is_named():
    source = searched(bowl(names="ab"), 5, "old")
    with pytest.warns(ft.ForktuneWarning, match="'old' has no parameter in common"):
        searched(bowl(), 3, learn_from=[source])


@each_sampler
def test_the_search_ends_on_the_edge_of_a_constraint(sampler):
    def objective(trial):
        x, y = (trial.suggest_float(name, 0, 1) for name in "xy")
        trial.set_constraint("sum", 1 - x - y)
        return x**2 + y**2

    assert 0.5 <= searched(objective, 50, sampler=sampler).best.value < 0.53

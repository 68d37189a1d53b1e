import math
import random

import numpy as np
import pytest

import forktune as ft

from support import children, memory_study, report_each, run


def test_pb2_exploits_as_pbt_does():
    values = [*range(14, 0, -1), 99]
    forks = [
        report_each(memory_study(horizon=40, scheduler=kind(10)), values)[1][-1]
        for kind in (ft.Pbt, ft.Pb2)
    ]
    assert forks[0].parent == forks[1].parent
    assert "the GP expects" in forks[1].reason


@pytest.mark.slow
def test_pb2_follows_an_optimum_that_moves():
    def target(step):
        return 0.2 if step <= 12 else 0.8

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.suggest_int("idle", 1, 100)
        trial.suggest_int("width", 1, 100, frozen=True)
        total = trial.load_state(init=float)
        for step in trial.steps():
            total += (x - target(step)) ** 2
            trial.report(total, step, state=total)

    misses = []
    for seed in range(3):
        scheduler = ft.Pb2(2, sync=True, bottom_fraction=0.3)
        study = memory_study(horizon=30, seed=seed, scheduler=scheduler)
        run(study, objective, trials=12)
        for child in children(study):
            assert child.params["width"] == study.trials[child.parent].params["width"]
            if child.start_step not in (12, 14, 16):
                misses.append(abs(child.params["x"] - target(child.start_step + 1)))
    # Drawing at random would miss by 0.3 in the median.
    assert np.median(misses) < 0.15


def test_children_of_one_barrier_spread_out():
    def objective(trial):
        trial.suggest_float("x", 0, 1)
        trial.load_state()
        for step in trial.steps():
            trial.report(random.Random(trial.number).random(), step, state=0)

    study = memory_study(horizon=2, scheduler=ft.Pb2(1, sync=True, bottom_fraction=0.5, kappa=10))
    for index in range(8):
        study.enqueue({"x": 0.5 + index / 1000})
    run(study, objective, trials=8)
    picks = [child.params["x"] for child in children(study)]
    assert min(picks) < 0.1
    assert max(picks) > 0.9


def test_with_too_little_data_it_perturbs():
    scheduler = ft.Pb2(10, bottom_fraction=0.5, top_fraction=0.5)
    _, decisions = report_each(memory_study(horizon=40, scheduler=scheduler), [1, math.nan])
    assert "(x" in decisions[-1].reason


@pytest.mark.slow
@pytest.mark.parametrize(("forks", "low", "high"), [(True, 1.19, 1.2), (False, 0.389, 0.391)])
def test_forks_solve_the_toy_problem_of_the_pbt_paper(forks, low, high):
    def objective(trial):
        h = np.array([trial.suggest_float(name, 0, 1) for name in ("h0", "h1")])
        theta = trial.load_state(init=lambda: np.array([0.9, 0.9]))
        for step in trial.steps():
            theta = theta - 0.05 * 2 * h * theta
            trial.report(1.2 - theta @ theta, step, state=theta)

    pbt = ft.Pbt(
        4,
        sync=True,
        tie_break="oldest",
        bottom_fraction=0.5,
        top_fraction=0.5,
        perturb=ft.Perturb(noise=0.1),
    )
    for seed in range(5):
        study = memory_study(
            direction="maximize", horizon=200, seed=seed, scheduler=pbt if forks else None
        )
        study.enqueue({"h0": 1, "h1": 0})
        study.enqueue({"h0": 0, "h1": 1})
        assert low <= run(study, objective, trials=2).best.value <= high

import itertools
import warnings
from pathlib import Path

import numpy as np
import pytest

import forktune as ft

from support import command, memory_study, run, states

GRID = {"x": [0.1, 0.2, 0.3], "n": [1, 2, 3]}


def product(trial):
    return trial.suggest_float("x", 0, 1) * trial.suggest_int("n", 1, 9)


def cells(study):
    return [tuple(trial.params.values()) for trial in study.trials]


@pytest.mark.slow
def test_four_workers_run_each_cell_once_and_say_that_the_grid_ran_out():
    study = ft.Study("s", sampler=ft.GridSampler(GRID))
    summary = run(study, product, trials=20, workers=4)
    assert sorted(cells(study)) == list(itertools.product(*GRID.values()))
    assert states(study) == ["complete"] * 9
    assert (summary.stopped_by, summary.reason) == (
        "sampler",
        "The grid of 9 combinations ran out.",
    )


def test_a_reopened_study_goes_on_where_it_stopped():
    run(ft.Study("s", sampler=ft.GridSampler(GRID)), product, trials=4)
    run(study := ft.load("s"), product)
    assert cells(study) == list(itertools.product(*GRID.values()))


def test_a_wider_grid_adds_only_the_new_cells():
    run(ft.Study("s", sampler=ft.GridSampler(GRID)), product)
    study = ft.Study("s", sampler=ft.GridSampler({"n": [1, 2, 3], "x": [0.5, 0.1, 0.2, 0.3]}))
    run(study, product)
    assert cells(study)[9:] == [(0.5, 1), (0.5, 2), (0.5, 3)]


def test_a_new_parameter_makes_every_cell_new():
    run(ft.Study("s", sampler=ft.GridSampler(GRID)), product)
    study = ft.Study("s", sampler=ft.GridSampler(GRID | {"flag": [True, False]}))
    run(study, lambda trial: product(trial) + trial.suggest_bool("flag"))
    assert len(study.trials) == 9 + 18


def test_an_enqueued_cell_is_not_repeated():
    study = memory_study(sampler=ft.GridSampler(GRID))
    study.enqueue({"x": 0.2, "n": 2})
    run(study, product)
    assert sorted(cells(study)) == list(itertools.product(*GRID.values()))


@pytest.mark.parametrize("names", list(itertools.permutations(["model", "depth", "lr"])))
def test_a_conditional_space_is_tried_without_repeats(names):
    def objective(trial):
        if trial.suggest_categorical("model", ["tree", "net"]) == "tree":
            return trial.suggest_int("depth", 1, 9)
        return trial.suggest_float("lr", 0, 1)

    grid = {"model": ["tree", "net"], "depth": range(1, 4), "lr": np.array([0.5, 0.25])}
    study = memory_study(sampler=ft.GridSampler({name: grid[name] for name in names}))
    run(study, objective)
    assert sorted(cells(study)) == [("net", 0.25), ("net", 0.5), *(("tree", n) for n in (1, 2, 3))]


def test_an_early_failure_uses_up_only_its_own_cell():
    def objective(trial):
        if trial.suggest_float("x", 0, 1) and trial.number == 3:
            raise RuntimeError("Before n is asked for.")
        return product(trial)

    run(study := memory_study(sampler=ft.GridSampler(GRID)), objective)
    assert states(study).count("complete") == 8


def test_cells_lost_to_a_broken_objective_are_tried_again():
    study = memory_study(sampler=ft.GridSampler(GRID))
    with pytest.raises(ft.RunFailedError):
        run(study, lambda trial: product(trial) / 0)
    run(study, product)
    assert states(study).count("complete") == 9


def test_a_study_file_takes_a_grid():
    Path("s.toml").write_text(
        'command = ["echo", \'forktune: {"value": {x}}\']\n'
        'sampler = { type = "grid", grid = { x = [0.5, 0.25] } }\n'
        'space.x = { type = "float", low = 0, high = 1 }\n'
    )
    assert command("run", "s.toml").exit_code == 0
    assert cells(ft.load("s")) == [(0.5,), (0.25,)]


@pytest.mark.parametrize(
    ("grid", "message"),
    [({"xx": [0.1], "n": [1]}, "name in the grid"), ({"x": [7], "n": [1]}, r"not in \[0")],
)
def test_a_grid_that_does_not_fit_the_objective_stops_the_run(grid, message):
    with pytest.raises(ft.SchedulerError, match=message):
        run(memory_study(sampler=ft.GridSampler(grid)), product)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "a dict from names"),
        ({"x": []}, "grid of 'x'.*empty"),
        ({"x": "abc"}, "grid of 'x'.*a list"),
        ({str(name): range(10) for name in range(10)}, "SobolSampler"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises(ft.InvalidArgumentError, match=message):
        ft.GridSampler(grid)


def either_model(trial):
    if trial.suggest_categorical("model", ["linear", "trees"]) == "linear":
        return trial.suggest_float("l2", 0, 1)
    return trial.suggest_int("depth", 1, 12)


@pytest.mark.parametrize("first", ["a smaller grid", "edited code", "linear", "trees"])
def test_a_conditional_point_that_was_tried_is_not_repeated(first):
    def grid(l2, depth):
        return ft.GridSampler({"model": ["linear", "trees"], "l2": l2, "depth": depth})

    if first not in ("linear", "trees"):
        earlier = either_model if first == "a smaller grid" else lambda trial: either_model(trial)
        run(ft.Study("s", sampler=grid([0.1, 0.2], [3, 7])), earlier)
    study = ft.Study("s", sampler=grid([0.1, 0.2, 0.3], [3, 7, 9]))
    if first in ("linear", "trees"):
        study.enqueue({"model": first} | ({"l2": 0.1} if first == "linear" else {"depth": 7}))
    with warnings.catch_warnings(action="ignore"):  # That the objective has changed.
        run(study, either_model)
    assert len(cells(study)) == len(set(cells(study))) == 6

"""One study is the same study on every executor and storage.

With FORKTUNE_TEST_EVERYWHERE=1, all the PBT, pausing and fan tests run on all of them too.
"""

import random

import pytest

import forktune as ft

from support import (
    EXECUTORS,
    STORAGES,
    children,
    executor_named,
    memory_study,
    move,
    new_study,
    random_study,
    run,
    states,
    story,
)


def noisy_climb(trial):
    lr = trial.suggest_float("lr", 0.1, 1.0)
    w, rng = trial.load_state(init=lambda: (0.0, random.Random(trial.seed)))
    for step in trial.steps():
        w += lr * rng.random()
        trial.report(w, step, state=(w, rng))


SEARCHES = {
    "pbt": ({"scheduler": ft.Pbt(2, bottom_fraction=0.4)}, 1),
    "pausing": ({"scheduler": ft.PromotionAsha(1, 2)}, 1),
    "fans": ({"scheduler": ft.Pbt(2, sync=True), "replicates": 2}, 2),
}


# Each executor meets each storage and each search, and each storage meets each search.
PAIRWISE = [
    (executor, storage, list(SEARCHES)[(row + column) % len(SEARCHES)])
    for row, executor in enumerate(EXECUTORS)
    for column, storage in enumerate(STORAGES)
]


@pytest.mark.parametrize(("executor", "storage", "search"), PAIRWISE)
def test_it_equals_the_study_run_inline_in_memory(request, monkeypatch, executor, storage, search):
    settings, workers = SEARCHES[search]
    expected = memory_study(horizon=6, **settings)
    run(expected, noisy_climb, trials=8)
    assert "paused" in states(expected) if search == "pausing" else children(expected)

    move(request, monkeypatch, storage, executor)
    study = new_study(horizon=6, **settings)
    run(study, noisy_climb, trials=8, workers=1 if executor == "inline" else workers)
    assert story(study) == story(expected)
    assert study.load_state()[0] == expected.load_state()[0]
    assert study.verify() == expected.verify()


def stop_after(reports):
    heard = []

    def listener(event):
        heard.append(event.kind)
        return ft.STOP if heard.count("reported") >= reports else None

    return {"listeners": [listener]}


@pytest.mark.parametrize("seed", range(4))
def test_stops_and_changes_of_executor_give_the_uninterrupted_study(request, seed):
    rng = random.Random(seed)
    scheduler = [ft.Auto(), ft.Pbt(2, sync=True), ft.PromotionAsha(1, 2), ft.AshaPruner()][seed]
    settings = {"horizon": 8, "scheduler": scheduler, "seed": seed, "direction": "maximize"}
    expected, study = memory_study(**settings), random_study(**settings)
    total = run(expected, noisy_climb, trials=10).steps
    stops = sorted(rng.sample(range(1, total), 2 * len(EXECUTORS)))
    for budget, executor in zip(stops, rng.sample(2 * EXECUTORS, len(stops)), strict=True):
        # Auto plans by a budget, so it has to be stopped by something that it cannot foresee.
        stop = stop_after(rng.randint(1, 3)) if seed == 0 else {"budget": budget}
        run(
            ft.load("s"), noisy_climb, trials=10, executor=executor_named(request, executor), **stop
        )
    run(study, noisy_climb, trials=10)
    assert story(study) == story(expected)
    assert study.load_state()[0] == expected.load_state()[0]

"""A study with sizes: what it trains, what it compares, and what it refuses."""

import json
import math
import sys
from pathlib import Path

import pytest

import forktune as ft

from support import command, run

SIZES = [{"width": width, "horizon": horizon} for width in (16, 64) for horizon in (4, 8)]
TARGET = {"width": 1024, "horizon": 32}


def sized_study(storage=":memory:", **settings):
    return ft.Study("s", storage=storage, **{"sizes": SIZES, "target": TARGET} | settings)


def train(trial):
    lr = trial.suggest_float("lr", 1e-5, 1, log=True)
    width = trial.size["width"]
    assert trial.horizon == trial.size["horizon"]
    for step in trial.steps():
        loss = 1 / step + width**-0.3 + 0.1 * math.log(lr * width / 0.2) ** 2
        trial.report(loss, step, state=(trial.number, step), cost=width / 16)


def test_each_trial_trains_a_listed_size_to_its_own_horizon(storage):
    study = sized_study(storage)
    run(study, train, max_cost=250)
    assert all(trial.size in SIZES for trial in study.trials)
    complete = [trial for trial in study.trials if trial.state == "complete"]
    assert all(trial.step == trial.size["horizon"] for trial in complete)
    assert {trial.size["width"] for trial in complete} == {16, 64}
    assert "cheapest" in study.explain(0)
    assert "doubt about the best values at width=1024, horizon=32" in study.explain(9)
    assert study.verify() > 0


def test_a_study_that_is_reopened_goes_on_as_an_unbroken_one():
    def tried(study):
        return [(trial.size, trial.params) for trial in study.trials]

    unbroken = sized_study()
    run(unbroken, train, trials=9)
    broken = sized_study("forktune.db")
    for _ in range(7):
        trial = broken.ask(trials=9)
        train(trial)
        broken.tell(trial)
    run(ft.load("s"), train, trials=9)
    assert tried(ft.load("s")) == tried(unbroken)


@pytest.mark.slow
def test_several_workers_try_different_values():
    study = sized_study("forktune.db", scheduler=ft.Auto())
    run(study, train, trials=16, workers=3)
    assert len({(str(trial.size), trial.params["lr"]) for trial in study.trials}) == 16
    assert study.extrapolate().params["lr"] < 0.2 / 64
    study.verify()


def test_the_best_is_of_the_largest_size_and_keeps_its_weights():
    study = sized_study(keep_best=1)
    for size, lr in [(SIZES[0], 0.0125), (SIZES[2], 0.5), (SIZES[2], 0.1), (SIZES[0], 0.012)]:
        study.enqueue({"lr": lr}, size=size)
    run(study, train, trials=4)
    assert study.trials[0].value < study.trials[2].value
    assert [trial.number for trial in study.top(4)] == [2, 1, 0, 3]
    assert study.load_state() == (2, 4)

    number = study.enqueue({"lr": 1.0}, size=study.target)
    assert study.enqueue({"lr": 1.0}, size=SIZES[0]) != number
    run(study, train, trials=5)
    assert (study.best.size, study.load_state()) == (TARGET, (number, 32))


def test_auto_prunes_only_the_hopeless_of_their_own_size():
    study = sized_study(scheduler=ft.Auto())
    rates = [0.0125, 0.02, 0.008, 0.03, 1e-5, 0.04]
    for lr in rates:
        study.enqueue({"lr": lr}, size=SIZES[1])
    study.enqueue({"lr": 1e-5}, size=SIZES[3])
    run(study, train, trials=7)
    assert [trial.number for trial in study.trials if trial.state == "pruned"] == [4]
    assert "complete trials at width=16, horizon=8" in study.explain(4)


def test_a_size_that_always_fails_is_left_alone():
    def too_large(trial):
        if trial.size == SIZES[-1]:
            trial.suggest_float("lr", 1e-5, 1, log=True)
            raise MemoryError
        train(trial)

    study = sized_study()
    run(study, too_large, trials=20)
    assert sum(trial.state == "failed" for trial in study.trials) <= 3
    assert study.extrapolate().params["lr"] < 0.2 / 64


def test_sizes_can_be_added_on_reopening():
    run(sized_study("forktune.db"), train, trials=8)
    larger = {"width": 256, "horizon": 8}
    study = ft.Study("s", sizes=[*SIZES, larger], scheduler=ft.Auto())
    run(study, train, trials=18)
    assert larger in [trial.size for trial in study.trials]
    with pytest.raises(ft.InvalidArgumentError, match="has the keys"):
        ft.Study("s", sizes=[{"depth": 1}, {"depth": 2}], target={"depth": 9})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sizes": [{"width": 1}, {"depth": 2}]}, r"sizes\[1\] has the keys \['depth'\]"),
        ({"sizes": [{"width": 1}, {"width": 0}]}, r"sizes\[1\]\['width'\] must be"),
        ({"sizes": [{"width": 1}, {"width": math.nan}]}, "must be"),
        ({"sizes": [{"horizon": 1}, {"horizon": 2.5}]}, "must be"),
        ({"sizes": [*SIZES, {"horizon": 4, "width": 16.0}]}, "twice"),
        ({"sizes": SIZES[:1]}, "at least two"),
        ({"sizes": SIZES[0]}, "a list of dicts"),
        ({"target": {"width": 9}}, "target has the keys"),
        ({"scheduler": ft.AshaPruner()}, "AshaPruner cannot run"),
        ({"scheduler": ft.Auto(fork=True)}, r"Auto\(fork=True\) cannot run"),
        ({"sampler": ft.TpeSampler()}, "TpeSampler cannot run"),
        ({"direction": ["minimize", "maximize"]}, "several objectives"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_stored(settings, message):
    with pytest.raises(ft.InvalidArgumentError, match=message):
        sized_study("forktune.db", **settings)
    assert not Path("forktune.db").exists()


@pytest.mark.parametrize("limit", [{"trials": 1}, {"budget": 7}])
def test_a_limit_too_small_for_two_sizes_is_refused(limit):
    study = sized_study()
    with pytest.raises(ft.InvalidArgumentError, match="too small to train two sizes"):
        run(study, train, **limit)
    assert not study.trials


def test_trials_with_and_without_sizes_are_never_mixed():
    plain = ft.Study("s")
    with pytest.raises(ft.InvalidArgumentError, match="has no sizes"):
        plain.enqueue({"lr": 0.1}, size=TARGET)
    plain.add_trial({"lr": 0.1}, 1.0)
    with pytest.raises(ft.InvalidArgumentError, match="trials with no size"):
        ft.Study("s", sizes=SIZES)
    with pytest.raises(ft.InvalidArgumentError, match="say which this is"):
        sized_study().add_trial({"lr": 0.1}, 1.0)


@pytest.mark.slow
def test_a_study_file_gives_a_program_its_size():
    Path("train.py").write_text(
        "import math, os, sys\n"
        "lr, width = map(float, sys.argv[1:])\n"
        "assert float(os.environ['FORKTUNE_SIZE_WIDTH']) == width\n"
        "print('loss', 1 + math.log(lr * width) ** 2)\n"
    )
    Path("study.toml").write_text(
        f'command = [{json.dumps(sys.executable)}, "-S", "train.py", "{{lr}}", "{{size.width}}"]\n'
        'metric = "loss (?P<value>.+)"\ntrials = 16\nprogress = false\n'
        "sizes = [{ width = 8 }, { width = 32 }]\ntarget = { width = 256 }\n"
        '[space]\nlr = { type = "float", low = 1e-4, high = 1.0, log = true }\n'
    )
    assert command("run", "study.toml").exit_code == 0
    forecast = json.loads(command("extrapolate", "study.toml", "--json").stdout)
    assert 1 / 512 < forecast["params"]["lr"] < 1 / 100
    assert "width=64" in command("extrapolate", "study.toml", "--size", "width=64").stdout


def test_a_small_space_is_not_repeated_while_any_of_it_is_untried():
    def objective(trial):
        batch, shape = trial.suggest_int("batch", 1, 5), trial.suggest_bool("wide")
        return (batch - trial.size["width"]) ** 2 + shape

    study = sized_study(sizes=[{"width": 1}, {"width": 2}], target={"width": 4})
    run(study, objective, trials=18)
    later = [str((trial.size, trial.params)) for trial in study.trials]
    assert all(each not in later[:index] for index, each in enumerate(later) if index >= 6)

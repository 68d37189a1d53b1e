import math
from pathlib import Path

import numpy as np
import pytest

import forktune as ft

from support import memory_study, report_each, run


class PruneAtTwo(ft.Scheduler):
    forks = pauses = False

    def on_report(self, study, trial, step, values):
        return ft.Prune(f"Step {step} is enough.") if step >= 2 else ft.Continue()


def test_steps_end_exactly_at_the_stop():
    trial = memory_study(horizon=10).ask()
    assert list(trial.steps()) == list(range(1, 11))
    assert list(trial.steps(every=4)) == [4, 8, 10]
    assert list(trial.steps(3, every=5)) == [3]
    assert list(trial.steps(2e3, every=1e3)) == [1000, 2000]
    with pytest.raises(ValueError, match="every must be at least 1"):
        trial.steps(every=0)
    with pytest.raises(ValueError, match="stop=, or give the study a horizon"):
        memory_study().ask().steps()


@pytest.mark.parametrize(
    ("value", "step", "cause"),
    [
        ("0.5", 6, "must be a number"),
        (None, 6, "must be a number"),
        (True, 6, "must be a number"),
        (1j, 6, "must be a number"),
        ([1.0, 2.0], 6, "2 value.*1 objective"),
        (1.0, 3, "goes back"),
        (2.0, 5, "already reported as 1"),
        (1.0, -1, "at least 0"),
        (1.0, 6.5, "whole number"),
    ],
)
def test_a_bad_report_is_refused_and_changes_nothing(storage, value, step, cause):
    study = ft.Study("s", storage=storage)
    trial = study.ask()
    trial.report(1.0, 5)
    before = study.trials
    with pytest.raises(ft.InvalidArgumentError, match=cause):
        trial.report(value, step)
    assert study.trials == before
    trial.report(0.5, 6)
    assert study.tell(trial).reports == {5: 1.0, 6: 0.5}


def test_the_same_report_twice_is_one_report():
    study = memory_study(horizon=40, scheduler=ft.Pbt(10, replace=False))
    members, decisions = report_each(study, [1, 2, 3, 4, math.nan])
    assert members[4].report(math.nan, 10) == decisions[4]
    assert len(study.trials) == 6


def test_numpy_numbers_and_a_first_step_of_zero_are_taken():
    study = ft.Study("s")
    trial = study.ask()
    trial.report(np.float32(0.5), np.int64(0), metrics={"lag": np.float64(math.inf)})
    trial.report(np.array([0.25]), 1)
    study.tell(trial, np.array(-math.inf))
    [stored] = ft.load("s").trials
    assert (stored.reports, stored.value) == ({0: 0.5, 1: 0.25}, -math.inf)
    assert stored.metrics == {0: {"lag": math.inf}}


def test_a_resumed_trial_that_starts_over_is_pointed_to_steps():
    study = memory_study()
    first = study.ask(budget=3)
    first.record_checkpoint("saved")
    first.report(1.0, 3)
    with pytest.raises(ValueError, match=r"carries on from step 3.*trial\.steps\(\)"):
        study.ask().report(1.0, 3)


def test_a_stop_passes_except_exception_and_runs_finally(executor):
    def objective(trial):
        try:
            for step in trial.steps():
                try:
                    trial.report(step / 10, step)
                except Exception:
                    trial.set_attr("swallowed", True)
        finally:
            trial.set_attr("cleaned up", True)

    study = memory_study(horizon=5, scheduler=PruneAtTwo())
    run(study, objective, trials=1, executor=executor)
    [trial] = study.trials
    assert (trial.state, trial.value, trial.reason) == ("pruned", 0.2, "Step 2 is enough.")
    assert trial.attrs == {"cleaned up": True}


def test_without_unwinding_the_decision_is_returned_and_stands():
    seen = []

    def objective(trial):
        seen.extend(trial.report(step, step, unwind=False).stops for step in trial.steps())
        return 99

    study = memory_study(horizon=4, scheduler=PruneAtTwo())
    run(study, objective, trials=1)
    assert seen == [False, True, True, True]
    assert (study.trials[0].value, study.trials[0].reports) == (2, {1: 1, 2: 2})


def test_a_final_report_is_never_stopped():
    study = memory_study(horizon=2, scheduler=PruneAtTwo())
    assert study.ask(budget=1).report(1.0, 2) == ft.Continue()


def test_instances_come_in_any_order_cost_one_each_and_score_their_mean():
    def objective(trial):
        for instance, value in ((700, 1.0), (3, 2.0), (3, 2.0), (42, 6.0)):
            trial.report(value, instance)

    study = memory_study(unit="instance")
    assert run(study, objective, trials=1).steps == 3
    assert (study.best.value, study.best.reports) == (3.0, {3: 2.0, 42: 6.0, 700: 1.0})


def test_attributes_are_copied_as_json():
    study = ft.Study("s")
    trial = study.ask()
    value = {"sizes": (1, 2), "array": np.arange(2), "nan": math.nan, "text": "$float"}
    trial.set_attr("a", value)
    value["sizes"] = None
    study.trials[0].attrs["a"].clear()
    expected = {"sizes": [1, 2], "array": [0, 1], "nan": math.nan, "text": "$float"}
    assert (
        repr(study.trials[0].attrs) == repr(ft.load("s").trials[0].attrs) == repr({"a": expected})
    )


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (Path(), "numbers, strings"),
        ({1: 2}, "must be a string"),
        ("x" * 2**20, "1 MiB"),
        ("\ud800", "Unicode"),
        ({"$float": "nan"}, "reserved"),
    ],
    ids=["object", "key", "size", "surrogate", "reserved"],
)
def test_a_bad_attribute_is_refused(value, cause):
    study = memory_study()
    with pytest.raises(ft.InvalidArgumentError, match=cause):
        study.ask().set_attr("a", value)
    assert study.trials[0].attrs == {}


def test_the_attribute_limit_counts_only_current_values():
    trial = memory_study().ask()
    for letter in "abc":
        trial.set_attr("big", letter * 600_000)
    with pytest.raises(ValueError, match="1 MiB"):
        trial.set_attr("second", "x" * 600_000)


def test_the_seed_follows_the_study_and_not_the_trial():
    study = memory_study(seed=1)
    first, second = study.ask(), study.ask()
    assert first.seed == second.seed != memory_study(seed=2).ask().seed
    assert 0 <= first.seed < 2**31
    assert first.replicate == 0


def test_an_objective_prunes_its_own_trial():
    def objective(trial):
        trial.report(0.5, 1)
        trial.prune("Out of memory.")
        raise AssertionError("prune leaves the objective")

    study = memory_study(scheduler=ft.AshaPruner())
    run(study, objective, trials=1)
    asked = study.ask()
    asked.prune()
    study.tell(asked)

    assert [(t.state, t.value, t.reason) for t in study.trials] == [
        ("pruned", 0.5, "Out of memory."),
        ("pruned", None, "The objective pruned it."),
    ]
    assert study.verify() == 1
    assert "Out of memory." in study.explain(0)


def test_a_resumed_trial_keeps_its_values_when_the_space_changes():
    study = memory_study()
    first = study.ask(budget=1)
    values = first.suggest_float("x", 0, 1), first.suggest_categorical("c", ["a"])
    first.report(1.0, 1)
    again = study.ask()
    assert (again.suggest_float("x", 5, 6), again.suggest_categorical("c", ["b"])) == values
    assert 5 <= study.ask().suggest_float("x", 5, 6) <= 6

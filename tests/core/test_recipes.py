"""How the log names a scheduler or sampler: its stored name, arguments and revision."""

import copy
import os
import subprocess
import sys
from argparse import Namespace
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pytest

import forktune as ft


class Rule(ft.Scheduler):
    def on_report(self, study, trial, step, values):
        return ft.Continue()


class Threshold(Rule):
    def __init__(self, limit, *others, scale=1, **options):
        self.limit = limit

    def on_report(self, study, trial, step, values):
        return ft.Prune(f"It is over {self.limit}.") if values[0] > self.limit else ft.Continue()


def test_a_plain_class_has_its_arguments_recorded_by_name():
    assert Threshold(0.5).recipe() == Threshold(limit=0.5, scale=1).recipe()
    recorded = Threshold(0.5, 7, z=1, a=2).recipe().arguments
    assert recorded == {"limit": 0.5, "others": [7], "scale": 1, "a": 2, "z": 1}


def test_a_subclass_is_recorded_with_what_it_was_given():
    class Strict(Threshold):
        def __init__(self, percent):
            super().__init__(percent / 100)

    class Late(ft.AshaPruner):
        def __init__(self, epochs):
            super().__init__(min_resource=10 * epochs)

    assert Strict(5).recipe().arguments == {"percent": 5}
    assert Late(2).recipe().arguments == ft.AshaPruner(20).recipe().arguments | {"epochs": 2}


def test_a_study_reopened_with_another_argument_verifies():
    for trials, limit in ((1, 0.5), (2, 0.9)):
        study = ft.Study("own", horizon=3, scheduler=Threshold(limit))
        study.run(lambda t: [t.report(0.7, step) for step in t.steps()] and None, trials=trials)
    assert [trial.state for trial in study.trials] == ["pruned", "complete"]
    assert study.verify(Threshold(0.5), Threshold(0.9)) == 3


def test_the_record_does_not_change_with_the_object():
    @dataclass
    class Counting(Rule):
        seen: list

    plain, counting = Threshold(limits := [1]), Counting([])
    counting.recipe().arguments["seen"].append(0)
    limits.append(2)
    counting.seen.append(1)
    assert plain.recipe().arguments["limit"] == [1]
    assert counting.recipe().arguments == {"seen": []}
    assert copy.deepcopy(plain).recipe() == plain.recipe()


@pytest.mark.parametrize(
    ("value", "recorded"),
    [
        (np.float32(0.5), 0.5),
        (np.arange(2), [0, 1]),
        ({1: {"b", "a"}}, {"1": ["a", "b"]}),
        (Path("a/b"), "a/b"),
        (Namespace(rate=1), {"rate": 1}),
        (max, "<max>"),
        (
            partial(round, ndigits=2),
            {"function": "<round>", "args": [], "keywords": {"ndigits": 2}},
        ),
        ([1, Random()], [1, "<Random>"]),
        (ft.NopScheduler(), {"name": "NopScheduler", "arguments": {"objective_index": 0}}),
    ],
)
def test_any_argument_is_recorded_as_data(value, recorded):
    assert Threshold(value).recipe().arguments["limit"] == recorded


def test_a_long_argument_is_told_apart_by_a_digest_and_a_cycle_by_its_type():
    first, second = (Threshold(np.arange(size)).recipe() for size in (10_000, 10_001))
    assert first != second
    assert len(str(first)) < 200
    (cycle := []).append(cycle)
    assert Threshold(cycle).recipe().arguments["limit"] == "<list>"


def test_the_record_is_the_same_in_every_process():
    source = (
        "import forktune as ft\n"
        "class Own(ft.RandomSampler):\n"
        "    def __init__(self, *given): pass\n"
        "print(Own(set('abcdefgh'), object(), lambda: 0).recipe())"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", source], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


def test_wrong_arguments_are_still_refused():
    with pytest.raises(TypeError, match="takes no arguments"):
        Rule(1)
    with pytest.raises(TypeError, match="limit"):
        Threshold()


def test_a_stored_name_outlives_the_class_name_and_is_not_inherited():
    class Named(Rule):
        stored_name = "lab.Rule"

    class Child(ft.AshaPruner):
        pass

    assert Named().recipe().name == "lab.Rule"
    assert Child().recipe().name == f"{__name__}.{Child.__qualname__}"
    with pytest.raises(ft.InvalidArgumentError, match="a name with a dot"):
        type("Impostor", (Rule,), {"stored_name": "AshaPruner", "__module__": __name__})


def test_a_wrapper_rises_in_revision_with_its_inner_and_keeps_its_arguments(monkeypatch):
    before = ft.Patient(Rule(), 2).recipe()
    monkeypatch.setattr(Rule, "revision", 3)
    after = ft.Patient(Rule(), 2).recipe()
    assert (after.revision, after.arguments) == (before.revision + 2, before.arguments)
    assert Threshold([Rule()]).recipe().revision == 5


def test_a_new_field_is_left_out_while_it_has_its_default():
    @dataclass(frozen=True)
    class Grown(Rule):
        eager: bool = field(default=False, metadata={"omit_default": True})

    assert Grown().recipe().arguments == {}
    assert Grown(eager=True).recipe().arguments == {"eager": True}

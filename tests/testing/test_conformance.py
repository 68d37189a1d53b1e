"""Every built-in passes the suite, and each check catches the fault that it is for."""

import itertools
import math
import random

import pytest

import forktune as ft
from forktune.samplers import AutoSampler
from forktune.schedulers import Stop
from forktune.testing import SAMPLER_CHECKS, SCHEDULER_CHECKS, check_sampler, check_scheduler

BUILT_IN = {
    "nop": ft.NopScheduler,
    "auto": ft.Auto,
    "dehb": ft.Dehb,
    "median": ft.MedianPruner,
    **{
        f"median {kind}": lambda kind=kind: ft.MedianPruner(
            25, min_trials=2, dispersion=kind, margin=0.2
        )
        for kind in ft.Dispersion
    },
    "asha": ft.AshaPruner,
    "pareto asha": lambda: ft.AshaPruner(pareto=True),
    "hyperband": ft.HyperbandPruner,
    "promotion": ft.PromotionAsha,
    "pareto promotion": lambda: ft.PromotionAsha(pareto=True),
    "pasha": lambda: ft.Pasha(1, 2),
    "wilcoxon": ft.WilcoxonPruner,
    "freeze-thaw": ft.FreezeThaw,
    "patient asha": lambda: ft.Patient(ft.AshaPruner(), 2),
    "patient freeze-thaw": lambda: ft.Patient(ft.FreezeThaw(), 2),
    "patient pbt": lambda: ft.Patient(ft.Pbt(9, sync=True), 2),
    "pb2": lambda: ft.Pb2(9, sync=True),
    "pbt": lambda: ft.Pbt(5),
    "additive pbt": lambda: ft.Pbt(9, replace=False, tie_break="oldest"),
    "fresh pbt": lambda: ft.Pbt(9, restart=ft.Fresh(), sync=True),
}


def test_no_built_in_is_left_out():
    exported = (getattr(ft, name) for name in ft.__all__)
    schedulers = {
        kind for kind in exported if isinstance(kind, type) and issubclass(kind, ft.Scheduler)
    }
    assert {type(make()) for make in BUILT_IN.values()} == schedulers - {ft.Scheduler}


def slow_unless(quick, cases):
    return [pytest.param(case, marks=[] if case in quick else pytest.mark.slow) for case in cases]


@pytest.mark.parametrize(
    "name", slow_unless({"auto", "median", "asha", "promotion", "pbt"}, BUILT_IN)
)
def test_built_in_schedulers_conform(name):
    check_scheduler(BUILT_IN[name])


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_schedulers_are_made_again_from_the_log(name):
    ft.Study("s", horizon=27, scheduler=BUILT_IN[name]())
    assert ft.load("s").ask(trials=1).number == 0


@pytest.mark.parametrize(
    "sampler",
    slow_unless(
        {ft.RandomSampler, ft.TpeSampler},
        [ft.RandomSampler, ft.SobolSampler, ft.TpeSampler, ft.GpSampler, AutoSampler],
    ),
)
def test_built_in_samplers_conform(sampler):
    check_sampler(sampler)


def rule(prunes, reason="Rule 1."):
    class Rule(ft.Scheduler):
        def __init__(self):
            self.calls = itertools.count()

        def on_report(self, study, trial, step, values):
            return ft.Prune(reason) if prunes(self, trial, step, values[0]) else ft.Continue()

    return Rule


class StopsEveryone(ft.NopScheduler):
    def on_trial_end(self, study, trial):
        return [Stop(number, "Rule 1.") for number in study.by_state[ft.TrialState.RUNNING]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "make"),
    [
        ("symmetry", rule(lambda _, trial, step, value: value > 1)),
        ("non_finite_values", rule(lambda _, trial, step, value: value > 1)),
        ("non_finite_values", rule(lambda _, trial, step, value: round(value) < 0)),
        ("ties", rule(lambda _, trial, step, value: trial.number > 3)),
        (
            "uneven_steps",
            rule(lambda _, trial, step, value: step > 1 and trial.reports[step - 1] < 0),
        ),
        ("final_reports", StopsEveryone),
        ("reopening", rule(lambda self, *_: next(self.calls) == 30)),
        ("reasons", rule(lambda _, trial, step, value: step == 3, "It looked bad.")),
    ],
)
def test_each_scheduler_check_can_fail(check, make):
    others = SCHEDULER_CHECKS.keys() - {check}
    with pytest.raises(AssertionError, match=f"1 of 1 conformance checks failed:\n- {check}: "):
        check_scheduler(make, skip=others)


def drawing(place):
    class Drawing(ft.Sampler):
        def __init__(self):
            self.rng = random.Random(0)

        def sample(self, study, trial, name, space):
            return space.from_unit(place(self, study, trial))

    return Drawing


def last_value(study, trial):
    return (study.score(study.trials[trial.number - 1]) or [0])[0]


class IgnoresGrids(ft.RandomSampler):
    def sample(self, study, trial, name, space):
        return 0.1 if name == "grid" else super().sample(study, trial, name, space)


@pytest.mark.parametrize(
    ("check", "make"),
    [
        ("spaces", IgnoresGrids),
        ("spaces", drawing(lambda *_: 0.5)),
        ("determinism", drawing(lambda *_: random.random())),
        ("symmetry", drawing(lambda _, study, trial: last_value(study, trial) % 1)),
        ("reopening", drawing(lambda self, *_: self.rng.random())),
        ("awkward_history", drawing(lambda _, s, t: math.floor(last_value(s, t)) % 2)),
    ],
)
def test_each_sampler_check_can_fail(check, make):
    with pytest.raises(AssertionError, match=f"- {check}: "):
        check_sampler(make, skip=SAMPLER_CHECKS.keys() - {check})


def test_an_instance_in_place_of_a_factory_is_refused():
    with pytest.raises(ft.InvalidArgumentError, match="makes a new instance"):
        check_scheduler(ft.AshaPruner())

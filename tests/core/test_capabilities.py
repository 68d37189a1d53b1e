"""A scheduler declares its capabilities once, and the engine obeys them."""

import pytest

import forktune as ft
from forktune.schedulers import (
    Capabilities,
    FanReportMode,
    PopulationReportMode,
    ScriptedSchedulerCapability,
)

STATELESS = ScriptedSchedulerCapability.STATELESS
PRUNER = Capabilities(forks=False, pauses=False, fans=True, scripted=STATELESS)
POPULATION = PRUNER.replace(forks=True, needs_trials=True)
BARRIER = POPULATION.replace(pauses=True, synchronous=True)


class Plain(ft.Scheduler):
    def on_report(self, study, trial, step, values):
        return ft.Continue()


class Accessors(Plain):
    forks = True

    def __init__(self):
        self.pauses = False

    def needs_trials(self):
        return not super().needs_trials()

    def fan_report_mode(self):
        return FanReportMode.AGGREGATE

    def scripted_capability(self):
        return STATELESS


class Declared(Plain):
    capabilities = POPULATION


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        (Plain(), Capabilities()),
        (Declared(), POPULATION),
        (ft.Pasha(), PRUNER.replace(pauses=True, needs_resuming=False)),
        (ft.Patient(ft.Pbt(2, sync=True), 1), BARRIER),
        (ft.Patient(Accessors(), 1), POPULATION),
    ],
)
def test_the_accessors_read_the_declaration(scheduler, expected):
    assert scheduler.capabilities == expected
    assert expected == Capabilities(
        forks=scheduler.forks,
        pauses=scheduler.pauses,
        needs_resuming=expected.needs_resuming,
        needs_trials=scheduler.needs_trials(),
        fans=scheduler.fan_report_mode() is FanReportMode.AGGREGATE,
        synchronous=scheduler.population_report_mode() is PopulationReportMode.SYNCHRONOUS,
        scripted=scheduler.scripted_capability(),
    )


def test_the_flags_can_be_read_from_a_class():
    kinds = (ft.Scheduler, ft.AshaPruner, ft.Pbt, ft.FreezeThaw)
    flags = [(kind.forks, kind.pauses) for kind in kinds]
    assert flags == [(None, True), (False, False), (True, False), (False, True)]


@pytest.mark.parametrize("kind", [Declared, Accessors])
def test_a_run_obeys_the_declaration(kind):
    study = ft.Study("s", storage=":memory:", horizon=2, scheduler=kind())
    with pytest.raises(ft.InvalidArgumentError, match="needs trials="):
        study.run(lambda trial: 0, budget=4, progress=False)


def test_a_declaration_of_another_type_is_refused():
    with pytest.raises(ft.InvalidArgumentError, match="capabilities must be a forktune"):
        ft.Study("s", scheduler=type("Wrong", (Plain,), {"capabilities": {"forks": False}})())


class OneAtATime(Plain):
    capabilities = PRUNER

    def wants_new_trial(self, study):
        return False


@pytest.mark.parametrize("wrap", [lambda inner: inner, lambda inner: ft.Patient(inner, 2)])
def test_ask_waits_only_for_work_that_can_come(wrap):
    study = ft.Study("s", storage=":memory:", scheduler=wrap(OneAtATime()))
    study.ask(trials=2)
    with pytest.raises(ft.NotReady):
        study.ask(trials=2)
    assert study.ask(trials=1) is None

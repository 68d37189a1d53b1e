"""`capabilities` and the six older names for the same facts always agree."""

import copy
import pickle
from dataclasses import dataclass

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


class OlderNames(Plain):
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


class DeclaredOnTheInstance(Plain):
    def __init__(self):
        self.capabilities = BARRIER


class Extended(ft.Pbt):
    @property
    def capabilities(self):
        return super().capabilities.replace(fans=False)


class OverridesABuiltIn(ft.AshaPruner):
    pauses = True

    def fan_report_mode(self):
        return FanReportMode.UNSUPPORTED


class OnlyPrunes(Plain):
    forks = pauses = False


class Redeclared(OnlyPrunes):
    capabilities = BARRIER


@dataclass(frozen=True)
class FlagAsField(Plain):
    pauses: bool = False


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        (Plain(), Capabilities()),
        (OlderNames(), POPULATION),
        (Declared(), POPULATION),
        (DeclaredOnTheInstance(), BARRIER),
        (Extended(2, sync=True), BARRIER.replace(fans=False)),
        (OverridesABuiltIn(), PRUNER.replace(pauses=True, fans=False)),
        (Redeclared(), BARRIER),
        (FlagAsField(), Capabilities(pauses=False)),
        (ft.AshaPruner(), PRUNER),
        (ft.Pasha(), PRUNER.replace(pauses=True)),
        (ft.Pbt(2), POPULATION),
        (ft.Pb2(2, sync=True), BARRIER),
        (ft.Patient(ft.Pbt(2, sync=True), 1), BARRIER),
        (ft.Patient(OlderNames(), 1), POPULATION),
    ],
)
def test_both_spellings_agree(scheduler, expected):
    for each in (scheduler, copy.deepcopy(scheduler), pickle.loads(pickle.dumps(scheduler))):
        assert each.capabilities == expected
        assert expected == Capabilities(
            forks=each.forks,
            pauses=each.pauses,
            needs_trials=each.needs_trials(),
            fans=each.fan_report_mode() is FanReportMode.AGGREGATE,
            synchronous=each.population_report_mode() is PopulationReportMode.SYNCHRONOUS,
            scripted=each.scripted_capability(),
        )


def test_the_flags_can_be_read_from_a_class():
    kinds = (ft.Scheduler, ft.AshaPruner, ft.Pbt, ft.FreezeThaw)
    flags = [(kind.forks, kind.pauses) for kind in kinds]
    assert flags == [(None, True), (False, False), (True, False), (False, True)]


def test_a_run_obeys_the_declaration():
    study = ft.Study("s", storage=":memory:", horizon=2, scheduler=Declared())
    with pytest.raises(ft.InvalidArgumentError, match="needs trials="):
        study.run(lambda trial: 0, budget=4, progress=False)


def test_a_declaration_of_another_type_is_refused():
    with pytest.raises(ft.InvalidArgumentError, match="capabilities must be a forktune"):
        type("Wrong", (Plain,), {"capabilities": {"forks": False}})

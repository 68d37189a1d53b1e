import math

import pytest

import forktune as ft

from support import memory_study


def test_best_prefers_complete_trials_then_the_furthest():
    study = memory_study()
    with pytest.raises(ft.NoResultError, match="no result yet"):
        _ = study.best
    trials = [study.ask() for _ in range(6)]
    reports = [(0.1, 1), (0.9, 5), (0.7, 5), (math.nan, 9)]
    for trial, (value, step) in zip(trials, reports, strict=False):
        trial.report(value, step)
    assert (study.best.number, study.best.value) == (2, 0.7)
    study.tell(trials[5], 3.0)
    study.tell(trials[4], 3.0)
    assert study.best.number == 4


def test_several_objectives_have_a_front_and_no_best():
    study = memory_study(direction=["minimize", "maximize"])
    for values in [(3, 3), (1, 1), (2, 3), (2, 0)]:
        study.tell(study.ask(), values)
    assert [trial.values for trial in study.pareto_front] == [(1, 1), (2, 3)]
    with pytest.raises(ft.NoResultError, match="pareto_front"):
        _ = study.best

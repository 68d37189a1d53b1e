"""Schedulers refuse arguments and studies that they cannot serve."""

import pytest

import forktune as ft
from forktune import schedulers as sch

from pruning import INF, NAN, Always
from support import cli


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: ft.MedianPruner(101), "percentile"),
        (lambda: ft.MedianPruner(NAN), "percentile"),
        (lambda: ft.MedianPruner(min_trials=0), "min_trials"),
        (lambda: ft.MedianPruner(warmup=-1), "warmup"),
        (lambda: ft.MedianPruner(dispersion="variance"), "dispersion"),
        (lambda: ft.AshaPruner(0), "min_resource"),
        (lambda: ft.AshaPruner(1, 1), "reduction_factor must be at least 2"),
        (lambda: ft.HyperbandPruner(1, 2.5), "reduction_factor"),
        (lambda: ft.PromotionAsha(reduction_factor=0), "reduction_factor"),
        (lambda: ft.Pasha(pareto="yes"), "pareto"),
        (lambda: ft.Patient("median", 2), "inner"),
        (lambda: ft.Patient(Always(), -1), "patience"),
        (lambda: ft.Patient(Always(), 1, min_delta=-0.1), "min_delta"),
        (lambda: ft.WilcoxonPruner(0), "alpha"),
        (lambda: ft.WilcoxonPruner(1), "alpha"),
        (lambda: ft.WilcoxonPruner(min_pairs=0), "min_pairs"),
        (lambda: ft.FreezeThaw(freeze_factor=1), "freeze_factor"),
        (lambda: ft.FreezeThaw(kappa=INF), "kappa"),
        (lambda: ft.FreezeThaw(min_points=2), "min_points"),
        (lambda: sch.RungLadder(5, 3, 4), "max_resource"),
        (lambda: sch.fit_pow3([(0, 1), (1, 1), (2, 1)]), "t must be at least 1"),
        (lambda: sch.wilcoxon_worse([1], [1, 2]), "paired"),
    ],
)
def test_a_bad_argument_is_refused(make, name):
    with pytest.raises(ft.InvalidArgumentError, match=name):
        make()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "cause"),
    [
        (ft.HyperbandPruner(), "needs a horizon"),
        (ft.Patient(ft.MedianPruner(objective_index=1), 1, objective_index=0), "objective_index=1"),
    ],
)
def test_a_scheduler_that_does_not_fit_the_study_leaves_it_as_it_was(scheduler, cause):
    ft.Study("s", scheduler=ft.AshaPruner())
    with pytest.raises(ft.InvalidArgumentError, match=cause):
        ft.Study("s", scheduler=scheduler)
    assert "AshaPruner" in cli("show", "forktune.db").stdout

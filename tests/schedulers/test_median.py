import random
import statistics

import numpy as np
import pytest
import scipy.stats

import forktune as ft

from pruning import INF, NAN, complete, stops
from support import memory_study


def with_peers(values, step=4, **options):
    """A study whose completed trials were never judged, whatever they reported."""
    study = ft.Study(f"peers {random.random()}", direction=options.pop("direction", None))
    for value in values:
        complete(study, {step: value})
    return ft.Study(study.name, scheduler=ft.MedianPruner(**({"min_trials": 1} | options)))


def test_a_trial_worse_than_the_median_of_completed_trials_is_pruned():
    study = memory_study(scheduler=ft.MedianPruner(min_trials=2))
    complete(study, {4: 2.0})
    assert stops(study, {4: 2.2}) == [False]
    complete(study, {4: 2.1})
    assert stops(study, {4: 2.2}) == [True]
    assert stops(study, {4: 2.05}) == [False]
    assert stops(study, {3: 99, 5: 99}) == [False, False]


def test_warmup_spares_the_early_steps():
    assert stops(with_peers([1], warmup=5), {4: 9}) == [False]
    assert stops(with_peers([1], warmup=4), {4: 9}) == [True]


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 5, 6, 11])
@pytest.mark.parametrize("percentile", [0, 25, 50, 90])
@pytest.mark.parametrize(
    ("dispersion", "spread"),
    [
        (None, lambda values: 0),
        ("std", statistics.stdev),
        (ft.Dispersion.MAD, scipy.stats.median_abs_deviation),
        (ft.Dispersion.IQR, scipy.stats.iqr),
    ],
)
def test_the_bar_is_the_percentile_eased_by_the_spread(size, percentile, dispersion, spread):
    values = np.random.default_rng(size).exponential(size=size).tolist()
    bar = np.percentile(values, percentile) + 1.5 * spread(values)
    study = with_peers(values, percentile=percentile, dispersion=dispersion, margin=1.5)
    assert stops(study, {4: bar - 1e-9}) + stops(study, {4: bar + 1e-9}) == [False, True]


def test_non_finite_peers_are_worst_and_do_not_widen_the_spread():
    assert stops(with_peers([1, 2]), {4: NAN}) == [True]
    assert stops(with_peers([1, INF, INF]), {4: 1e300}) == [False]
    assert stops(with_peers([1, 2, 3, INF], dispersion="std"), {4: 3.6}) == [True]
    assert stops(with_peers([-1e308, 1e308], dispersion="std"), {4: 1e308}) == [False]


def test_the_median_rule_judges_the_chosen_objective():
    study = with_peers([(1, 0.6), (2, 0.8)], direction=["minimize", "maximize"], objective_index=1)
    assert stops(study, {4: (0.1, 0.5)}) + stops(study, {4: (9, 0.9)}) == [True, False]
    with pytest.raises(ValueError, match=r"1 value.*2 objective"):
        stops(study, {4: 0.5})

import numpy as np
import pytest
import scipy.stats

import forktune as ft
from forktune import schedulers as sch

from pruning import INF, NAN, stops
from support import memory_study


def test_a_trial_significantly_worse_than_the_best_is_pruned():
    def against(incumbent, candidate):
        study = memory_study(unit="instance", scheduler=ft.WilcoxonPruner())
        trial = study.ask()
        for instance, value in enumerate(incumbent):
            trial.report(value, instance)
        study.tell(trial, 10)
        return study, stops(study, dict(reversed(list(enumerate(candidate)))))

    study, stopped = against([10] * 6, range(11, 17))
    assert stopped == [False] * 5 + [True]
    assert "p = 0.01562" in study.trials[1].reason
    assert against([], range(11, 17))[1] == [False] * 6
    assert against([10] * 6, [10] * 6)[1] == [False] * 6
    assert against([10] * 7, [10, 10, 11, 12, 13, 14, 15])[1] == [False] * 7
    assert against([10] * 6, range(4, 10))[1] == [False] * 6
    assert against([10] * 6, [NAN, INF, 11, 12, 13, 14])[1][-1]


@pytest.mark.parametrize("size", [2, 6, 9, 14, 30, 50, 51, 200])
@pytest.mark.parametrize("kind", ["distinct", "ties", "zeros"])
def test_p_values_equal_scipys(size, kind):
    rng = np.random.default_rng(size)
    for _ in range(4):
        differences = rng.normal(0.4, 1, size)
        if kind != "distinct":
            differences = np.round(differences * 2) + (0.5 if kind == "ties" else 0)
        if differences.any():
            theirs = scipy.stats.wilcoxon(differences, alternative="greater")
            ours = sch.wilcoxon_signed_rank(differences)
            assert (ours.w_plus, ours.p_value) == pytest.approx(tuple(theirs), rel=1e-9)
    assert sch.wilcoxon_signed_rank([0.0] * size).p_value == 1

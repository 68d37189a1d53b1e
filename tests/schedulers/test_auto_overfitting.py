"""`Auto` on curves that turn for the worse before the horizon: the faster, the sooner."""

import math
from statistics import fmean

import pytest

import forktune as ft

HORIZON = 32
# By how much of its learning a model has done, and its regularisation.
SHAPES = {
    "early": lambda done, _: math.exp(-9 * done) + 0.8 * max(done - 0.3, 0),
    "only in the last half": lambda done, _: math.exp(-done) + 2 * max(done - 2.5, 0),
    "unless regularised": lambda done, r: math.exp(-9 * done) + r / 3 + (1 - r) * math.log1p(done),
}
RATES = {
    "early": (0.03, 0.5),
    "only in the last half": (0.03, 0.15),
    "unless regularised": (0.1, 1),
}


def searched(shape, scheduler, seed=0, *, saves=True, limits=None, **settings):
    study = ft.Study(
        "s",
        storage=":memory:",
        direction="minimize",
        horizon=HORIZON,
        scheduler=scheduler,
        seed=seed,
        **settings,
    )
    while trial := study.ask(**limits or {"budget": 8 * HORIZON}):
        rate = trial.suggest_float("rate", *RATES[shape], log=True)
        regularisation = trial.suggest_float("regularisation", 0, 1)
        for step in trial.steps():
            if saves:
                trial.record_checkpoint(f"{trial.number}@{step}")
            if trial.report(SHAPES[shape](rate * step, regularisation), step).stops:
                break
        else:
            study.tell(trial)
    return study


@pytest.mark.parametrize(
    ("shape", "saves"),
    [("early", True), ("only in the last half", False), ("unless regularised", True)],
)
@pytest.mark.slow
def test_scored_by_the_last_step_it_is_no_worse_than_no_scheduler(shape, saves):
    ours = [searched(shape, ft.Auto(), seed, saves=saves, score="last") for seed in range(4)]
    plain = [searched(shape, ft.NopScheduler(), seed, saves=False) for seed in range(4)]
    assert {study.best.step for study in ours} == {HORIZON}
    assert fmean(s.best.value for s in ours) <= fmean(s.best.value for s in plain)
    assert ours[0].verify() > 0


def test_with_a_limit_on_trials_a_turned_curve_still_finishes():
    study = searched("early", ft.Auto(), limits={"trials": 12}, score="last")
    assert study.best.step == HORIZON
    assert study.best.params["rate"] < 0.08


def test_by_default_the_best_report_wins_and_turned_curves_stop():
    study = searched("early", ft.Auto())
    assert study.best.value == min(min(trial.reports.values()) for trial in study.trials)
    assert study.best.step < HORIZON
    assert sum(trial.state == "complete" for trial in study.trials) <= 2

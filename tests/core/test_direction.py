"""A study that minimizes by default notices curves that should be maximized."""

import random

import pytest

import forktune as ft

from support import run


def accuracy(trial):
    lr = trial.suggest_float("lr", 0.05, 0.5, log=True)
    score = trial.load_state(init=lambda: 0.1)
    for epoch in trial.steps():
        score += lr * (0.95 - score)
        trial.report(score, epoch, state=score)


@pytest.mark.parametrize("scheduler", [ft.NopScheduler(), ft.Auto()])
def test_rising_curves_stop_the_run_until_a_direction_is_given(scheduler):
    study = ft.Study("s", horizon=9, scheduler=scheduler)
    with pytest.warns(ft.ForktuneWarning, match='direction="maximize"'):
        summary = run(study, accuracy, trials=40)
    assert summary.stopped_by == "direction"
    assert len(study.trials) < 40
    assert [finding.kind for finding in study.advise()] == ["direction"]

    study = ft.Study("s", direction="maximize")
    highest = max(value for trial in study.trials for value in trial.reports.values())
    assert study.best.value == study.load_state() == highest
    assert run(study, accuracy, trials=40).stopped_by == "trials"
    assert study.load_state() == study.best.value
    study.verify()
    with pytest.raises(ft.InvalidArgumentError, match="is stored with direction='maximize'"):
        ft.Study("s", direction="minimize")


def test_the_user_may_confirm_the_default():
    with pytest.warns(ft.ForktuneWarning, match="direction-unclear"):
        run(ft.Study("s", horizon=9), accuracy, trials=12)
    assert run(ft.Study("s", direction="minimize"), accuracy, trials=12).stopped_by == "trials"


@pytest.mark.parametrize(
    "loss",
    [
        lambda epoch, rng: rng.random(),
        lambda epoch, rng: (epoch - 3) ** 2,  # It overfits, and ends far above its start.
        lambda epoch, rng: 1.0,
    ],
)
def test_a_loss_that_does_not_clearly_rise_is_left_alone(loss):
    def objective(trial):
        rng = random.Random(trial.number)
        for epoch in trial.steps():
            trial.report(loss(epoch, rng), epoch)

    study = ft.Study("s", horizon=12)
    assert run(study, objective, trials=20).stopped_by == "trials"
    with pytest.raises(ft.InvalidArgumentError, match="is stored with direction='minimize'"):
        ft.Study("s", direction="maximize")

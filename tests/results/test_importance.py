import math
import random

import pytest

import forktune as ft

from support import memory_study, run


def searched(objective, trials, **settings):
    study = memory_study(sampler=ft.RandomSampler(), **settings)
    run(study, objective, trials=trials)
    return study


def accumulate(trial):
    """Each step adds 5a + 2b, so a explains 25/29 of the variance, b 4/29, and the rest none."""
    a, b, _ = (trial.suggest_float(name, 0.05, 1) for name in ("a", "b", "idle"))
    trial.suggest_categorical("colour", ["red", "green", "blue"])
    total = float(trial.checkpoint.split()[0]) if trial.checkpoint else 0.0
    noise = random.Random(trial.number)
    for step in trial.steps():
        total += 5 * a + 2 * b + noise.gauss(0, 0.3)
        trial.record_checkpoint(f"{total} {trial.number} {step}")
        trial.report(total, step)


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
@pytest.mark.parametrize(
    "scheduler",
    [ft.NopScheduler(), ft.AshaPruner(), ft.PromotionAsha(), ft.Pbt(3), ft.Pbt(3, sync=True)],
    ids=repr,
)
def test_a_known_function_is_ranked_however_its_trials_were_cut_short(scheduler, direction):
    study = searched(accumulate, 50, horizon=18, scheduler=scheduler, direction=direction)
    shares = study.importance()
    assert list(shares)[:2] == ["a", "b"]
    assert shares["a"] == pytest.approx(25 / 29, abs=0.12)
    assert shares["idle"] + shares["colour"] < 0.05
    assert sum(shares.values()) == pytest.approx(1)


def test_the_ishigami_function_is_ranked_by_total_effect():
    def ishigami(trial):
        x1, x2, x3, _ = (trial.suggest_float(f"x{n}", -math.pi, math.pi) for n in range(1, 5))
        return math.sin(x1) + 7 * math.sin(x2) ** 2 + 0.1 * x3**4 * math.sin(x1)

    # Its total effects are 0.56, 0.44 and 0.24, and x3 acts only together with x1.
    shares = searched(ishigami, 400).importance()
    assert list(shares)[2:] == ["x3", "x4"]
    assert shares["x3"] > 0.1 > 0.02 > shares["x4"]


def test_choices_logs_conditions_and_infinities_count():
    def objective(trial):
        trial.suggest_int("idle", 0, 100)
        loss = abs(math.log10(trial.suggest_float("lr", 1e-8, 1, log=True)) + 5) / 4
        if trial.suggest_categorical("model", ["tree", None, "net"]) == "net":
            loss += 3 + trial.suggest_float("unused", 0, 1) * 0
        return math.inf if trial.number == 7 else loss

    shares = searched(objective, 80).importance()
    assert set(list(shares)[:2]) == {"model", "lr"}
    assert shares["idle"] + shares["unused"] < 0.05


def test_each_objective_has_its_own_importances():
    def objective(trial):
        return trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)

    study = searched(objective, 20, direction=["minimize", "maximize"])
    assert [next(iter(study.importance(index))) for index in (0, 1)] == ["x", "y"]
    with pytest.raises(ft.InvalidArgumentError, match="below 2"):
        study.importance(2)


def test_too_few_trials_are_refused_with_the_number_needed():
    with pytest.raises(ft.NoResultError, match=r"Too few .* 11 trials .* takes 12"):
        searched(accumulate, 11, horizon=2).importance()


def test_a_study_with_nothing_to_explain_is_refused():
    with pytest.raises(ft.NoResultError, match="No parameter differs"):
        searched(lambda trial: trial.number, 12).importance()
    with pytest.raises(ft.NoResultError, match="scored the same"):
        searched(lambda trial: trial.suggest_float("x", 0, 1) * 0, 12).importance()


def test_results_that_are_noise_bring_a_warning():
    def objective(trial):
        for name in "xyz":
            trial.suggest_float(name, 0, 1)
        return random.Random(trial.number).random()

    with pytest.warns(ft.ForktuneWarning, match="may be noise"):
        searched(objective, 40).importance()

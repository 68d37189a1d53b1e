"""`Study.extrapolate`, on losses whose best values are known at every size."""

import itertools
import math
import random
from pathlib import Path

import pytest

import forktune as ft

from support import command, run

WIDTHS = [{"width": width} for width in (32, 64, 128, 256)]
TARGET = {"width": 2048}


def loss(width, lr, power=-0.7):
    return 2 + 3 * width**-0.3 + 0.05 * math.log(lr / (0.02 * (width / 32) ** power)) ** 2


def searched(objective, trials=30, **settings):
    study = ft.Study("s", storage=":memory:", **{"sizes": WIDTHS, "target": TARGET} | settings)
    run(study, objective, trials=trials)
    return study


def swept(score, rates=(0.001, 0.003, 0.01, 0.03, 0.1), **settings):
    study = ft.Study("s", storage=":memory:", target=TARGET, **settings)
    noise = random.Random(0)
    for size, lr in itertools.product(WIDTHS, rates):
        study.add_trial({"lr": lr}, score(size["width"], lr) + noise.gauss(0, 0.002), size=size)
    return study


def test_a_finished_sweep_gives_the_law_even_beyond_the_values_that_it_tried():
    study = swept(loss, rates=(0.003, 0.006, 0.012, 0.025, 0.05))
    forecast, best = study.extrapolate(), 0.02 * 64**-0.7
    assert forecast.exponents["lr"]["width"] == pytest.approx(-0.7, abs=0.12)
    assert best / 1.4 < forecast.params["lr"] < best * 1.4 < 0.003
    assert forecast.intervals["lr"][0] < best < forecast.intervals["lr"][1]
    assert forecast.value_interval[0] < loss(2048, best) < forecast.value_interval[1]
    assert forecast.value == pytest.approx(loss(2048, best), rel=0.05)
    assert "falls with width" in str(forecast)
    assert "would narrow it" in str(forecast)
    assert study.extrapolate() == forecast

    def span(found):
        return found.intervals["lr"][1] / found.intervals["lr"][0]

    assert span(study.extrapolate({"width": 512})) < span(forecast)
    assert span(study.extrapolate(confidence=0.5)) < span(forecast)


def test_where_nothing_moves_it_says_so_and_copies():
    forecast = swept(lambda width, lr: loss(width, lr, power=0)).extrapolate()
    assert forecast.params["lr"] == pytest.approx(0.02, rel=0.12)
    assert "Nothing moves with size" in str(forecast)


def test_a_score_to_maximize_stays_below_one():
    forecast = swept(lambda *given: 1.8 - loss(*given) / 3, direction="maximize").extrapolate()
    assert forecast.exponents["lr"]["width"] == pytest.approx(-0.7, abs=0.12)
    assert 0.94 < forecast.value_interval[0] <= forecast.value <= forecast.value_interval[1] <= 1


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["nan", "error", "huge"])
def test_trials_that_diverge_do_not_mislead_it(ending):
    def diverging(trial):
        width, lr = trial.size["width"], trial.suggest_float("rate", 1e-5, 1, log=True)
        if lr < 4 * 0.02 * (width / 32) ** -0.7:
            return loss(width, lr)
        return 1 / 0 if ending == "error" else {"nan": math.nan, "huge": 1e30}[ending]

    best = 0.02 * 64**-0.7
    assert best / 2 < searched(diverging).extrapolate().params["rate"] < best * 2


@pytest.mark.slow
def test_every_kind_of_parameter_gets_a_value_that_can_be_enqueued():
    def objective(trial):
        width = trial.size["width"]
        total = loss(width, trial.suggest_float("lr", 1e-5, 1, log=True))
        batch = trial.suggest_categorical("batch", [8, 16, 32, 64, 128, 256, 512])
        total += 0.05 * math.log(batch / (16 * (width / 32) ** 0.5)) ** 2
        total += 0.02 * (trial.suggest_int("warmup", 0, 10) - 4) ** 2
        if trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "adam":
            return total + 4 * (trial.suggest_float("beta", 0.5, 1) - 0.8) ** 2
        return total + 0.3 + 0.1 * trial.suggest_bool("nesterov")

    study = searched(objective, trials=60)
    forecast = study.extrapolate()
    params = forecast.params
    assert params.keys() == {"lr", "batch", "warmup", "optimizer", "beta"}
    assert forecast.intervals.keys() == forecast.exponents.keys() == params.keys() - {"optimizer"}
    assert (params["optimizer"], type(params["warmup"])) == ("adam", int)
    assert params["batch"] in (64, 128, 256)
    study.enqueue(params, size=study.target)
    run(study, objective, trials=61)
    assert study.best.size == TARGET
    assert study.best.value < loss(2048, 0.02 * 64**-0.7) + 0.1


def test_choices_alone_can_be_forecast():
    def objective(trial):
        betas = trial.suggest_categorical("betas", [(0.9, 0.999), (0.9, 0.95), (0.5, 0.9)])
        return abs(betas[1] - 0.96) + 9 / trial.size["width"]

    assert searched(objective, trials=14).extrapolate().params == {"betas": (0.9, 0.95)}


def test_a_best_value_beyond_its_range_is_named():
    def objective(trial):
        return loss(trial.size["width"], trial.suggest_float("lr", 0.004, 0.2, log=True))

    forecast = searched(objective, trials=20).extrapolate()
    assert forecast.params["lr"] == pytest.approx(0.004, rel=0.05)
    assert "The best lr may lie below 0.004" in str(forecast)


def test_too_little_evidence_gives_no_forecast():
    study = ft.Study("s", storage=":memory:", target=TARGET)
    for lr in range(1, 9):
        with pytest.raises(ft.NoResultError, match="at each of two sizes"):
            study.extrapolate()
        study.add_trial({"lr": lr / 100}, loss(32, lr / 100), size=WIDTHS[0])
    with pytest.raises(ft.NoResultError, match="has no sizes"):
        ft.Study("plain").extrapolate()


def test_import_reads_the_sizes_and_so_does_it_from_an_export():
    rows = itertools.product((32, 64, 128), (0.001, 0.003, 0.01, 0.03, 0.1))
    lines = [f"{width},{lr},{loss(width, lr)}" for width, lr in rows]
    Path("sweep.csv").write_text("\n".join(["width,lr,value", *lines]))
    for name in ("first", "second"):
        Path(f"{name}.toml").write_text("target = { width = 2048 }")
    assert "Parameters: lr." in command("import", "first.toml", "sweep.csv").stderr
    assert "falls with width" in (said := command("extrapolate", "first.toml").stdout)
    command("export", "first.toml", "again.csv")
    command("import", "second.toml", "again.csv")
    assert command("extrapolate", "second.toml").stdout == said


def test_losses_that_fall_by_factors_are_compared_by_their_ratios():
    study = ft.Study("s", storage=":memory:", target=TARGET)
    for size, lr in itertools.product(WIDTHS, (0.001, 0.003, 0.01, 0.03, 0.1)):
        excess = 5 * (loss(size["width"], lr) - 2 - 3 * size["width"] ** -0.3)
        study.add_trial({"lr": lr}, math.exp(excess) / size["width"] ** 2, size=size)
    forecast = study.extrapolate()
    assert forecast.exponents["lr"]["width"] == pytest.approx(-0.7, abs=0.12)
    assert forecast.value_interval[0] < 2048**-2 < forecast.value_interval[1] < 256**-2

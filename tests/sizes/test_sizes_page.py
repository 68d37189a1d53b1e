"""What the report and the advice say about sizes."""

import math

import pytest

import forktune as ft

RATES = [0.02 * 2**power for power in range(-6, 4)]


def loss(width, lr):
    return 2 + 3 * width**-0.3 + 0.05 * math.log(lr * width / 0.64) ** 2


def test_the_page_draws_the_path_of_the_best_value_and_the_trials_by_size(report_of):
    study = ft.Study("s", target={"width": 1024})
    for width in (32, 64, 128):
        for lr in RATES:
            study.add_trial({"lr": lr}, loss(width, lr), size={"width": width})
    forecast, tab = study.extrapolate(), report_of(study)
    path = tab.traces("forecast")
    assert (path["star-marks"]["x"], path["star-marks"]["y"]) == ([1024], [forecast.params["lr"]])
    assert path["band"]["y"][1:3] == list(forecast.intervals["lr"])
    assert path["circle-marks"]["y"] == pytest.approx([0.02, 0.01, 0.005], rel=0.15)
    assert tab.traces("sizes")["size-1-marks"]["y"] == [loss(64, lr) for lr in RATES]
    assert "falls with width" in tab.texts(".block.forecast")[0]


@pytest.mark.parametrize(("widths", "moves"), [((32, 64, 256), True), ((64, 32, 64), False)])
def test_advice_points_here_if_earlier_studies_disagree_steadily(widths, moves):
    earlier = [ft.Study(f"s{index}", storage=":memory:") for index in range(3)]
    for study, width in zip(earlier, widths, strict=True):
        for lr in RATES:
            study.add_trial({"lr": lr}, loss(width, lr))
    findings = ft.Study("large", learn_from=earlier).advise()
    assert [(each.kind, each.parameter) for each in findings] == [("moving_optimum", "lr")] * moves


def test_a_run_ends_by_pointing_to_the_forecast(capsys):
    study = ft.Study("s", sizes=[{"width": 8}, {"width": 16}], target={"width": 99})
    study.run(lambda trial: trial.suggest_float("x", 0, 1), trials=2)
    assert "study.extrapolate()" in capsys.readouterr().err

"""A choice may be a tuple, list or dict, and comes back as it was written."""

import json
import tomllib
from pathlib import Path

import pytest

import forktune as ft

from support import command, memory_study, run

CHOICES = [(64, 64), [128], {"betas": (0.9, 0.99), "name": "it's"}, "(64, 64)", None]


def objective(trial):
    layers = trial.suggest_categorical("layers", CHOICES, default=[128])
    assert repr(trial.params["layers"]) == repr(layers)
    score = 0 if isinstance(layers, dict) else 1 + trial.suggest_float("x", 0, 1)
    trial.report(score, 1, state=repr(layers))
    if isinstance(layers, list | dict):
        layers.clear()  # Which must not reach the study.


@pytest.mark.parametrize("sampler", [ft.TpeSampler(), ft.GpSampler(), ft.SobolSampler()])
def test_every_choice_keeps_its_type_through_storage(sampler):
    study, heard = ft.Study("s", sampler=sampler), []
    for choice in CHOICES:
        study.enqueue({"layers": choice})
    assert run(study, objective, trials=20, listeners=[heard.append]).states == {"complete": 20}
    study = ft.load("s")
    assert repr([trial.params["layers"] for trial in study.trials[:6]]) == repr([*CHOICES, [128]])
    assert study.schedule() == [(0, {"layers": CHOICES[2]})]
    assert study.load_state() == repr(study.best.params["layers"])
    assert all(event.params.get("layers") in CHOICES for event in heard)


def test_a_grid_of_them_reopens_without_repeats():
    def trains(trial):
        return len(trial.suggest_categorical("layers", [(1, 2), (3,), (4, 5, 6)]))

    run(ft.Study("s", sampler=ft.GridSampler({"layers": [(1, 2), (3,)]})), trains, trials=1)
    run(study := ft.load("s"), trains)
    assert [trial.params["layers"] for trial in study.trials] == [(1, 2), (3,)]


@pytest.mark.slow
def test_every_output_holds_them():
    study = ft.Study("s")
    study.enqueue({"layers": CHOICES[2]})
    run(study, objective, trials=12)
    plain = json.loads(json.dumps({"layers": CHOICES[2]}))
    assert json.loads((study.save("winner") / "params.json").read_text()) == plain
    assert study.replay(objective).value == 0
    assert study.to_dataframe()["params.layers"][0] == CHOICES[2]
    printed = {
        form: command("best", "forktune.db", "--format", form).stdout.strip()
        for form in ("json", "toml", "hydra")
    }
    assert json.loads(printed["json"]) == tomllib.loads(printed["toml"]) == plain
    assert "layers={betas:[0.9,0.99],name:" in printed["hydra"]
    assert "[128]" in command("show", "forktune.db").stdout
    for name in "out.csv", "out.json", "out.html":
        assert command("export", "forktune.db", name).exit_code == 0
    assert json.loads(Path("out.json").read_text())[0]["params"] == plain


@pytest.mark.parametrize("choice", [[float("nan")], {1: 2}, [object()], list(range(5000))])
def test_one_that_cannot_be_stored_is_refused(choice):
    with pytest.raises(ft.InvalidArgumentError, match="Parameter 'x'"):
        memory_study().ask().suggest_categorical("x", [choice])

"""Saving a winner, and deleting and renaming studies."""

import json
import pickle
from pathlib import Path

import pytest

import forktune as ft

from support import climb, random_study, run, snapshot, story


def tuned(name="s", **settings):
    study = random_study(name, horizon=4, direction="maximize", **settings)
    run(study, climb, trials=5)
    return study


def test_save_writes_the_weights_parameters_schedule_and_score():
    study = tuned(scheduler=ft.Pbt(2, sync=True))
    folder, best = study.save("out/winner"), study.best
    params, schedule, score = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("params", "schedule", "score")
    )
    assert params == best.params
    assert [(stage["from_step"], stage["params"]) for stage in schedule] == study.schedule()
    assert (score["study"], score["trial"], score["value"]) == ("s", best.number, best.value)
    assert score["settings"]["horizon"] == 4
    [state] = (folder / "checkpoint").iterdir()
    assert pickle.loads(state.read_bytes()) == best.value


def test_save_overwrites_only_an_earlier_save_of_the_same_study():
    study = tuned()
    study.save("winner")
    study.save("winner")
    before = snapshot("winner")
    with pytest.raises(ft.InvalidArgumentError, match="not from a save of this study"):
        tuned("other").save("winner")
    assert snapshot("winner") == before


def test_save_keeps_a_checkpoint_folder_that_the_user_added_to_an_earlier_save():
    study = tuned()
    study.save("winner", study.add_trial({"x": 0.5}, -99.0))
    Path("winner/checkpoint").mkdir()
    Path("winner/checkpoint/mine.pt").write_text("weights")
    before = snapshot("winner")
    with pytest.raises(ft.InvalidArgumentError, match="checkpoint exists"):
        study.save("winner")
    assert snapshot("winner") == before


def test_delete_takes_one_studys_checkpoints_and_leaves_the_others(database):
    gone, kept = (tuned(name, storage=database, checkpoints="saved") for name in ("gone", "kept"))
    weights = Path(gone.best.checkpoint)
    ft.delete("gone", database)
    assert not weights.exists()
    assert kept.load_state() == kept.best.value
    with pytest.raises(ft.StorageError, match="kept"):
        ft.load("gone", database)
    again = ft.Study("gone", storage=database, checkpoints="saved")
    assert again.trials == []
    with pytest.raises(ft.StorageError):
        gone.enqueue({"lr": 0.5})
    assert again.trials == []


def test_a_renamed_study_keeps_its_weights_verifies_and_runs_on(database):
    study = tuned(storage=database, checkpoints="saved", scheduler=ft.HyperbandPruner(1, 2))
    before, weights = story(study), study.load_state()
    tuned("taken", storage=database, checkpoints="saved")
    with pytest.raises(ft.StorageError, match="already has a study named 'taken'"):
        ft.rename("s", "taken", database)
    ft.rename("s", "new", database)
    renamed = ft.load("new", database)
    assert (renamed.name, story(renamed), renamed.load_state()) == ("new", before, weights)
    run(renamed, climb, trials=9)
    assert renamed.verify() > 0
    tuned("s", storage=database, checkpoints="saved", seed=1)
    assert renamed.load_state() == renamed.best.value

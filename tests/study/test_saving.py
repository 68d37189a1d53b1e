"""A model that was saved is never lost to another save."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import forktune as ft

from support import climb, command, random_study, run, snapshot


def tuned(storage="forktune.db", trials=2):
    study = random_study(storage=storage, horizon=2, direction="maximize", keep_best=2)
    run(study, climb, trials=trials)
    return study


def refuses(match, study, *arguments):
    before = snapshot("winner")
    with pytest.raises(ft.ForktuneError, match=match):
        study.save("winner", *arguments)
    assert snapshot("winner") == before


def saved_trial():
    return json.loads(Path("winner/score.json").read_text())["trial"]


@pytest.mark.parametrize("without_uid", [False, True])
def test_a_study_of_the_same_name_and_seed_is_another_study(without_uid):
    cats, dogs = tuned("cats.db"), tuned("dogs.db")
    file = cats.save("winner", 0) / "score.json"
    if without_uid:
        score = json.loads(file.read_text())
        file.write_text(json.dumps({k: v for k, v in score.items() if k not in ("uid", "files")}))
    refuses("not from a save of this study", dogs)
    cats.save("winner", 1)
    assert saved_trial() == 1


def test_a_renamed_study_is_the_same_study():
    tuned().save("winner", 0)
    ft.rename("s", "t")
    ft.load("t").save("winner", 1)
    assert saved_trial() == 1


def test_a_result_with_no_weights_replaces_no_model():
    study = tuned()
    study.save("winner")
    study.add_trial({"lr": 0.5}, 99.0)
    refuses("holds a model", study)


@pytest.mark.filterwarnings("ignore::forktune.ForktuneWarning")
def test_saving_again_after_the_original_was_tidied_away_keeps_the_copy():
    def objective(trial):
        Path("runs").mkdir()
        Path("runs/weights").write_text("weights")
        trial.record_checkpoint("runs")
        trial.report(1, 1)

    study = random_study(horizon=1)
    run(study, objective, trials=1)
    study.save("winner")
    Path("runs/weights").unlink()
    refuses("holds a model", study)
    shutil.rmtree("runs")
    refuses("holds a model", study)


def test_a_file_that_the_user_put_beside_the_weights_is_not_deleted():
    study = tuned()
    study.save("winner", 0)
    Path("winner/checkpoint/model.onnx").write_text("exported")
    before = snapshot("winner")
    study.save("winner", 0)
    assert snapshot("winner") == before
    refuses(r"model\.onnx was added", study, 1)


@pytest.mark.parametrize("moves", [0, 1, 4, 7])
def test_an_interrupted_save_leaves_the_earlier_one_whole(monkeypatch, moves):
    study = tuned(":memory:")
    study.save("winner", 0)
    before, rename, counter = snapshot("winner"), Path.rename, iter(range(99))

    def interrupted(source, target):
        if next(counter) == moves:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        study.save("winner", 1)
    assert snapshot("winner") == before


def test_the_files_that_describe_a_model_hold_no_secret():
    def objective(trial):
        trial.suggest_categorical("data", ["postgresql://me:madeUpPassword@db/rows"])
        trial.set_attr("api_key", "madeUpKey123")
        return trial.suggest_int("max_tokens", 512, 512)

    study = random_study()
    run(study, objective, trials=1)
    assert not any("madeUp" in file.read_text() for file in study.save("winner").iterdir())
    assert json.loads(Path("winner/params.json").read_text())["max_tokens"] == 512


def test_a_child_that_returns_its_donors_score_gives_the_values_that_scored():
    def train(trial):
        lr = trial.suggest_float("lr", 0.1, 1.0)
        best = trial.load_state(init=lambda: None)
        if best is None:
            trial.report(best := lr, 1, state=best)
        return best

    study = random_study(horizon=3)
    study.enqueue({"lr": 0.25})
    run(study, train, trials=1)
    child = study.fork(0, {"lr": 0.5})
    run(study, train, trials=1)
    assert (study.trials[child].value, study.trials[child].params) == (0.25, {"lr": 0.5})
    study.save("winner", child)
    assert json.loads(Path("winner/params.json").read_text()) == {"lr": 0.25}
    printed = command("best", "forktune.db", "--trial", child, "--format", "json").output
    assert json.loads(printed) == {"lr": 0.25}


def test_a_file_that_a_later_model_was_saved_over_is_not_handed_out():
    def train(trial):
        file = Path("model.txt").resolve()
        for step in trial.steps():
            if step < trial.horizon:
                file.write_text(str(step))
                trial.record_checkpoint(str(file))
                trial.report(1 / step, step)
        file.write_text(str(step))
        trial.record_checkpoint(str(file))

    study = random_study(horizon=3)
    run(study, train, trials=1)
    assert study.best.step == 2
    with pytest.raises(ft.NoResultError, match="step 2"):
        study.fetch_checkpoint()
    assert "later model was saved over" in command("explain", "forktune.db", 0).stdout


def test_a_later_model_that_went_missing_is_not_handed_out_when_it_is_back():
    def train(trial):
        for step in trial.steps():
            if step < trial.horizon:
                trial.report(1 / step, step)
        if trial.replicate:
            raise KeyboardInterrupt
        with trial.checkpoint_dir() as folder:
            (folder / "model.txt").write_text(str(step))
        return 1 / step

    study = random_study(horizon=3, replicates=2)
    with suppress(KeyboardInterrupt):
        run(study, train, trials=1)
    assert study.trials[0].step == 2
    (file,) = Path().rglob("model.txt")
    file.parent.rename("away")
    with pytest.warns(ft.ForktuneWarning, match="missing"):
        study.clean()
    Path("away").rename(file.parent)
    with pytest.raises(ft.NoResultError):
        study.fetch_checkpoint(0)

"""Nothing in a checkpoint folder is deleted or used on a guess."""

import shutil
from pathlib import Path

import pytest

import forktune as ft

from support import climb, execute, random_study, run, snapshot, states, story, wait_until


def tuned(**settings):
    with random_study(horizon=4, direction="maximize", **settings) as study:
        study.enqueue({"lr": 0.2})
        run(study, climb, trials=1)
    return study


@pytest.mark.parametrize("act", ["run", "clean", "delete"])
def test_a_copy_of_the_database_leaves_the_originals_checkpoints_alone(act):
    original = tuned(checkpoints="saved")
    before = snapshot("saved")
    shutil.copy("forktune.db", "copy.db")
    copy = ft.load("s", "copy.db")
    with pytest.warns(ft.ForktuneWarning, match="of which this database is a copy"):  # noqa: PT031
        if act == "run":
            run(copy, climb, trials=6)
            assert copy.load_state() == copy.best.value > 0.8
        elif act == "clean":
            copy.discard(0)
            copy.clean()
        else:
            ft.delete("s", "copy.db")
    assert before.items() <= snapshot("saved").items()
    assert original.load_state() == pytest.approx(0.8)


def test_a_backup_that_is_put_back_deletes_nothing_of_the_later_work():
    study = tuned()
    shutil.copy("forktune.db", "backup.db")
    with study:
        run(study, climb, trials=6)
        weights = Path(study.best.checkpoint)
    shutil.copy("backup.db", "forktune.db")
    with pytest.warns(ft.ForktuneWarning) as told:
        run(ft.load("s"), climb, trials=6)
    assert "later version of this database" in str(told[0].message)
    assert weights.exists()


def test_a_folder_that_is_moved_whole_runs_on_in_silence():
    Path("a").mkdir()
    tuned(storage="a/s.db")
    Path("a").rename("b")
    study = ft.Study("s", storage="b/s.db", horizon=6)
    run(study, climb, trials=1)
    assert study.load_state() == pytest.approx(1.2)


def test_checkpoints_that_were_missing_are_used_when_they_are_back():
    study = tuned()
    Path("forktune.db.checkpoints").rename("elsewhere")
    with pytest.warns(ft.ForktuneWarning, match=r"missing .* those of trial 0"):
        run(ft.load("s"), climb, trials=1)
    shutil.copytree("elsewhere", "forktune.db.checkpoints", dirs_exist_ok=True)
    run(ft.load("s"), climb, trials=1)
    assert study.load_state() == pytest.approx(0.8)


DAMAGE = {"cut": lambda data: data[:-3], "flipped": lambda data: data[:-4] + b"\1" + data[-3:]}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_trial_whose_checkpoint_is_damaged_trains_again(damage, executor):
    study = random_study(horizon=6)
    run(study, climb, budget=3)
    [file] = Path(study.trials[0].checkpoint).iterdir()
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    with pytest.warns(ft.ForktuneWarning, match="kept but not used"):
        run(study, climb, trials=1, executor=executor)
    assert states(study) == ["complete"]
    assert study.best.value == pytest.approx(6 * study.best.params["lr"])
    assert file.exists()


def test_a_database_moved_without_its_latest_commits_is_refused_until_they_follow(launch):
    process = launch("""
        import time, pathlib
        import forktune as ft

        def objective(trial):
            if trial.number == 11:
                pathlib.Path("done").touch()
                time.sleep(900)
            return 1.0

        ft.Study("s").run(objective, trials=12, progress=False)
    """)
    wait_until(Path("done").exists)
    process.kill()
    process.wait()
    Path("forktune.db").rename("moved.db")
    with pytest.raises(ft.StorageError, match=r"Move .*forktune.db-wal to .*moved.db-wal"):
        ft.load("s", "moved.db")
    Path("forktune.db-wal").rename("moved.db-wal")
    assert len(ft.load("s", "moved.db").trials) == 12


@pytest.mark.parametrize("fault", [Path.unlink, lambda path: path.rename("moved.db")])
def test_a_run_notices_that_its_database_has_gone(fault):
    def objective(trial):
        if trial.number == 2:
            fault(Path("forktune.db"))
        return 1.0

    with pytest.raises(ft.StorageError, match=r"forktune\.db"):
        run(random_study(), objective, trials=10**6)


WRITES = [
    lambda study: study.enqueue({"lr": 0.5}),
    lambda study: study.discard(0),
    lambda study: study.ask(),
    lambda study: study.clean(),
    lambda study: ft.Study("other"),
    lambda study: ft.rename("s", "t"),
]


@pytest.mark.parametrize("write", WRITES)
def test_no_way_of_writing_gets_past_a_driver_on_another_host(write):
    study = tuned(keep_best=2)
    before = story(study)
    lease = "INSERT INTO forktune_leases VALUES (1, 'owner', 60, 9e9, 'far', 1, 1, 1)"
    execute("forktune.db", lease)
    with pytest.raises(ft.StorageError, match="host 'far'"):
        write(study)
    execute("forktune.db", "DELETE FROM forktune_leases")
    assert story(study) == before

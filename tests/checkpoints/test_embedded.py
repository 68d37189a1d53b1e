"""Small states that are stored in the database until they need a folder."""

import pickle
import signal
from pathlib import Path

import pytest

import forktune as ft

from support import checkpoint_folders, cli, execute, random_study, run


def rows(database="forktune.db"):
    return execute(database, "SELECT count(*) FROM forktune_states")[0][0]


def peak_at_five(trial, last=8, padding=0):
    """Its weights are one list, which it changes in place."""
    trial.suggest_float("lr", 0, 1)
    weights = [0, bytes(padding)]
    for step in range(1, last + 1):
        weights[0] = step
        trial.report(abs(step - 5), step, state=weights)


@pytest.fixture
def study():
    """Its trial is still running, so its best state has no folder."""
    study = random_study(horizon=20, score="best")
    peak_at_five(study.ask())
    assert rows() == 5
    assert not checkpoint_folders()
    return study


@pytest.mark.parametrize("padding", [0, 300_000])
def test_a_run_leaves_the_best_state_in_a_folder_and_none_in_the_database(executor, padding):
    study = random_study(horizon=8, score="best", keep_best=1)
    run(study, lambda trial: peak_at_five(trial, padding=padding), trials=2, executor=executor)
    (folder,) = checkpoint_folders()
    assert pickle.loads((folder / "state.pkl").read_bytes())[0] == study.load_state()[0] == 5
    assert rows() == 0


def test_another_process_reads_it_and_the_path_that_it_is_given_exists(study):
    reader = ft.load("s")
    assert reader.load_state()[0] == 5
    assert pickle.loads(Path(reader.best.checkpoint, "state.pkl").read_bytes())[0] == 5


def test_a_worker_forks_from_it(study):
    study.fork(0, {"lr": 0.5}, step=5)
    run(study, lambda trial: trial.load_state()[0], trials=2, executor="process")
    assert study.trials[1].value == 5


def test_it_is_copied_and_deleted_with_its_study(study):
    cli("copy", "forktune.db", "copy.db")
    ft.delete("s")
    assert rows() == 0
    assert ft.load("s", "copy.db").load_state()[0] == 5


def test_a_folder_made_after_the_last_report_keeps_that_reports_state(executor):
    def objective(trial):
        peak_at_five(trial, last=5)
        with trial.checkpoint_dir() as folder:
            Path(folder, "notes").write_text("more")

    study = random_study(horizon=8)
    run(study, objective, trials=1, executor=executor)
    assert study.load_state()[0] == 5
    assert Path(study.best.checkpoint, "notes").exists()


def test_damage_to_it_is_noticed(study):
    execute("forktune.db", "UPDATE forktune_states SET data = 'other'")
    with pytest.raises(ft.ForktuneError, match="damaged"):
        study.load_state()


def test_states_that_were_replaced_do_not_pile_up():
    trial, most = random_study(horizon=1000, score="best").ask(), 0
    for step in range(1, 200):
        trial.report(-step, step, state=step)
        most = max(most, rows())
    assert most < 70


def test_a_kill_loses_no_acknowledged_state(launch):
    process = launch("""
        import os, signal
        import forktune as ft

        def objective(trial):
            for step in range(1, 6):
                trial.report(-step, step, state=step)
            os.kill(os.getpid(), signal.SIGKILL)

        ft.Study("s", horizon=9, score="best").run(objective, trials=1, executor="inline")
    """)
    assert process.wait() == -signal.SIGKILL
    assert ft.load("s").load_state() == 5
    trial = ft.Study("s").ask(trials=1)
    assert (trial.start_step, trial.load_state()) == (5, 5)

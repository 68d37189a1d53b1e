"""Saving and loading state and files in a trial."""

import threading
from pathlib import Path

import pytest

import forktune as ft

from support import checkpoint_folders, climb, memory_study, random_study, run


def saved_steps(study, **limits):
    """The steps at which `state=` was serialised."""
    steps = []

    class State:
        def __reduce__(self):
            steps.append(self.step)
            return int, (self.step,)

    def objective(trial):
        state = State()
        for state.step in trial.steps(10):
            trial.report(0, state.step, state=state)

    run(study, objective, **{"trials": 1} | limits)
    return steps


def test_state_is_serialised_only_when_it_may_be_needed():
    def beaten(**settings):
        study = memory_study(keep_best=1, **settings)
        (trial := study.ask()).report(-1, study.horizon or 1)
        study.tell(trial)
        return study

    first = memory_study(horizon=10)
    assert saved_steps(first) == [*range(1, 11)]  # Any may be the winner's last.
    assert first.load_state() == 10
    assert saved_steps(beaten(horizon=10), trials=2) == [1, 10]
    assert saved_steps(beaten(), trials=2) == [1]
    assert saved_steps(beaten(horizon=10), trials=2, budget=17) == [1, 7]
    assert saved_steps(beaten(horizon=10, scheduler=ft.Pbt(4)), trials=2) == [1, 4, 8, 10]


def test_state_is_saved_once_a_minute(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    study = memory_study(keep_best=1)
    (winner := study.ask()).report(-1, 1)
    study.tell(winner)
    trial, saved = study.ask(), []
    for step in range(1, 9):
        now[0] += 25
        trial.report(0, step, state=step)
        saved += [step] * bool(study.trials[1].checkpoint)
    assert saved == [1, 4, 7]


def test_state_that_cannot_be_pickled_fails_at_the_first_report():
    study = ft.Study("s", horizon=100)
    with pytest.raises(ft.RunFailedError, match=r"state= cannot be saved.*checkpoint_dir"):
        run(study, lambda trial: trial.report(0, 1, state=threading.Lock()), trials=1)
    assert (study.trials[0].reports, checkpoint_folders()) == ({}, [])


@pytest.mark.parametrize("state", [0, "", False, []])
def test_a_state_that_is_falsy_is_still_a_state(state):
    study = memory_study()
    study.ask(budget=1).report(0, 1, state=state)
    assert study.ask().load_state(init=lambda: "new") == state


def test_a_checkpoint_shows_only_with_its_report():
    study = memory_study()
    trial = study.ask()
    trial.record_checkpoint(Path("runs/a"))
    assert study.trials[0].checkpoint is None
    trial.report(0, 1)
    assert study.trials[0].checkpoint == "runs/a"
    with pytest.raises(ft.NoResultError, match="not saved with state="):
        study.load_state()
    trial.record_checkpoint("runs/b")
    with pytest.raises(ValueError, match="one checkpoint"):
        trial.report(0, 2, state=1)


def test_a_checkpoint_folder_reaches_the_child(executor):
    def objective(trial):
        lr = trial.suggest_float("lr", 0.1, 1.0)
        w = float(Path(trial.checkpoint, "w.txt").read_text()) if trial.checkpoint else 0.0
        for step in trial.steps():
            w += lr
            with trial.checkpoint_dir() as folder:
                (folder / "w.txt").write_text(repr(w))
            trial.report(w, step)

    study = random_study(direction="minimize", horizon=6, scheduler=ft.Pbt(2))
    run(study, objective, trials=10, executor=executor)
    same = memory_study(horizon=6, scheduler=ft.Pbt(2))
    assert run(same, climb, trials=10).forks > 0
    assert [t.reports for t in study.trials] == [t.reports for t in same.trials]
    assert float(Path(study.best.checkpoint, "w.txt").read_text()) == study.best.value


def test_a_block_that_raises_leaves_no_checkpoint():
    study = ft.Study("s")
    trial = study.ask()
    with pytest.raises(ZeroDivisionError), trial.checkpoint_dir() as folder:
        (folder / "half").write_text(str(1 / 0))
    trial.report(0, 1)
    assert (study.trials[0].checkpoint, checkpoint_folders()) == (None, [])


def test_only_the_last_folder_before_a_report_is_kept():
    trial = ft.Study("s").ask()
    for _ in range(3):
        with trial.checkpoint_dir() as folder:
            pass
    assert [path.resolve() for path in checkpoint_folders()] == [folder]


def test_files_and_state_share_one_checkpoint():
    study = memory_study()
    trial = study.ask()
    with trial.checkpoint_dir() as folder:
        (folder / "weights").touch()
    with pytest.raises(ValueError, match="forktune manages"):
        trial.record_checkpoint(folder / "weights")
    trial.report(0, 1, state="extra")
    assert study.load_state() == "extra"
    assert Path(study.best.checkpoint, "weights").exists()


def test_a_users_own_files_are_never_touched():
    def objective(trial):
        for step in trial.steps():
            Path(f"{trial.number}-{step}.pt").touch()
            trial.record_checkpoint(f"{trial.number}-{step}.pt")
            trial.report(trial.number, step)

    study = ft.Study("s", horizon=3, scheduler=ft.Pbt(1))
    steps = run(study, objective, trials=6).steps
    study.clean()
    assert len(list(Path().glob("*.pt"))) == steps


def test_one_reference_at_two_steps_fails_only_under_a_scheduler_that_forks():
    def objective(trial):
        for step in trial.steps():
            trial.record_checkpoint("model.pt")
            trial.report(0, step)

    assert run(memory_study(horizon=3), objective, trials=1).states == {"complete": 1}
    with pytest.raises(ft.RunFailedError, match=r"'model\.pt'.*step 1.*step 2.*overwritten"):
        run(memory_study(horizon=3, scheduler=ft.Pbt(1)), objective, trials=1)

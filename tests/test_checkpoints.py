import gc
import shutil
import threading
from pathlib import Path

import pytest

import forktune as ft

from support import checkpoint_folders, children, climb, memory_study, random_study, run, states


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

    run(study, objective, trials=1, **limits)
    assert study.load_state() == steps[-1]
    return steps


def test_state_is_serialised_only_when_it_may_be_needed():
    assert saved_steps(memory_study(horizon=10)) == [1, 10]
    assert saved_steps(memory_study()) == [1, 10]
    assert saved_steps(memory_study(horizon=10), budget=7) == [1, 7]
    assert saved_steps(memory_study(horizon=10, scheduler=ft.Pbt(4))) == [1, 4, 8, 10]


def test_state_is_saved_once_a_minute(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    study = memory_study()
    trial = study.ask()
    held = []
    for step in range(1, 9):
        now[0] += 25
        trial.report(0, step, state=step)
        held.append(study.load_state())
    assert held == [1, 1, 1, 4, 4, 4, 7, 7]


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

    study = random_study(horizon=6, scheduler=ft.Pbt(2))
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


def test_without_forks_only_the_best_result_is_kept():
    study = ft.Study("s", horizon=5)
    run(study, climb, trials=8)
    assert [folder.resolve() for folder in checkpoint_folders()] == [Path(study.best.checkpoint)]
    with pytest.raises(ft.NoResultError, match="deleted"):
        study.load_state((study.best.number + 1) % 8)


def test_donors_are_kept_for_the_planned_population_until_clean():
    study = random_study(horizon=6, direction="maximize", scheduler=ft.Pbt(2))
    run(study, climb, trials=20, budget=4 * 6)
    assert len(checkpoint_folders()) == 2 * 4 + 1  # All four may be in the best four of 20.
    run(study, climb, trials=20)
    assert len(checkpoint_folders()) == 2 * 4 + 1
    assert study.clean() == 8
    assert study.load_state() == study.best.value
    assert len(checkpoint_folders()) == 1


def five_at_step_ten(**options):
    study = ft.Study("s", horizon=20, scheduler=ft.Pbt(10, **options))
    members = [study.ask(trials=5) for _ in range(5)]
    for member in members[:4]:
        member.report(member.number, 10, state=member.number)
    return study, members


@pytest.mark.parametrize("seed", range(3))
def test_a_donor_whose_checkpoint_is_gone_is_skipped(seed):
    study = ft.Study("s", horizon=20, seed=seed, scheduler=ft.Pbt(10, top_fraction=0.4))
    members = [study.ask(trials=5) for _ in range(5)]
    for member in members[:4]:
        member.report(member.number, 10, state=member.number)
    study.tell(members[0], 9.0)
    study.tell(members[2], 1.0)
    study.clean()
    assert members[4].report(4, 10, state=4).parent == 1


def test_a_donor_deleted_by_hand_is_skipped_with_a_warning():
    study, members = five_at_step_ten()
    shutil.rmtree(study.trials[0].checkpoint)
    with pytest.warns(ft.ForktuneWarning, match="missing"):
        assert members[4].report(4, 10, state=4) == ft.Continue()
    assert children(study) == []


def test_a_child_whose_pinned_checkpoint_was_deleted_by_hand_starts_over():
    study, members = five_at_step_ten()
    members[4].report(4, 10, state=4)
    shutil.rmtree(study.trials[0].checkpoint)
    with pytest.warns(ft.ForktuneWarning, match="missing"):
        child = study.ask(trials=5)
    assert (child.number, child.start_step, child.checkpoint) == (5, 0, None)
    assert study.trials[5].start_step == 0


def test_the_next_in_rank_is_kept_while_the_leader_may_still_fail():
    study, members = five_at_step_ten()
    members[1].report(1, 20, state="later")
    study.tell(members[1])
    study.tell(members[0], error="diverged")
    last, _ = study.ask(trials=6), members[4].report(4, 10, state=4)
    assert last.report(5, 10, state=5).parent == 1
    assert study.ask(trials=6).load_state() == 1


def test_a_child_that_never_loads_is_warned_about():
    study, members = five_at_step_ten()
    members[4].report(4, 10, state=4)
    with pytest.warns(ft.ForktuneWarning, match="never loaded its checkpoint"):
        study.ask(trials=5).report(0, 11)


@pytest.mark.parametrize("checkpoints", [None, "old/saved"])
def test_the_database_and_its_checkpoints_move_together(checkpoints):
    Path("old").mkdir()
    with ft.Study("s", storage="old/s.db", horizon=10, checkpoints=checkpoints) as study:
        run(study, climb, budget=4)
    Path("old").rename("new")
    moved = ft.Study("s", storage="new/s.db")
    assert run(moved, climb, trials=1).steps == 10
    assert moved.load_state() == pytest.approx(10 * moved.best.params["lr"])


def test_studies_that_share_a_name_and_a_folder_keep_their_own_checkpoints():
    studies = [
        ft.Study("s", storage=f"{n}.db", horizon=2, checkpoints="all", seed=n) for n in (0, 1)
    ]
    for study in studies:
        run(study, climb, trials=2)
        study.clean()
    assert [study.load_state() for study in studies] == [study.best.value for study in studies]


def test_a_memory_study_leaves_nothing_behind():
    study = memory_study(horizon=2)
    run(study, climb, trials=1)
    folder = Path(study.best.checkpoint).parent
    assert folder.exists()
    del study
    gc.collect()
    assert not folder.exists()


def test_a_checkpoint_folder_that_cannot_be_written_stops_the_run_and_fails_no_trial(executor):
    study = ft.Study("s", horizon=2)
    Path("forktune.db.checkpoints").write_text("in the way")
    with pytest.raises(ft.StorageError, match="Cannot write a checkpoint"):
        run(study, climb, trials=1, executor=executor)
    assert states(study) == ["waiting"]
    Path("forktune.db.checkpoints").unlink()
    assert run(study, climb, trials=1).states == {"complete": 1}

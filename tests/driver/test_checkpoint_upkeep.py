"""Which checkpoints are kept, and what happens when one is gone."""

import gc
import shutil
from pathlib import Path

import pytest

import forktune as ft

from support import checkpoint_folders, children, climb, memory_study, random_study, run, states


def test_without_forks_only_the_best_three_results_are_kept():
    study = ft.Study("s", horizon=5, direction="minimize")
    run(study, climb, trials=8)
    assert {each.resolve() for each in checkpoint_folders()} == {
        Path(t.checkpoint) for t in study.top(3)
    }
    with pytest.raises(ft.NoResultError, match=r"was not kept.*keep_best=3"):
        study.load_state(study.top(4)[3].number)


def test_donors_are_kept_for_the_planned_population_until_clean():
    settings = {"direction": "maximize", "keep_best": 1, "rehearse": False}
    study = random_study(horizon=6, scheduler=ft.Pbt(2), **settings)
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
    study = ft.Study(
        "s", horizon=20, seed=seed, scheduler=ft.Pbt(10, top_fraction=0.4), keep_best=1
    )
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

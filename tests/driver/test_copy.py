from pathlib import Path

import pytest

import forktune as ft

from support import climb, command, execute, memory_study, random_study, run, snapshot, story

PBT = {"horizon": 8, "scheduler": ft.Pbt(2, sync=True)}


def half_done():
    with random_study(**PBT) as study:
        run(study, climb, trials=5, budget=23)
        return story(study)


def test_a_study_goes_to_a_cluster_and_back_and_runs_on_in_each_place(postgres, bucket):
    whole = memory_study(**PBT)
    steps = run(whole, climb, trials=5).steps
    half, before = half_done(), snapshot()

    there = command("copy", "forktune.db", postgres, "--checkpoints", bucket)
    assert "Copied 7 trials and" in there.stderr
    assert (story(ft.load("s", postgres)), snapshot()) == (half, before)
    run(ft.load("s", postgres), climb, trials=5, budget=31)

    assert command("copy", postgres, "back.db", "--checkpoints", "back", "--as", "b").exit_code == 0
    for study in (ft.load("b", "back.db"), ft.load("s", postgres), ft.load("s")):
        assert run(study, climb, trials=5).steps == steps
        assert (story(study), study.load_state()) == (story(whole), whole.load_state())
        assert study.verify() == whole.verify()
        study.clean()


def test_a_copy_in_the_same_file_shares_no_checkpoints_and_keeps_the_times():
    half_done()
    assert command("copy", "forktune.db", "forktune.db", "--as", "twin").exit_code == 0
    times = "SELECT stored_at FROM forktune_events WHERE study = {} ORDER BY position"
    assert execute("forktune.db", times.format(1)) == execute("forktune.db", times.format(2))
    assert len({run(ft.load(name), climb, trials=5).steps for name in ("twin", "s")}) == 1


def test_what_cannot_be_copied_is_refused_and_leaves_nothing(postgres):
    half_done()
    before = snapshot()
    for arguments, cause in [
        (["forktune.db"], "already has a study named 's'"),
        ([postgres], "Pass --checkpoints"),
        ([":memory:"], "Name a file"),
        (["no/folder.db"], "does not exist"),
    ]:
        result = command("copy", "forktune.db", *arguments)
        assert (result.exit_code, cause in result.stderr) == (1, True)
    assert snapshot() == before


def test_an_edit_behind_a_snapshot_is_not_copied_under_a_new_checksum(monkeypatch, postgres):
    monkeypatch.setattr("forktune.driver.cached_view.FEWEST_EVENTS_BETWEEN_SNAPSHOTS", 5)
    half_done()
    execute("forktune.db", "UPDATE forktune_events SET body = body || ' ' WHERE position = 1")
    assert "altered" in command("copy", "forktune.db", postgres, "--checkpoints", "new").stderr
    assert list(Path("new").iterdir()) == []
    with pytest.raises(ft.StorageError, match="holds no study"):
        ft.load("s", postgres)

"""Snapshots. core/test_engine_properties.py checks that a snapshot holds all of a view."""

import pytest

import forktune as ft
from forktune.core import codec

from support import execute, memory_study, random_study, run, story

SETTINGS = {"horizon": 9, "scheduler": ft.AshaPruner()}


def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in trial.steps():
        trial.report(x + 1 / step, step, metrics={"x": x})


@pytest.fixture(autouse=True)
def _often(monkeypatch):
    monkeypatch.setattr("forktune.driver.cached_view.FEWEST_EVENTS_BETWEEN_SNAPSHOTS", 20)


@pytest.fixture
def opening(database, monkeypatch):
    """The study as a new process finds it, and the share of its events that had to be folded."""

    def open_it():
        decoded, decode = [], codec.decode
        with monkeypatch.context() as patch:
            patch.setattr(codec, "decode", lambda body: decoded.append(body) or decode(body))
            found = story(ft.load("s", database))
        return found, len(decoded) / execute(database, "SELECT length FROM forktune_studies")[0][0]

    return open_it


def test_a_study_opens_from_its_snapshot_and_runs_on_as_if_it_had_not(database, opening):
    whole = memory_study(**SETTINGS)
    run(whole, objective, trials=60)
    for trials in (20, 40, 60):
        run(random_study(storage=database, **SETTINGS), objective, trials=trials)
    found, folded = opening()
    assert (found, folded < 0.4) == (story(whole), True)
    assert ft.load("s", database).trials == whole.trials
    assert ft.load("s", database).explain(3) == whole.explain(3)


def test_a_run_leaves_few_events_after_its_snapshot(database, opening):
    run(study := random_study(storage=database, **SETTINGS), objective, trials=90)
    for trials in range(100, 140, 10):
        run(study, objective, trials=trials)
        assert opening()[1] == 0


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM forktune_snapshots",
        "UPDATE forktune_snapshots SET data = ''",
        "UPDATE forktune_snapshots SET data = substr(data, 1, 500)",
        "UPDATE forktune_snapshots SET data = substr(data, 2), position = 99999",
        "UPDATE forktune_snapshots SET data = (SELECT data FROM forktune_snapshots WHERE study=2)",
    ],
)
def test_a_damaged_snapshot_is_ignored_and_then_replaced(database, opening, damage):
    study = random_study(storage=database, **SETTINGS)
    run(study, objective, trials=30)
    run(random_study("other", storage=database, seed=1, **SETTINGS), objective, trials=10)
    execute(database, damage)
    found, folded = opening()
    assert (found, folded >= 1) == (story(study), True)
    ft.load("s", database).enqueue({"x": 0.5})
    assert opening() == (story(study), 0)


@pytest.mark.parametrize("trials", range(4, 12))
def test_a_snapshot_of_another_history_is_ignored_wherever_it_ends(trials):
    run(study := random_study(**SETTINGS), objective, trials=20)
    run(random_study("other", seed=1, **SETTINGS), objective, trials=trials)
    execute("forktune.db", "DELETE FROM forktune_snapshots WHERE study = 1")
    execute("forktune.db", "UPDATE forktune_snapshots SET study = 1")
    assert story(ft.load("s")) == story(study)


def test_a_changed_value_in_a_snapshot_is_noticed():
    study = random_study(**SETTINGS)
    run(study, objective, trials=30)
    [(data,)] = execute("forktune.db", "SELECT data FROM forktune_snapshots")
    changed = data.replace(b"ranked", b"RANKED")
    execute("forktune.db", f"UPDATE forktune_snapshots SET data = x'{changed.hex()}'")
    assert changed != data
    assert story(ft.load("s")) == story(study)


def test_damage_behind_a_snapshot_is_found_by_whatever_reads_that_far(database):
    study = random_study(storage=database, **SETTINGS)
    run(study, objective, trials=30)
    execute(database, "DELETE FROM forktune_events WHERE position = 7")
    assert story(ft.load("s", database)) == story(study)
    with pytest.raises(ft.StorageError, match="events missing"):
        ft.load("s", database).verify()


def test_a_number_too_large_for_a_snapshot_only_costs_the_snapshot():
    study = random_study(seed=2**70, **SETTINGS)
    run(study, objective, trials=30)
    assert story(ft.load("s")) == story(study)

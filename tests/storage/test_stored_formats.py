"""Studies stored in any format version open whole. Never regenerate a released fixture."""

import dataclasses
import json
import re
import sqlite3
from contextlib import closing
from typing import get_args

import pytest

import forktune as ft
from forktune.core import events

from first_release import as_read_today
from support import ROOT, children, command, run, states, story

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*.sql"))


DECISIONS = {
    "fans": 8,
    "pauses": 21,
    "objectives": 6,
    "returns": 0,
    "steered": 11,
    "unplugged": 0,
    "learnt": 57,
    "computed": 24,
    "saved": 2,
    "rehearsed": 25,
    "idle": 6,
    "one path": 1,
    "troubled": 5,
    "sized": 46,
}
first_format = pytest.mark.parametrize("expected", FIXTURES[:1], indirect=True, ids=["format-1"])


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def expected(request):
    """The trials of each study in stored.db, as the version that wrote it read them."""
    with closing(sqlite3.connect("stored.db")) as connection:
        connection.executescript(request.param.read_text())
    return json.loads(request.param.with_suffix(".json").read_text())


def test_each_study_opens_whole(expected):
    for name, trials in expected.items():
        found = ft.load(name, "stored.db").trials
        read = [{key: trial[key] for key in trials[0]} for trial in map(dataclasses.asdict, found)]
        assert json.dumps(read) == json.dumps([*map(as_read_today, trials)])


def test_every_type_of_event_is_stored():
    stored = {
        name for path in FIXTURES for name in re.findall(r'"event":"(\w+)"', path.read_text())
    }
    assert stored >= {kind.__struct_config__.tag for kind in get_args(events.Event)}


@first_format
def test_they_hold_forks_fans_and_pauses(expected):
    forks = children(ft.load("fans", "stored.db"))
    assert [len(child.replicate_reports) for child in forks] == [2, 2]
    assert "paused" in states(ft.load("pauses", "stored.db"))


def test_each_study_verifies(expected):
    for name in expected:
        verified = ft.load(name, "stored.db").verify()
        assert verified + verified.taken == DECISIONS[name]


@pytest.mark.filterwarnings("ignore:.*missing from")
def test_each_study_can_be_copied_to_postgres(expected, postgres):
    for name in expected:
        command("copy", "stored.db", postgres, "--study", name, "--checkpoints", "saved")
        assert repr(story(ft.load(name, postgres))) == repr(story(ft.load(name, "stored.db")))


@first_format
@pytest.mark.parametrize(("name", "trials"), [("fans", 3), ("pauses", 12)])
def test_it_runs_on(expected, name, trials):
    def objective(trial):
        trial.load_state(), trial.restart_mode
        for step in trial.steps():
            trial.report(1.0, step, state=step)

    study = ft.load(name, "stored.db")
    before = states(study).count("complete")
    # The fixture holds the log alone, so its trials train again from the start.
    with pytest.warns(ft.ForktuneWarning, match="Checkpoints are missing"):
        summary = run(study, objective, trials=trials)
    assert summary.states["complete"] > before
    assert "waiting" not in summary.states
    study.verify()

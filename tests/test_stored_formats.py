"""A study stored in any format version opens whole. Never regenerate a released fixture."""

import dataclasses
import json
import sqlite3
from contextlib import closing

import pytest

import forktune as ft

from support import ROOT, run

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*.sql"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def dump(request):
    with closing(sqlite3.connect("stored.db")) as connection:
        connection.executescript(request.param.read_text())
    return request.param


def test_it_opens_whole(dump):
    expected = json.loads(dump.with_suffix(".json").read_text())
    trials = map(dataclasses.asdict, ft.load("stored", "stored.db").trials)
    read = [{field: trial[field] for field in expected[0]} for trial in trials]
    assert json.dumps(read) == json.dumps(expected)


def test_it_verifies(dump):
    assert ft.load("stored", "stored.db").verify() > 0


def test_it_runs_on(dump):
    def objective(trial):
        trial.load_state(), trial.restart_mode
        for step in trial.steps():
            trial.report(1.0, step, state=step)

    # The fixture holds the log alone, so its trials train again from the start.
    with pytest.warns(ft.ForktuneWarning, match="Checkpoints are missing"):
        summary = run(ft.load("stored", "stored.db"), objective, trials=7)
    assert summary.states.keys() == {"complete", "pruned", "failed"}
    assert summary.states["complete"] == 6

import dataclasses
import json
import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import forktune as ft

from support import children, cli, climb, run, snapshot, wait_until


def test_show_lists_the_trials_and_writes_nothing():
    with ft.Study("hill", horizon=6, unit="epoch", scheduler=ft.Pbt(2, sync=True)) as study:
        run(study, climb, trials=10)
        best, trials = study.best, study.trials
    before = snapshot()
    lines = cli("show", "forktune.db", check=True).stdout.splitlines()
    assert lines[0] == "hill: minimize to epoch 6, Pbt"
    assert lines[1].startswith(
        f"best {best.value:.6g} (trial {best.number}); 10 complete, 4 pruned"
    )
    rows = [line.replace("*", " ").split() for line in lines[4 : 4 + len(trials)]]
    assert [row[:3] for row in rows] == [[str(t.number), t.state, f"{t.value:.6g}"] for t in trials]
    assert [line.split()[1] for line in lines if line.startswith("*")] == [str(best.number)]
    assert snapshot() == before


def test_show_json_is_strict_and_has_every_field():
    study = ft.Study("s")
    trial = study.ask()
    trial.report(math.nan, 1)
    trial.report(0.5, 2, metrics={"speed": math.inf})
    study.tell(trial)
    output = cli("show", "forktune.db", "--json", check=True).stdout
    [shown] = json.loads(output, parse_constant=pytest.fail)
    assert list(shown) == [field.name for field in dataclasses.fields(ft.FrozenTrial)]
    assert (shown["state"], shown["value"], shown["reports"]) == (
        "complete",
        0.5,
        {"1": None, "2": 0.5},
    )


def test_users_text_stays_text():
    hostile = "[red]\x1b[2J\x9b\r"
    study = ft.Study(hostile, unit=hostile, horizon=3)
    trial = study.ask()
    trial.suggest_categorical(hostile, [hostile])
    study.tell(trial, error=hostile)
    results = [
        cli("show", "forktune.db", *more) for more in ([], ["--json"], ["--study", hostile * 2])
    ]
    assert results[0].stdout.count(r"[red]\x1b[2J\x9b\r") >= 5
    assert json.loads(results[1].stdout)[0]["params"] == {hostile: hostile}
    for result in results:
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()


def test_with_several_studies_show_lists_them_and_fails():
    ft.Study("first")
    ft.Study("second")
    refused = cli("show", "forktune.db")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert all(part in refused.stderr for part in ("'first', 'second'", "--study"))
    assert cli("show", "forktune.db", "--study", "second", "--json").stdout == "[]\n"
    assert "no trials" in cli("show", "forktune.db", "--study", "first").stdout


@pytest.mark.parametrize(
    ("source", "cause"),
    [("none.db", "no database"), ("notes.txt", "not a SQLite"), (".", "folder")],
)
def test_a_mistake_gives_a_message_and_no_traceback(source, cause):
    Path("notes.txt").write_text("notes")
    before = snapshot()
    result = cli("show", source)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert snapshot() == before


def test_version():
    assert ft.__version__ in cli("--version").stdout


@pytest.mark.slow
def test_the_demo_continues_after_ctrl_c():
    def has_forked():
        try:
            return children(ft.load("digits", "forktune-demo.db"))
        except ft.StorageError:
            return False

    first = subprocess.Popen([sys.executable, "-m", "forktune", "demo"], stderr=subprocess.PIPE)
    try:
        wait_until(has_forked)
    finally:
        first.send_signal(signal.SIGINT)
        first.communicate()
    assert first.returncode == 130
    before = ft.load(storage="forktune-demo.db").trials

    result = cli("demo", check=True)
    study = ft.load(storage="forktune-demo.db")
    assert "continuing from" in result.stderr
    after = study.trials
    assert all(old.reports.items() <= after[old.number].reports.items() for old in before)
    assert {trial.state for trial in after} == {"complete", "pruned"}
    for child in children(study):
        # It carries on from the donor's weights: an untrained network's loss is about 2.3.
        assert child.start_step > 0
        assert child.reports[child.start_step + 1] < 1
    rows = {line.split("  ")[0]: line.split() for line in result.stdout.splitlines()}
    assert f"{study.best.value:.4f}" in rows["PBT"]
    assert all(str(start) in rows for start, _ in study.schedule())
    assert all(float(rows[name][-4].rstrip("%")) > 90 for name in ("PBT", "random search"))

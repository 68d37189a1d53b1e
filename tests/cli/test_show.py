import dataclasses
import json
import math

import pytest

import forktune as ft

from support import cli, climb, run, snapshot


def test_show_lists_the_trials_and_writes_nothing():
    with ft.Study(
        "hill", direction="minimize", horizon=6, unit="epoch", scheduler=ft.Pbt(2, sync=True)
    ) as study:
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_with_several_studies_show_lists_them_and_fails():
    ft.Study("first")
    ft.Study("second")
    refused = cli("show", "forktune.db")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert all(part in refused.stderr for part in ("'first', 'second'", "--study"))
    assert cli("show", "forktune.db", "--study", "second", "--json").stdout == "[]\n"
    assert "no trials" in cli("show", "forktune.db", "--study", "first").stdout

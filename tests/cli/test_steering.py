"""The commands that steer a study, and those that take its result home."""

import json
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import forktune as ft
from forktune.cli.main import main

from support import climb, command, random_study, run, states

DB = "forktune.db"


@pytest.fixture
def study():
    study = random_study(horizon=4, direction="maximize", scheduler=ft.PromotionAsha(1, 2))
    for lr in (0.9, 0.8, 0.3, 0.2):
        study.enqueue({"lr": lr})
    run(study, climb, trials=4)
    assert states(study) == ["complete", "paused", "paused", "paused"]
    return study


def shown(*options):
    return [t["number"] for t in json.loads(command("show", DB, "--json", *options).stdout)]


def test_each_command_does_what_its_method_does(study):
    assert command("fork", DB, 1, "lr=1").stdout == "4\n"
    assert "exists already" in command("fork", DB, 1, "lr=1").stderr
    command("resume", DB, 3)
    command("stop", DB, 2)
    assert "Discarded trial 0" in command("discard", DB, 0, "--reason", "a leak").stderr
    run(study, climb, trials=4)
    assert [study.trials[n].value for n in (3, 4)] == pytest.approx([0.8, 3.6])
    assert (study.best.number, study.trials[2].state) == (4, "pruned")
    assert "a leak" in command("explain", DB, 0).stdout
    command("restore", DB, 0)
    assert not study.trials[0].discarded
    assert command("verify", DB).exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stop", DB, 9], "no trial 9"),
        (["fork", DB, 1, "lr"], "NAME=VALUE"),
        (["fork", DB, 1, "lr=fast"], "Parameter 'lr'"),
        (["discard", DB, 1, 9], "no trial 9"),
        (["show", DB, "--sort", "rl"], "no column rl"),
        (["show", DB, "--where", "lr<0,5"], "0,5 is not a number"),
        (["compare", DB], "two studies"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(study, arguments, message):
    before = study.trials
    result = command(*arguments)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert study.trials == before


def test_show_sorts_filters_and_cuts(study):
    assert shown("--sort", "lr") == [3, 2, 1, 0]
    assert shown("--sort", "-lr", "--top", 2) == shown("--top", 2) == [0, 1]
    assert shown("--where", "lr < 0.85", "--where", "params.lr>=0.3") == [1, 2]
    study.discard(2)
    assert shown("--state", "PAUSED") == [1, 3]
    assert shown("--state", "discarded") == [2]


def test_clean_shows_what_checkpoints_are_kept_for(study):
    ft.Study(study.name, keep_best=1)
    assert "paused trials" in command("clean", DB, "--dry-run").stdout
    assert "Deleted 3 checkpoints" in command("clean", DB, "--paused").stdout


def test_delete_asks_first(study):
    assert CliRunner().invoke(main, ["delete", DB], input="n\n").exit_code == 1
    command("rename", DB, "t")
    assert len(ft.load("t").trials) == 4
    assert CliRunner().invoke(main, ["delete", DB], input="y\n").exit_code == 0
    assert json.loads(command("studies", DB, "--json").stdout) == []


def test_compare_reads_each_study_at_equal_training():
    for name, rates in {"short": [0.2, 0.4], "long": [0.1, 0.3, 0.9]}.items():
        study = random_study(name, horizon=4, direction="maximize")
        for lr in rates:
            study.enqueue({"lr": lr})
        run(study, climb, trials=len(rates))
    rows = {row["study"]: row for row in json.loads(command("compare", DB, "--json").stdout)}
    assert rows["short"]["best_after"] == pytest.approx({"2": 0.4, "4": 0.8, "8": 1.6})
    assert rows["long"]["best_after"] == pytest.approx({"2": 0.2, "4": 0.4, "8": 1.2})
    assert rows["long"]["best"] == pytest.approx(3.6)


AWKWARD = {"lr": 1e-05, "act": "leaky relu", "note": "it's $HOME \x1b[0m\\", "bias": False, "n": 3}


def best_as(form, params=AWKWARD):
    ft.Study("s").add_trial(params, 1.0)
    return command("best", DB, "--format", form).stdout


def test_parameters_come_back_from_json_and_toml_as_they_were():
    assert json.loads(best_as("json")) == tomllib.loads(best_as("toml")) == AWKWARD


def test_a_shell_reads_the_flags_as_they_were():
    flags = best_as("flags")
    assert "\x1b" not in flags
    words = subprocess.check_output(["bash", "-c", rf"printf '%s\n' {flags}"], text=True)
    assert words.splitlines() == [
        "--lr=1e-05",
        "--act=leaky relu",
        f"--note={AWKWARD['note']}",
        "--bias=false",
        "--n=3",
    ]


def test_hydra_overrides_keep_text_as_text():
    params = {"a.b": "true", "c": "1,2", "d": "${oc.env:HOME}", "e": None, "f": "relu", "g": 0.1}
    assert shlex.split(best_as("hydra", params)) == [
        "a.b='true'",
        "c='1,2'",
        r"d='\${oc.env:HOME}'",
        "e=null",
        "f=relu",
        "g=0.1",
    ]


def test_best_saves_the_winner(study):
    command("best", DB, "--out", "winner")
    assert json.loads(Path("winner/params.json").read_text()) == {"lr": 0.9}

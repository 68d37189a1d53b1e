"""One grammar, in the page's table and in `show --where`."""

import csv
import json
import math
from pathlib import Path

import pytest

import forktune as ft

from browsing import Tab
from support import command

COLUMNS = ("lr", "act", "step", "warm")
ROWS = [
    (0.001, "relu", 1, True),
    (0.005, "leaky relu", 2, False),
    (0.02, "relu", 3, False),
    (0.1, "tanh", 1, True),
    (0.3, "leaky relu", 2, True),
]
MATCHES = {
    'lr < 0.01 and act == "relu"': [0],
    "lr<0.01, act=relu": [0],
    "lr<0.01 act=relu": [0],
    "lr < 0.002 or act = tanh": [0, 3],
    "lr < 0.002 or lr > 0.2 AND warm": [0, 4],
    "0.005 <= lr < 0.1": [1, 2],
    "lr = 0.005..0.1": [1, 2, 3],
    "params.lr > 5e-2": [3, 4],
    "act = leaky relu": [1, 4],
    "act = 'leaky relu' and lr >= 0.3": [4],
    "params.step in [1,3]": [0, 2, 3],
    "act != relu": [1, 3, 4],
    "act in [tanh, leaky relu]": [1, 3, 4],
    "not act in [relu, 'tanh']": [1, 4],
    "not (warm or lr > 0.01)": [1],
    "warm = false": [1, 2],
    "params.step = 2": [1, 4],
    "value < 0.05 and state = complete": [0, 1, 2],
    "state = failed": [],
    "tanh": [3],
    "act = relu complete": [0, 2],
    "'reason' = 1": [0, 1, 2, 3, 4],
}
FAULTS = {
    "step = 2": "could be",
    "rate < 1": "There is no column rate",
    "lr < fast": "fast is not a number",
    "lr < 0,01": "0,01 is not a number",
    "act = rleu": "No trial has rleu",
    "act < 3": "holds no numbers",
    "act = relu, tanh": "write NAME in",
    "(lr < 1": "not closed",
    "(" * 201: "A filter can have",
    "lr <": "ends too soon",
    "lr": "needs a comparison",
    "lr < 1 && warm": "Cannot read & & warm",
    "lr≥0.3": "needs a comparison",
    "act = 'relu": "Cannot read ' relu",
}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("filters") / "study.db"
    with ft.Study("s", storage=path) as study:
        for row in ROWS:
            study.enqueue(dict(zip(COLUMNS, row, strict=True)))
            trial = study.ask()
            trial.suggest_float("lr", 1e-3, 1, log=True)
            trial.suggest_categorical("act", ["relu", "leaky relu", "tanh"])
            trial.suggest_int("step", 1, 3)
            trial.suggest_bool("warm")
            trial.set_attr("reason", 1)
            trial.report(row[0], 7)
            study.tell(trial, row[0])
    return path


@pytest.fixture(scope="module")
def tab(browser, database):
    page = database.with_suffix(".html")
    assert command("export", database, page).exit_code == 0
    return Tab(browser, page.as_uri()).settle()


@pytest.mark.parametrize("text", MATCHES)
def test_the_command_line_finds_the_trials(database, text):
    shown = json.loads(command("show", database, "--json", "--where", text).stdout)
    assert [trial["number"] for trial in shown] == MATCHES[text]


@pytest.mark.parametrize("text", FAULTS)
def test_the_command_line_says_what_it_cannot_read(database, text):
    result = command("show", database, "--where", text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert FAULTS[text] in result.stderr


def test_the_page_finds_the_same_trials(tab):
    for text, numbers in MATCHES.items():
        tab.page.locator("#filter").fill(text)
        assert (text, sorted(tab.listed()), tab.texts("#fault")) == (text, numbers, [""])


def test_the_page_says_what_it_cannot_read(tab):
    for text, fault in FAULTS.items():
        tab.page.locator("#filter").fill(text)
        assert fault in tab.text("#fault"), text


def test_every_filter_on_offer_can_be_read_and_they_add_up(tab):
    offered = tab.texts("#quick optgroup option")
    assert {'act = "leaky relu"', "params.step = 2", "warm = True"} <= set(offered)
    for text in offered:
        tab.page.locator("#filter").fill(text)
        assert tab.texts("#fault") == [""], text
    tab.page.locator("#filter").fill("lr < 0.002 or lr > 0.2")
    tab.page.locator("#quick").select_option('act = "leaky relu"')
    assert tab.listed() == [4]


def test_the_terminal_the_page_and_the_files_hold_one_table(report_of):
    study = ft.Study("s", horizon=4, score="best")
    for values in ([3, 1, 2, 4], [9, 8, 7, 6], [math.inf]):
        trial = study.ask()
        for index in range(70):  # More than the page lists.
            trial.suggest_int(f"p{index}", trial.number, trial.number)
        for step, value in enumerate(values, 1):
            trial.report(value, step, metrics={1: {"acc": 0.5}, 3: {"acc": 0.7}}.get(step))
        study.tell(trial, **({"error": "No\nluck"} if trial.number == 2 else {}))
    tab = report_of(study)
    for text, numbers in {
        "step = 2, acc = 0.5, value = 1, reached = 4": [0],
        "step = 4, acc = 0.7": [1],
        "p69 > 0 and cost >= 0 and not parent = 0": [1, 2],
        "failure = 1 luck": [2],
    }.items():
        shown = json.loads(command("show", "forktune.db", "--json", "--where", text).stdout)
        tab.page.locator("#filter").fill(text)
        assert (text, [t["number"] for t in shown], sorted(tab.listed())) == (
            text,
            numbers,
            numbers,
        )
    tab.page.locator("#filter").fill("number = 0")
    on_page = dict(zip(tab.texts("#trials th"), tab.texts("#trials td"), strict=True))
    command("export", "forktune.db", "out.csv")
    in_file = next(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    in_frame = study.to_dataframe().iloc[0]
    assert (on_page["step"], in_file["step"], in_frame["step"]) == ("2", "2", 2)
    assert (on_page["acc"], in_file["metrics.acc"], in_frame["metrics.acc"]) == ("0.5", "0.5", 0.5)
    assert list(in_file)[:6] == ["number", "state", "value", "parent", "start_step", "last_step"]

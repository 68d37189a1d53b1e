"""One grammar, in the page's table and in `show --where`."""

import json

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
    "lr < 0.002 || lr > 0.2 && warm": [0, 4],
    "0.005 <= lr < 0.1": [1, 2],
    "lr = 0.005..0.1": [1, 2, 3],
    "params.lr > 5e-2": [3, 4],
    "act = leaky relu": [1, 4],
    "act = 'leaky relu' and lr ≥ 0.3": [4],
    "act = “tanh”": [3],
    "act != relu": [1, 3, 4],
    "act in [tanh, leaky relu]": [1, 3, 4],
    "act not in (relu, tanh)": [1, 4],
    "not (warm or lr > 0.01)": [1],
    "warm = false": [1, 2],
    "params.step = 2": [1, 4],
    "value < 0.05 and state = complete": [0, 1, 2],
    "state = failed": [],
    "tanh": [3],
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
    "lr <": "ends too soon",
    "lr": "needs a comparison",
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
    assert {"act = leaky relu", "params.step = 2", "warm = True"} <= set(offered)
    for text in offered:
        tab.page.locator("#filter").fill(text)
        assert tab.texts("#fault") == [""], text
    tab.page.locator("#filter").fill("lr < 0.002 or lr > 0.2")
    tab.page.locator("#quick").select_option("act = leaky relu")
    assert tab.listed() == [4]

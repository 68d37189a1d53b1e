import re

import pytest

import forktune as ft
from forktune.diagnostics.codes import ALL_CODES

from support import ROOT


def overrun(trial):
    for step in range(1, 5):
        trial.report(1.0, step)


def run_past_the_horizon():
    ft.Study("s", storage=":memory:", horizon=2).run(overrun, trials=3, progress=False)


def test_a_warning_has_its_code_and_is_given_once():
    with pytest.warns(ft.ForktuneWarning, match=r"\[past-horizon\]$") as caught:
        run_past_the_horizon()
    assert [(each.message.code, each.filename) for each in caught] == [("past-horizon", __file__)]


def test_silencing_one_code_leaves_the_others(monkeypatch):
    monkeypatch.setenv("FORKTUNE_SILENCE", "noise, cold-fork")
    ft.silence("past-horizon")
    with pytest.warns(ft.ForktuneWarning) as caught:
        run_past_the_horizon(), ft.Study("s", horizon=2, scheduler=ft.AshaPruner(5))
    assert [each.message.code for each in caught] == ["never-acts"]


def test_a_finding_can_be_silenced(monkeypatch):
    study = ft.Study("s", storage=":memory:", sampler=ft.RandomSampler())
    study.run(lambda trial: trial.suggest_float("x", 1, 2), trials=60, progress=False)
    assert "bound" in [finding.kind for finding in study.advise()]
    monkeypatch.setenv("FORKTUNE_SILENCE", "bound")
    assert "bound" not in [finding.kind for finding in study.advise()]


def test_a_misspelt_code_is_refused():
    with pytest.raises(ft.InvalidArgumentError, match="Did you mean 'cold-fork'"):
        ft.silence("cold_fork")


def test_the_manual_has_an_entry_for_each_code_in_use_and_no_other():
    entries = re.findall(r"^\| `([\w-]+)` \|", (ROOT / "docs/warnings.md").read_text(), re.M)
    assert sorted(entries) == sorted(ALL_CODES)
    files = [path for path in (ROOT / "src").rglob("*.py") if path.name != "codes.py"]
    source = "".join(path.read_text() for path in files)
    assert {code for code in ALL_CODES if f'"{code}"' not in source} == set()
    assert set(re.findall(r'Caution\(\s*"([\w-]+)"', source)) <= ALL_CODES

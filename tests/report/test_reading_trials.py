"""Reading failures, setting trials side by side, and taking things away from the page."""

import ast
import json
import shlex

from playwright.sync_api import expect

import forktune as ft

import page_studies as studies
from browsing import Tab, points
from support import command, run


def test_failures_group_by_type_and_place_and_open_to_their_trials(report_of):
    def objective(trial):
        batch, x = trial.suggest_int("batch", 1, 100), trial.suggest_float("x", 0, 1)
        if batch > 75:
            raise FileNotFoundError(f"/data/{'abcdefg'[batch % 7]}/shard")
        assert trial.number % 10 != 3
        assert trial.number % 10 != 7
        return x

    study = studies.study_in(":memory:", "faults")
    run(study, objective, trials=60)
    missing = [t.number for t in study.trials if t.params["batch"] > 75]
    tab = report_of(study)
    assert sorted(what.split(":")[0] for what in tab.texts(".failures .what")) == [
        "AssertionError",
        "AssertionError",
        "FileNotFoundError",
    ]
    group = tab.page.locator(".failures details", has_text="FileNotFoundError")
    group.locator("summary").click()
    [common] = group.locator(".common").all_inner_texts()
    assert "batch from" in common
    assert f"as 0 of the {60 - len(missing)} other trials" in common
    group.get_by_role("button", name="List them in the table").click()
    assert sorted(tab.listed()) == missing
    tab.page.locator("#trials tbody tr").first.click()
    tab.page.get_by_role("button", name="Open wide").click()
    assert tab.page.locator("#wide pre").bounding_box()["width"] > 900


def test_trials_stand_side_by_side_and_the_address_brings_the_view_back(stored, report_of):
    study, _ = stored("asha")
    one, other = [trial for trial in study.trials if trial.params["optimizer"] == "adam"][:2]
    tab = report_of(study)
    tab.page.locator("#filter").fill(query := f"number in [{one.number}, {other.number}]")
    tab.page.locator(f"tr[data-trial='{one.number}']").click()
    tab.page.locator(f"tr[data-trial='{other.number}']").click(modifiers=["ControlOrMeta"])
    for _ in range(2):
        assert {"lr", "dropout"} <= set(tab.texts("#beside tr.differs th"))
        assert "optimizer" in tab.texts("#beside tbody tr:not(.differs) th")
        assert tab.texts("#beside thead button.trial") == [str(one.number), str(other.number)]
        assert tab.text("#story.selected h2") == f"Trial {one.number}"
        assert tab.page.locator("#filter").input_value() == query
        tab.page.reload()
        tab.settle()


def test_parameters_copy_exactly_as_python_json_and_flags(report_of):
    study = ft.Study("exact", storage=":memory:")
    trial = study.ask()
    params = {
        "lr": trial.suggest_float("lr", 1e-9, 1e-7),
        "big": trial.suggest_int("big", 2**60 + 1, 2**60 + 1),
        "whole": trial.suggest_float("whole", 2, 2),
        "it's": trial.suggest_categorical("it's", ['a "b" $c']),
        "none": trial.suggest_categorical("none", [None]),
        "on": trial.suggest_categorical("on", [True]),
    }
    study.tell(trial, 1)
    page = report_of(study, permissions=["clipboard-read", "clipboard-write"]).page

    def copied(form):
        page.get_by_label(f"Copy as {form}").click()
        expect(page.get_by_label(f"Copy as {form}")).to_have_attribute("aria-pressed", "true")
        return page.evaluate("navigator.clipboard.readText()")

    assert repr(ast.literal_eval(copied("Python"))) == repr(params)
    assert repr(json.loads(copied("JSON"))) == repr(params)
    flags = shlex.split(copied("Flags"))
    assert float(flags[0].removeprefix("--lr=")) == params["lr"]
    assert flags[1] == f"--big={2**60 + 1}"
    assert flags[3] == '--it\'s=a "b" $c'


def test_the_commands_that_the_page_gives_work(report_of):
    study = studies.study_in("study.db", "my study", horizon=24, scheduler=ft.Auto())
    run(study, studies.descend, budget=60)
    paused = next(trial.number for trial in study.trials if trial.state == "paused")
    tab = report_of(study)
    tab.page.locator("#filter").fill(f"number = {paused}")
    tab.page.locator("#trials tbody tr").click()
    given = {words[1]: words[1:] for words in map(shlex.split, tab.texts("#story .command"))}
    assert list(given) == ["stop", "resume", "fork", "discard"]
    for verb in ("fork", "resume", "stop", "discard"):
        words = ["study.db" if word == "SOURCE" else word for word in given[verb]]
        assert command(*words).exit_code == 0
    assert (study.trials[paused].discarded, study.trials[-1].parent) == (True, paused)
    assert "2 discarded" in report_of(study).text(".tile.trials")


def test_a_click_on_the_star_picks_the_winner_and_not_what_lies_beneath(report_of):
    study = ft.Study("close", storage=":memory:")
    for x, value in [(0.5, 1.0), (0.501, 1.001), (0.0, 2.0), (1.0, 3.0)]:
        study.enqueue({"x": x})
        (trial := study.ask()).suggest_float("x", 0, 1)
        study.tell(trial, value)
    tab = report_of(study)
    assert points(tab.traces("slices")["star-marks"]) == {0: [(0.5, 1.0)]}
    tab.click("slices", 0.501, 1.001)
    expect(tab.page.locator("#story.selected h2")).to_have_text("Trial 0")


def test_long_names_stay_distinct_on_the_parallel_axes(report_of):
    names = [f"model.encoder.attention.{part}_dropout_probability" for part in ("key", "value")]
    study = studies.study_in(":memory:", "long")
    run(study, lambda trial: sum(trial.suggest_float(name, 0, 1) for name in names), trials=8)
    labels = report_of(study).texts("#parallel .xtick")
    assert ("key" in labels[0], "value" in labels[1]) == (True, True)


def test_on_a_phone_the_toolbar_is_clear_of_the_data(stored, report_of):
    tab = report_of(stored("asha")[0], width=360, has_touch=True, is_mobile=True)
    plot = tab.plot("curves")
    bar, area = (plot.locator(part).first.bounding_box() for part in (".modebar", ".nsewdrag"))
    assert bar["y"] + bar["height"] <= area["y"]


def test_export_compares_studies(browser, tmp_path):
    for name, scheduler in [("pruned", ft.AshaPruner()), ("whole", ft.NopScheduler())]:
        study = studies.study_in("study.db", name, horizon=24, scheduler=scheduler)
        run(study, studies.descend, trials=6)
    result = command("export", "study.db", "both.html", "--study", "pruned", "--study", "whole")
    assert result.exit_code == 0
    tab = Tab(browser, (tmp_path / "both.html").as_uri())
    tab.page.locator("#steps .trace").first.wait_for()
    assert tab.views() == ["steps", "cost"]
    assert "scheduler" in tab.texts(".differs th")
    assert "horizon" not in tab.texts(".differs th")
    for name, trace in zip(["pruned", "whole"], tab.traces("steps").values(), strict=True):
        study = ft.load(name, "study.db")
        spent = sum(len(trial.reports) for trial in study.trials)
        assert (trace["x"][-1], trace["y"][-1]) == (spent, study.best.value)
    assert tab.errors == []

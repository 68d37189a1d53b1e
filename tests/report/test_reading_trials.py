"""Reading failures, setting trials side by side, and taking things away from the page."""

import ast
import json
import shlex
from itertools import combinations

import pytest
from playwright.sync_api import expect

import forktune as ft

import page_studies as studies
from browsing import Tab, points
from support import command, run


def test_failures_group_by_type_and_place_and_open_to_their_trials(report_of):
    def objective(trial):
        batch, x = trial.suggest_int("batch", 1, 100), trial.suggest_float("failure", 0, 1)
        if batch > 75:
            raise FileNotFoundError(f"/data/{'abcdefg'[batch % 7]}/shard")
        assert trial.number % 10 != 3
        assert trial.number % 10 != 7
        return x

    study = studies.study_in("study.db", "faults")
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
    tab.page.locator("#state").select_option("complete")
    tab.drag("parallel", (0, 0.3), (0, 0.1))
    expect(tab.page.locator("#matches")).to_contain_text("brushes")
    group.get_by_role("button", name="List them in the table").click()
    assert sorted(tab.listed()) == missing
    shown = command("show", "study.db", "--json", "--where", tab.page.input_value("#filter")).stdout
    assert [trial["number"] for trial in json.loads(shown)] == missing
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
    copied = report_of(study, permissions=["clipboard-read", "clipboard-write"]).copied
    assert repr(ast.literal_eval(copied("Copy as Python"))) == repr(params)
    assert repr(json.loads(copied("Copy as JSON"))) == repr(params)
    flags = shlex.split(copied("Copy as Flags"))
    assert float(flags[0].removeprefix("--lr=")) == params["lr"]
    assert flags[1] == f"--big={2**60 + 1}"
    assert flags[3] == '--it\'s=a "b" $c'


def test_a_forked_winner_copies_as_its_whole_schedule(stored, report_of):
    study, _ = stored("pbt")
    tab = report_of(study, permissions=["clipboard-read", "clipboard-write"])
    schedule = study.schedule()
    assert len(schedule) > 1
    assert tab.texts("#story .stages th") == [f"from epoch {step}" for step, _ in schedule]
    assert ast.literal_eval(tab.copied("Copy as Python")) == schedule
    saved = (study.save("winner") / "schedule.json").read_text()
    assert json.loads(tab.copied("Copy as JSON")) == json.loads(saved)
    lines = tab.copied("Copy as Flags").splitlines()
    assert lines[::2] == [f"# from epoch {step}" for step, _ in schedule]
    assert [line.split()[0] for line in lines[1::2]] == [f"--lr={p['lr']}" for _, p in schedule]


def test_the_front_and_the_parallel_plot_heed_constraints(report_of):
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_constraint("size", 0.5 - x)
        return x + y, x + 1 - y

    study = studies.study_in(":memory:", "limited", direction=["minimize"] * 2)
    run(study, objective, trials=30)
    tab = report_of(study)
    assert "that meets the constraints" in tab.text("#pareto .caption")
    by_name = {trace["name"]: points(trace) for trace in tab.traces("parallel").values()}
    assert set(by_name["infeasible"]) == {t.number for t in study.trials if not t.feasible} != set()
    assert tab.texts("#parallel .xtick")[-1] == "size (≤ 0)"
    [zero] = [each["y"] for each in tab.layout("parallel")["annotations"] if each["text"] == "0"]
    for name, lines in by_name.items():
        assert {line[-1][1] > zero for line in lines.values()} == {name == "infeasible"}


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


def test_long_values_show_where_they_differ(report_of):
    stem = "sentence-transformers/paraphrase-multilingual-{}-with-mean-pooling-and-a-dense-layer"
    models = [stem.format(kind) for kind in ("MiniLM-L6", "MiniLM-L12", "mpnet")]

    def objective(trial):
        return trial.suggest_float("x", 0, 1) + len(trial.suggest_categorical("model", models))

    study = studies.study_in(":memory:", "long")
    run(study, objective, trials=12)
    tab = report_of(study)
    firsts = [next(t for t in study.trials if t.params["model"] == model) for model in models]
    for trial in firsts:
        tab.page.locator(f"tr[data-trial='{trial.number}']").click(modifiers=["ControlOrMeta"])
    hovers = [tab.hover("slices", trial.params["x"], trial.value) for trial in firsts]
    places = ["#slices .xtick", "#parallel .annotation", "#trials td", "#beside td"]
    for texts in (hovers, *map(tab.texts, places)):
        assert all(word in " ".join(texts) for word in ("L6", "L12", "mpnet"))
    is_cut = "cells => cells.some(cell => cell.scrollWidth > cell.clientWidth + 1)"
    assert not tab.page.locator("td").evaluate_all(is_cut)


@pytest.mark.parametrize("members", [12, 40])
def test_the_trees_labels_are_apart_and_on_their_own_stretch(report_of, members):
    study = studies.study_in(":memory:", "tree", horizon=24, scheduler=ft.Pbt(4, replace=False))
    run(study, studies.descend, trials=members, max_forks=2 * members)
    tab, line = report_of(study), study.lineage()
    boxes = tab.page.locator("#tree .textpoint text").evaluate_all(
        "all => all.map(text => text.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) == (len(study.trials) if members == 12 else len(line)) > 1
    for one, other in combinations(boxes, 2):
        ends = [("left", "right"), ("top", "bottom")]
        assert any(min(one[b], other[b]) <= max(one[a], other[a]) for a, b in ends)
    traces = tab.traces("tree")
    labels, stretches = traces["lineage-labels"], points(traces["lineage"])
    for trial, text, x, y in zip(line, labels["text"], labels["x"], labels["y"], strict=True):
        (start, row), (end, _) = stretches[trial.number][-2:]
        assert (text, start < x < end, 0 < row - y < 1) == (f"<b>{trial.number}</b>", True, True)


def test_on_a_phone_a_button_in_sight_lets_a_finger_brush(stored, report_of):
    tab = report_of(stored("asha")[0], width=360, has_touch=True, is_mobile=True)
    tab.page.locator("#parallel").scroll_into_view_if_needed()
    expect(tab.button("Brush")).to_be_in_viewport(ratio=1)
    tab.button("Brush").tap()
    (x, top), (_, bottom) = (tab.point_at("parallel", 1, y) for y in (0.9, 0.5))
    screen = tab.page.context.new_cdp_session(tab.page)
    for kind, ys in [("Start", [top]), ("Move", [top + 20]), ("Move", [bottom]), ("End", [])]:
        touch = {"type": f"touch{kind}", "touchPoints": [{"x": x, "y": y} for y in ys]}
        screen.send("Input.dispatchTouchEvent", touch)
    expect(tab.page.locator("#matches")).to_contain_text("brushes")
    kept = points(*tab.traces("parallel").values())
    assert kept
    assert all(0.49 < line[1][1] < 0.91 for line in kept.values())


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


def test_a_comparison_leaves_out_no_study_in_silence_and_marks_the_one_setting(browser, tmp_path):
    for name, factor, budget in [("done", 3, 100), ("begun", 4, 5), ("idle", 3, None)]:
        scheduler = ft.AshaPruner(reduction_factor=factor)
        study = studies.study_in("study.db", name, horizon=24, scheduler=scheduler)
        if budget:
            run(study, studies.descend, budget=budget)
    named = [f"--study={name}" for name in ("done", "begun", "idle")]
    assert command("export", "study.db", "all.html", *named).exit_code == 0
    tab = Tab(browser, (tmp_path / "all.html").as_uri())
    assert [each["name"] for each in tab.traces("steps").values()] == [
        "done",
        "begun (best report)",
    ]
    assert tab.texts("#steps .notes p") == [
        "'begun' has no complete trial, so its line is its best report.",
        "Not drawn: 'idle', which has no value that counts yet.",
    ]
    differing = [name for name in tab.texts(".differs th") if name.startswith("scheduler")]
    assert differing == ["scheduler.reduction_factor"]
    tab.page.close()

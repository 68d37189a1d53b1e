"""The exported page, in a real browser."""

import math
import re
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect

import forktune as ft

import page_studies as studies
from browsing import Tab, highlighted, points
from page_studies import MARKUP
from support import command, run, snapshot

OF_PARAMETERS = ["importance", "slices", "parallel"]
OF_COST = ["progress", "timeline"]
VIEWS = {
    "pbt": ["curves", "tree", "schedule", *OF_PARAMETERS, *OF_COST],
    "asha": ["curves", *OF_PARAMETERS, *OF_COST],
    "fan": ["curves", *OF_PARAMETERS, *OF_COST],
    "two_objectives": ["pareto", *OF_PARAMETERS, *OF_COST],
    "empty": [],
    "all_failed": ["timeline"],
    "hostile": ["curves", "tree", "schedule", *OF_PARAMETERS, *OF_COST],
}


@pytest.fixture(scope="module")
def tabs():
    return {}


@pytest.fixture
def opened(browser, stored, tabs):
    """A study and its page. A page is slow to open, so tests share it, and leave it as it was."""
    used = []

    def get(name):
        study, database = stored(name)
        if name not in tabs:
            out = database.with_suffix(".html")
            assert command("export", database, out).exit_code == 0
            tabs[name] = Tab(browser, out.as_uri(), offline=True)
        used.append(tabs[name])
        return study, tabs[name].settle()

    yield get
    for tab in used:
        tab.page.mouse.move(0, 0)
        if tab.page.locator("#story.selected").count():
            tab.page.get_by_role("button", name="Clear").click()
        assert (tab.errors, tab.requests) == ([], [tab.url])


def of_kind(traces, suffix):
    return [trace for uid, trace in traces.items() if re.fullmatch(rf"(?!selected).*{suffix}", uid)]


def trained(line):
    """The reports along a lineage: each trial's, up to where the next was forked."""
    ends = [*(child.start_step for child in line[1:]), math.inf]
    own = zip(line, ends, strict=True)
    return {x: y for trial, end in own for x, y in trial.reports.items() if x <= end}


@pytest.mark.parametrize("name", VIEWS)
def test_a_page_has_just_the_views_that_apply(opened, name):
    study, tab = opened(name)
    assert tab.views() == VIEWS[name]
    assert tab.text("h1") == study.name
    assert tab.text(".tile.trials .figure") == str(len(study.trials))
    drawn = tab.page.locator(".plot").evaluate_all("all => all.map(p => p.querySelector('.trace'))")
    assert all(drawn)


def test_the_summary_of_a_population_gives_the_winner_and_its_schedule(opened):
    study, tab = opened("pbt")
    line = study.lineage()
    assert len(line) > 1
    assert tab.text(".tile.best .figure") == f"{study.best.value:.6g}"
    assert tab.texts(".descent button") == [str(trial.number) for trial in line]
    assert [row.split()[:3] for row in tab.page.locator(".answer tbody tr").all_inner_texts()] == [
        [str(trial.number), str(trial.start_step), f"{trial.params['lr']:.4g}"] for trial in line
    ]
    assert tab.texts(".stops .what") == [
        f"replaced by a fork at epoch {4 * n}" for n in range(1, 6)
    ]
    # Ten members trained all 24 epochs, so nothing was saved. The rehearsal took four more.
    assert (tab.text(".tile.spent .figure"), tab.texts(".tile.saved")) == ("244", [])


def test_steps_saved_are_those_that_pruned_trials_left(opened):
    study, tab = opened("asha")
    saved = sum(27 - max(trial.reports) for trial in study.trials if trial.state == "pruned")
    assert tab.text(".tile.saved .figure") == f"{saved:,}"
    assert tab.texts(".answer th") == list(study.best.params)


def test_failures_are_grouped_by_cause_whatever_their_numbers(opened):
    _, tab = opened("all_failed")
    assert tab.texts(".failures .size") == ["5", "2"]
    assert tab.texts(".failures .what")[1] == "KeyError: 'label'"
    tab.page.locator(".failures summary").nth(1).click()
    tab.page.locator(".failures").get_by_label("trial 5").click()
    assert "in all_failed" in tab.text("#story pre")


def test_curves_go_by_state_and_leave_their_donors_at_the_boundaries(opened):
    study, tab = opened("pbt")
    traces, trials = tab.traces("curves"), study.trials
    for trial in trials:
        start = trial.start_step
        joint = [] if trial.parent is None else [(start, trials[trial.parent].reports[start])]
        drawn = points(traces[f"{trial.state}-lines"])[trial.number]
        assert drawn == [*joint, *trial.reports.items()]
    assert [shape["x0"] for shape in tab.layout("curves")["shapes"]] == [4, 8, 12, 16, 20]
    lineage = {x: y for line in points(traces["lineage"]).values() for x, y in line}
    assert lineage == trained(study.lineage())


def test_rungs_are_marked_and_states_differ_in_shape(opened):
    _, tab = opened("asha")
    assert [shape["x0"] for shape in tab.layout("curves")["shapes"]] == [1, 3, 9]
    marks = of_kind(tab.traces("slices"), "marks")
    assert {trace["name"] for trace in marks} == {"winner", "complete", "pruned", "failed"}
    assert len({trace["marker"]["symbol"] for trace in marks}) == 4


def test_a_band_spans_the_replicates_of_a_fan(opened):
    study, tab = opened("fan")
    bands = points(*(tab.traces("curves")[f"{state}-band"] for state in ("pruned", "complete")))
    for trial in study.trials:
        rows = {step: [each[step] for each in trial.replicate_reports] for step in trial.reports}
        lows, highs = ([(step, edge(row)) for step, row in rows.items()] for edge in (min, max))
        assert bands[trial.number] == lows + highs[::-1]
    assert "Too few trials" in tab.text("#importance")


def test_the_tree_joins_each_child_to_its_donor_and_tells_the_mutation(opened):
    study, tab = opened("pbt")
    traces, trials = tab.traces("tree"), study.trials
    branches = points(*of_kind(traces, "-lines"))
    rows = {number: branch[-1][1] for number, branch in branches.items()}
    assert len(set(rows.values())) == len(trials)
    for trial in trials:
        joint = [] if trial.parent is None else [(trial.start_step, rows[trial.parent])]
        own = [(step, rows[trial.number]) for step in (trial.start_step, max(trial.reports))]
        assert branches[trial.number] == joint + own
    assert list(points(traces["lineage"])) == [trial.number for trial in study.lineage()]
    best = study.best
    label = tab.hover("tree", best.start_step, rows[best.number])
    assert f"lr: {trials[best.parent].params['lr']:.4g} → {best.params['lr']:.4g}" in label


def test_the_schedule_has_a_panel_for_each_parameter_that_forks_changed(opened):
    study, tab = opened("pbt")
    assert tab.page.locator("#schedule .plot").count() == 2
    for panel, name in enumerate(["lr", "momentum"]):
        traces = tab.traces("schedule", panel)
        treads = [stair[-2] for stair in points(traces["lineage"]).values()]
        assert treads == [(start, params[name]) for start, params in study.schedule()]
        population = {n: stair[-1][1] for n, stair in points(traces["population"]).items()}
        assert population == {trial.number: trial.params[name] for trial in study.trials}


def test_the_best_value_is_set_against_the_steps_spent(opened):
    study, tab = opened("asha")
    spent, records = 0, []
    for trial in study.trials:  # One worker ran them in turn.
        spent += max(trial.reports, default=1)
        if trial.state == "complete" and (not records or trial.value > records[-1][1]):
            records.append((spent, trial.value))
    stairs = tab.traces("progress")["best-complete-trial"]
    assert list(zip(stairs["x"], stairs["y"], strict=True)) == [*records, (spent, study.best.value)]


def test_the_timeline_has_each_stay_on_the_worker_in_turn(opened):
    study, tab = opened("asha")
    bars = sorted(
        bar
        for trace in tab.traces("timeline").values()
        for bar in zip(trace["base"], trace["x"], trace["customdata"], strict=True)
    )
    assert [number for *_, number in bars] == [trial.number for trial in study.trials]
    assert all(one[0] + one[1] <= other[0] for one, other in pairwise(bars))


def test_slices_parallel_coordinates_and_importance_hold_the_trials(opened):
    study, tab = opened("asha")
    scored = [trial for trial in study.trials if trial.value is not None]
    sliced = points(*tab.traces("slices").values())
    assert all(sliced[trial.number] == [(trial.params["lr"], trial.value)] for trial in scored)
    assert tab.layout("slices")["xaxis"]["type"] == "log"

    lines = points(*tab.traces("parallel").values())
    low, high = (edge(trial.params["lr"] for trial in study.trials) for edge in (min, max))
    for trial in scored:
        share = math.log(trial.params["lr"] / low) / math.log(high / low)
        assert lines[trial.number][0][1] == pytest.approx(share, abs=1e-4)
        assert (lines[trial.number][4][1] < 0) == ("nesterov" not in trial.params)
    assert lines[study.best.number][-1] == (5, 1)

    shares = study.importance()
    assert tab.texts("#importance .ytick") == list(shares)
    assert tab.texts("#importance .bartext") == [f"{share:.0%}" for share in shares.values()]


def test_a_drag_along_a_parallel_axis_keeps_the_trials_that_pass_there(opened):
    _, tab = opened("asha")
    every = points(*tab.traces("parallel").values())
    tab.drag("parallel", (3, 1.05), (3, 0.8))
    tab.page.get_by_role("button", name="Reset view").wait_for()
    kept = points(*tab.traces("parallel").values())
    assert kept == {number: line for number, line in every.items() if line[3] == (3, 1)} != {}
    assert set(tab.listed()) <= set(kept)
    assert f"of {len(kept)} that match" in tab.text("#matches")
    tab.page.get_by_role("button", name="Reset view").click()
    assert points(*tab.traces("parallel").values()) == every != kept


def test_the_pareto_front_is_starred_and_each_objective_can_be_chosen(opened):
    study, tab = opened("two_objectives")
    front = {trial.number: [trial.values] for trial in study.pareto_front}
    assert points(tab.traces("pareto")["star-marks"]) == front
    best_first = sorted(front, key=front.get, reverse=True)
    assert tab.texts(".answer button") == list(map(str, best_first))
    assert tab.listed()[: len(front)] == best_first
    tab.page.locator("#slices select").select_option("objective 1")
    stars = points(tab.traces("slices")["star-marks"])
    assert {n: y for n, [(_, y)] in stars.items()} == {n: y for n, [(_, y)] in front.items()}


def test_a_trial_picked_in_one_view_is_selected_in_all(opened):
    study, tab = opened("pbt")
    worst = max(study.trials, key=lambda trial: trial.value)
    tab.click("slices", worst.params["momentum"], worst.value, panel=1)
    expect(tab.page.locator("#story.selected h2")).to_have_text(f"Trial {worst.number}")
    assert tab.texts("#story .lines p") == study.explain(worst.number).splitlines()
    assert tab.texts("#trials [aria-current=true] td")[0] == str(worst.number)
    assert highlighted(tab.traces("curves")) == set(worst.reports.items())
    assert highlighted(tab.traces("slices")) == {(worst.params["lr"], worst.value)}
    for view in ("tree", "schedule", "parallel", "progress", "timeline"):
        traces = tab.traces(view)
        traces.pop("grips", None)
        own = points(*(trace for trace in traces.values() if "customdata" in trace))
        assert highlighted(traces) == set(own[worst.number])
    tab.page.keyboard.press("Escape")
    assert highlighted(tab.traces("curves")) == set()


def test_a_selected_fork_is_traced_back_through_its_ancestors(opened):
    study, tab = opened("pbt")
    last = study.trials[-1]
    row = points(*of_kind(tab.traces("tree"), "-lines"))[last.number][-1][1]
    tab.click("tree", (last.start_step + 24) / 2, row)
    expect(tab.page.locator("#story.selected h2")).to_have_text(f"Trial {last.number}")
    line = study.lineage(last.number)
    assert highlighted(tab.traces("curves")) == set(trained(line).items())
    assert tab.texts("#story button.trial") == [str(trial.number) for trial in line]


@pytest.mark.parametrize("name", ["pbt", "fan", "all_failed"])
def test_every_story_is_that_of_explain_without_the_storages_place(opened, stored, name):
    study, tab = opened(name)
    folder = re.escape(str(stored(name)[1]))
    stories = tab.page.evaluate("state.data.table.rows.map(row => row.story)")
    told = (study.explain(trial.number) for trial in study.trials)
    assert stories == [re.sub(rf"{folder}\S*/", "", story) for story in told]


def test_the_table_sorts_filters_and_selects_from_the_keyboard(opened):
    study, tab = opened("asha")
    page, keys, trials = tab.page, tab.page.keyboard, study.trials
    assert tab.listed()[0] == study.best.number
    page.locator("#trials th button", has_text="dropout").focus()
    keys.press("Enter")
    rising = [trial.number for trial in sorted(trials, key=lambda trial: trial.params["dropout"])]
    assert tab.listed() == rising[:25]
    keys.press("Enter")
    assert tab.listed() == rising[::-1][:25]
    assert tab.text("[aria-sort=descending]") == "dropout"

    headings = tab.texts("#trials th")
    for key in ["Tab"] * headings[::-1].index("dropout") + [
        "Tab",
        "ArrowDown",
        "PageDown",
        "Enter",
    ]:
        keys.press(key)
    assert tab.listed() == rising[::-1][25:50]
    assert tab.text("#story.selected h2") == f"Trial {rising[::-1][26]}"
    keys.press("End")
    assert tab.texts("tr:focus td")[0].split()[0] == str(rising[0])
    page.locator("[aria-sort] button").click()

    def found(query):
        page.locator("#filter").fill(query)
        return sorted(tab.listed())

    def where(test):
        return [trial.number for trial in trials if test(trial)]

    sgd = where(lambda trial: trial.params["lr"] < 1e-3 and trial.params["optimizer"] == "sgd")
    assert found("lr < 1e-3 optimizer=sgd") == sgd
    assert found("memoryerror") == where(lambda trial: trial.state == "failed") != []
    assert (found("lr<0,001"), tab.text("#fault")) == ([], "0,001 is not a number.")
    page.locator("#state").select_option("complete")
    assert found("") == where(lambda trial: trial.state == "complete")
    page.locator("#state").select_option("")


def test_markup_shows_as_text(opened):
    _, tab = opened("hostile")
    tab.page.locator("#trials tr[data-trial='2']").click()
    assert tab.page.title() == f"{MARKUP} · forktune"
    assert f"ValueError: {MARKUP}" in tab.text("#story pre")
    assert str({MARKUP: [MARKUP]}) in tab.texts("#story td")
    # A unit, parameter, metric and attribute
    assert tab.texts("#trials th").count(f"{MARKUP[:32]}…") == 4
    assert tab.texts("#curves .xtitle") == [MARKUP]
    assert tab.texts("#slices .xtitle")[0] == f"{MARKUP[:36]}…"
    x, y = points(tab.traces("curves")["complete-lines"]).popitem()[1][-2]
    assert f"{MARKUP} {x}: " in tab.hover("curves", x, y)
    assert tab.page.locator("img, b, .plot a[href]").count() == 0


def test_values_that_are_not_finite_break_nothing_and_are_owned_up_to(opened):
    study, tab = opened("hostile")
    notes = tab.text("#curves .notes")
    reports = [value for trial in study.trials for value in trial.reports.values()]
    assert f"{sum(not math.isfinite(value) for value in reports)} values of NaN" in notes
    assert f"Off the scale: {reports.count(1e308)} values" in notes
    assert tab.layout("curves")["yaxis"]["range"][1] < 2
    tab.page.locator("#trials th button", has_text="value").click()
    values = tab.texts("#trials td:nth-child(3)")
    assert values[-4:] == ["1e+308", "inf", "nan", ""]


def test_the_key_hides_a_state_and_the_scale_can_be_changed(opened):
    _, tab = opened("fan")
    card = tab.page.locator("#curves")
    for shown, scale in [(False, "log"), (True, "linear")]:
        card.get_by_role("button", name="pruned").click()
        card.get_by_role("button", name="Log scale").click()
        assert ("pruned-lines" in tab.traces("curves")) is shown
        assert tab.layout("curves")["yaxis"]["type"] == scale


def test_a_narrow_dark_screen_gets_a_dark_page_that_fits(stored, report_of):
    tab = report_of(stored("pbt")[0], width=360, color_scheme="dark")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 360
    assert tab.layout("curves")["template"]["layout"]["paper_bgcolor"] == "#191d25"
    best, trials = (tab.page.locator(".tile .figure").nth(n).bounding_box() for n in (0, 1))
    assert best["height"] == trials["height"]  # No number is broken over two lines.
    tab.page.locator(".tile.best button").click()
    expect(tab.page.locator("#story")).to_be_in_viewport()
    tab.page.locator("#theme").click()
    assert tab.layout("curves")["template"]["layout"]["paper_bgcolor"] == "#ffffff"


def test_a_large_study_is_thinned_but_for_the_winners_lineage(report_of):
    def objective(trial):
        lr = trial.suggest_float("lr", 0.1, 1.0)
        w = float(trial.checkpoint.split()[0]) if trial.checkpoint else 0.0
        for step in trial.steps():
            w += lr / step
            trial.record_checkpoint(f"{w} {trial.number} {step}")
            trial.report(w, step)
            if step == 120 and trial.number % 10 == 3:
                return

    settings = {"direction": "minimize", "horizon": 150, "scheduler": ft.Pbt(25)}
    study = studies.study_in(":memory:", "large", **settings)
    run(study, objective, trials=250)
    tab, trials = report_of(study), study.trials
    assert f"300 of {len(trials)} trials are drawn" in tab.text("#curves .notes")
    assert "thinned to 100 points" in tab.text("#curves .notes")
    traces = tab.traces("curves")
    lineage = {x: y for line in points(traces["lineage"]).values() for x, y in line}
    assert lineage == trained(study.lineage())

    drawn = points(*of_kind(traces, "-lines"))
    left_out = next(t for t in trials if t.number not in drawn and t.parent is None)
    tab.page.locator("#filter").fill(f"trial={left_out.number}")
    tab.page.locator("#trials tbody tr").click()
    assert max(highlighted(tab.traces("curves"))) == pytest.approx(max(left_out.reports.items()))
    assert highlighted(tab.traces("tree"))


def test_a_programs_log_is_named_without_its_folder(report_of, tmp_path):
    study = studies.study_in("secret.db", "program")
    with pytest.raises(ft.RunFailedError):
        run(study, ft.Subprocess(["false"], {}), trials=1)
    assert "secret.db" in study.trials[0].reason
    data = report_of(study).page.evaluate("JSON.stringify(state.data)")
    assert "Log: " in data
    assert "secret.db.checkpoints" not in data
    assert data.count(str(tmp_path)) <= 1  # In the commands


@pytest.mark.slow
def test_export_writes_the_page_and_nothing_else():
    studies.all_failed("study.db").close()
    before = snapshot()
    result = command("export", "study.db", "My Report.HTML")
    assert (result.stdout, result.stderr) == ("", "Wrote the report to My Report.HTML.\n")
    after = snapshot()
    assert after.pop(Path("My Report.HTML"))
    assert after == before
    assert "is for a .csv" in command("export", "study.db", "a.html", "--reports").stderr

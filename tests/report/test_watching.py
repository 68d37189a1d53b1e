"""What the page says of a run: how far it is, how it ended, and that it died."""

import html
import os
import re
import signal
import time
from contextlib import suppress

import pytest
from playwright.sync_api import expect

import forktune as ft
from forktune import plots

import page_studies as studies
from browsing import Tab, points
from support import memory_study, run, snapshot


def strip(study):
    """The words above a notebook's summary, which are the page's too."""
    found = re.search(r'<div class="block run .*?</div>', study._repr_html_())
    return found and " ".join(html.unescape(re.sub("<.*?>", " ", found[0])).split())


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"trials": 4}, r"Running 37%, (about .* left|finishing) 2 of 4 trials started"),
        ({"budget": 12}, r"Running 50%, (about .* left|finishing) 6 of 12 steps"),
        ({"max_cost": 24}, r"Running 50%, (about .* left|finishing) cost 12 of 24"),
        ({"timeout": 72_000}, r"Running 0%, at most .* h.* left .* of a timeout of 20 h"),
        ({"patience": 3}, r"Running .* so far · ends once 3 full trials gain nothing"),
    ],
)
def test_every_limit_shows_progress(limits, expected):
    def objective(trial):
        for step in trial.steps():
            trial.report(1 / step, step, cost=2)
            if (trial.number, step) == (1, 2):
                said.append(strip(study))
                study.stop()
                said.append(strip(study))

    study, said = memory_study(horizon=4), []
    assert strip(study) is None
    run(study, objective, executor="inline", **limits)
    assert re.match(expected, said[0]), said
    assert said[1].startswith("Stopping")


def test_the_time_left_follows_this_runs_own_pace(monkeypatch):
    def objective(trial):
        clock[0] += 60
        trial.report(1, 1)
        said.append(strip(study))

    study, said, clock = memory_study(horizon=1), [], [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    run(study, objective, trials=10, lease=10**6)
    clock[0] += 86_400
    run(study, objective, trials=20, lease=10**6)
    assert said[11].startswith("Running 60%, about 8 min left")
    assert ", after 10 min The study has run its 20 trials." in strip(study)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (KeyboardInterrupt, "It was interrupted. Run it again to go on."),
        (ValueError, "Every trial failed. Fix the cause and run again."),
    ],
)
def test_a_run_that_raises_has_ended_too(fault, expected):
    def objective(trial):
        raise fault

    study = memory_study()
    with suppress(KeyboardInterrupt, ft.RunFailedError):
        run(study, objective, trials=2)
    assert re.fullmatch(f"Ended .* {expected}", strip(study))


def test_a_killed_run_is_shown_as_such_and_its_outage_as_no_work(browser, dashboard, launch):
    server = dashboard()
    tab = Tab(browser, server.url)
    page = tab.page
    expect(page.locator("#empty")).to_contain_text("There is no database at")
    assert snapshot() == {}
    script = launch("""
        import time
        import forktune as ft

        def objective(trial):
            trial.report(1, 1)
            time.sleep(600)

        ft.Study("s", storage="study.db").run(objective, trials=1, timeout=6000)
    """)
    expect(page.locator(".tile.best")).to_contain_text("running at step 1")
    expect(page.locator(".run")).to_contain_text("of a timeout of 1 h 40 min")
    expect(page.locator(".run")).not_to_have_text(tab.text(".run"), use_inner_text=True)
    os.kill(script.pid, signal.SIGKILL)
    script.wait()
    expect(page.locator(".run.alarm")).to_contain_text("Run the study again")
    assert points(tab.traces("curves")["interrupted-lines"]) == {0: [(1, 1)]}
    assert "running" not in " ".join(tab.texts("#summary, #views, tbody, #story")).lower()
    assert "running" not in str([tab.traces(view) for view in tab.views()])
    assert "?study=s&" in page.url
    page.close()
    assert "The page waits for it." in server.stop()

    def first_stay():
        [bars] = plots.timeline(study).select_traces({"type": "bar"})
        return bars.x[0]

    study = ft.load("s", "study.db")
    until_its_report = first_stay()
    with pytest.warns(ft.ForktuneWarning):
        run(study, lambda trial: 1.0, trials=1)
    assert first_stay() == until_its_report
    assert strip(study).startswith("Ended")


@pytest.mark.parametrize(("width", "view"), [(1400, "curves"), (1400, "progress"), (390, "curves")])
def test_the_plot_that_is_watched_stays_where_it_is(browser, dashboard, width, view):
    study = studies.study_in("study.db", "growing", horizon=24, scheduler=ft.Pbt(4))
    run(study, studies.descend, trials=1, budget=2)
    tab = Tab(browser, dashboard().url, width=width).settle()
    is_at_the_top = (width, view) == (1400, "curves")
    if not is_at_the_top:
        tab.plot(view).evaluate("plot => plot.scrollIntoView({ block: 'center' })")
    before = tab.plot(view).bounding_box()["y"]
    run(study, studies.descend, trials=10)
    study.tell(study.ask(), error=KeyError("label"))
    expect(tab.page.locator(".failures")).to_be_attached()
    assert "tree" in tab.settle().views()
    assert tab.plot(view).bounding_box()["y"] == pytest.approx(before, abs=1.5)
    assert (tab.page.evaluate("scrollY") == 0) == is_at_the_top
    tab.page.close()

"""The dashboard's page while its study changes, dies or is replaced."""

import shutil
from pathlib import Path

import pytest
from dashboards import forwarded
from playwright.sync_api import expect

import forktune as ft

import page_studies as studies
from browsing import Tab
from support import ROOT, command, succeeded, wait_until


@pytest.fixture
def live(browser, dashboard):
    """A study with two running trials, a function that makes them report, and its page."""
    study = studies.study_in("study.db", "live", horizon=1000)
    trials, steps = [study.ask(), study.ask()], iter(range(1, 1000))

    def report():
        step = next(steps)
        for trial in trials:
            trial.report(trial.number + 1 / step, step)
        return str(2 * step)

    report()
    tab = Tab(browser, dashboard().url).settle()
    yield report, tab
    tab.page.close()
    assert tab.errors == []


def fetch_news(tab, report):
    with tab.page.expect_response(lambda response: response.status == 200):
        spent = report()
    with tab.page.expect_request("**/data?*"):  # The next request follows the showing.
        return spent


def test_an_update_between_press_and_release_swallows_no_click(live):
    report, tab = live
    for number in (1, 0):
        tab.page.locator(f"tr[data-trial='{number}'] td").nth(2).hover()
        tab.page.mouse.down()
        spent = fetch_news(tab, report)
        tab.page.mouse.up()
        expect(tab.page.locator("#story.selected h2")).to_have_text(f"Trial {number}")
        expect(tab.page.locator(".tile.spent .figure")).to_have_text(spent)


def test_selected_text_outlasts_an_update(live):
    report, tab = live
    tab.page.locator(".tile.spent .figure").select_text()
    spent = fetch_news(tab, report)
    expect(tab.page.locator("#live")).to_have_text("Held while text is selected")
    assert tab.page.evaluate("String(getSelection())") == "2"
    tab.page.mouse.wheel(0, 5000)
    wait_until(lambda: tab.page.evaluate("scrollY"))
    expect(tab.page.locator("#live")).to_be_in_viewport()
    tab.page.evaluate("getSelection().empty()")
    expect(tab.page.locator(".tile.spent .figure")).to_have_text(spent)


def test_a_plot_follows_the_data_after_autoscale(live):
    report, tab = live
    tab.plot("curves").hover()
    tab.plot("curves").locator("[data-title=Autoscale]").click()
    spent = [report() for _ in range(20)][-1]
    expect(tab.page.locator(".tile.spent .figure")).to_have_text(spent)
    assert tab.layout("curves")["xaxis"]["range"][1] >= 21


@pytest.mark.parametrize("deleted", ["study", "file"])
def test_a_study_that_is_made_again_replaces_the_old_one(browser, dashboard, deleted):
    def make(value):
        with ft.Study("s", storage="study.db") as study:
            study.tell(study.ask(), value)

    make(0.25)
    page = Tab(browser, dashboard().url).page
    expect(page.locator(".tile.best .figure")).to_have_text("0.25")
    page.locator(".tile.best button").click()
    if deleted == "study":
        assert command("delete", "study.db", "--study", "s", "--yes").exit_code == 0
    else:
        for file in Path().glob("study.db*"):
            shutil.rmtree(file) if file.is_dir() else file.unlink()
    expect(page.locator("#live")).to_have_class("lost")
    make(0.75)
    expect(page.locator(".tile.best .figure")).to_have_text("0.75")
    expect(page.locator("#live")).to_have_text("Live")
    assert page.locator("#story.selected").count() == 0
    page.close()


def test_studies_are_switched_and_compared_through_a_forwarded_port(browser, dashboard, database):
    for name, value in [("a & b", 0.25), ("second", 0.75)]:
        with ft.Study(name, storage=database) as study:
            (trial := study.ask()).suggest_float("x", value, 1)
            study.tell(trial, value)
    server = dashboard(source=database)
    with forwarded(server.port) as port:
        page = Tab(browser, f"http://localhost:{port}/?{server.query}").page
        expect(page.locator("h1")).to_have_text("second")
        page.locator("#study").select_option("a & b")
        expect(page.locator(".tile.best .figure")).to_have_text("0.25")
        page.locator("#versus").select_option("second")
        best = page.locator("tr", has_text="best value").locator("td")
        expect(best).to_have_text(["0.25", "0.75"])
        page.reload()
        expect(page.locator("tr.differs th")).to_have_text(["x", "params.x"])
        expect(page.locator("#live")).to_have_text("Live")
        page.get_by_label("Take a & b out").click()
        expect(page.locator("h1")).to_have_text("second")
        page.get_by_role("button", name="Discard…").click()
        page.keyboard.press("Enter")
        expect(page.locator("#outcome")).to_have_text("Discarded trial 0.")
        page.close()


def test_the_dashboard_works_in_firefox(launch):
    studies.pbt("study.db").close()
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import forktune as ft
        from dashboards import Dashboard
        from firefox import firefox
        from support import wait_until

        server, study = Dashboard("study.db", "--port", "0"), ft.load(storage="study.db")
        try:
            with firefox(server.url) as tab:
                wait_until(lambda: tab.texts("#slices .trace") and not tab.texts("[aria-busy]"))
                tab.click("#slices .trace:last-child .point")  # The winner's star
                wait_until(lambda: tab.texts("#story.selected h2"))
                assert tab.texts("#story h2") == [f"Trial {study.best.number}"]
                tab.click("#filter")
                tab.type("number < 2 or number = 4")
                assert len(tab.texts("#trials tbody tr")) == 3
                tab.click("#story .steer button:last-child")
                tab.click("#ask .primary")
                wait_until(lambda: "discarded" in tab.texts(".tile.trials")[0])
                assert tab.errors == [], tab.errors
        finally:
            server.stop()
    """
    succeeded(launch(script, ROOT / "tests" / "helpers", loopback_only=True))

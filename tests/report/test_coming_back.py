"""A reload, a link, and a study that has changed since."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import forktune as ft
from forktune import plots

from browsing import Tab, points
from support import command, wait_until


def one_trial(name, value):
    with ft.Study(name, storage="study.db") as study:
        study.tell(study.ask(), value)


def test_a_reload_brings_back_all_that_the_reader_chose(stored, report_of):
    tab = report_of(stored("asha")[0])
    page = tab.page
    page.locator("#theme").click()
    page.locator("#curves").get_by_role("button", name="pruned").click()
    tab.drag("curves", (10, 0.9), (20, 0.6))
    tab.drag("parallel", (1, 1.05), (1, 0.2))
    for _ in range(2):
        page.locator("#trials th button", has_text="dropout").click()
    page.locator("#next").click()
    tab.plot("progress").evaluate("plot => plot.scrollIntoView({ block: 'center' })")
    page.mouse.move(0, 0)
    wait_until(lambda: page.evaluate("/at=progress/.test(location.hash)"))

    def seen():
        return (
            tab.settle().listed(),
            tab.text("#matches"),
            page.get_attribute("html", "data-theme"),
            list(tab.traces("curves")),
            [tab.layout("curves")[axis]["range"] for axis in ("xaxis", "yaxis")],
            points(*tab.traces("parallel").values()),
            pytest.approx(tab.plot("progress").bounding_box()["y"], abs=1.5),
        )

    before = seen()
    assert before[1].startswith("26")
    assert (before[2], "brushes" in before[1]) == ("dark", True)
    page.reload()
    assert seen()[:-1] == before[:-1]
    assert tab.plot("progress").bounding_box()["y"] == before[-1]


def test_an_address_that_was_edited_or_is_anothers_breaks_nothing(stored, report_of):
    tab = report_of(stored("asha")[0])
    odd = '{"chosen":{},"scale":1,"hidden":3,"brushes":[null,[0,["a"]]],"zooms":[{"xaxis":4}]}'
    tab.page.goto(
        f"{tab.url}#trial=3&sort=-&page=x&state=odd&at=,&slices=7&curves={{&parallel={odd}"
    )
    expect(tab.page.locator("#story.selected h2")).to_have_text("Trial 3")
    plots.write_report(stored("pbt")[0], Path("report.html"))
    tab.page.reload()
    assert tab.settle().texts("#story.selected") == []


def test_the_address_keeps_to_its_study_even_under_a_new_name(browser, dashboard):
    one_trial("a & b", 0.25)
    server = dashboard()
    assert "?study=a+%26+b&token=" in server.url
    page = Tab(browser, server.url).page
    page.locator(".tile.best button").click()
    one_trial("newer", 0.75)
    page.reload()
    expect(page.locator("#story.selected")).to_contain_text("with 0.25")

    assert command("rename", "study.db", "first", "--study", "a & b").exit_code == 0
    expect(page.locator("#outcome")).to_have_text("a & b was renamed to first.")
    assert ("?study=first&" in page.url, page.locator("#story.selected").count()) == (True, 1)
    page.goto(server.url)
    expect(page.locator("h1")).to_have_text("first")

    page.goto(server.url.replace("a+%26+b", "frist"))
    expect(page.locator("#empty")).to_have_text("The database has no study named 'frist' yet.")
    page.locator("#study").select_option("newer")
    expect(page.locator(".tile.best .figure")).to_have_text("0.75")
    page.close()

"""The dashboard, as a process of its own on the loopback interface."""

import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

import forktune as ft

import page_studies as studies
from browsing import Tab, highlighted, points
from services import PASSWORD
from support import command, snapshot


def test_a_live_run_appears_and_the_reader_keeps_their_place(browser, dashboard):
    study = studies.study_in("study.db", "live", horizon=20)
    server = dashboard()
    tab = Tab(browser, server.url).settle()
    page = tab.page
    expect(page.locator("#live")).to_have_text("Live")
    assert tab.views() == []

    def report(steps):
        for step in steps:
            for trial in trials:
                trial.report(10 - step / 4 + trial.number, step)
        expect(page.locator(".tile.spent .figure")).to_have_text(str(2 * steps[-1]))

    trials = [study.ask(), study.ask()]
    report(range(1, 11))
    assert points(tab.traces("curves")["running-lines"])[1][-1] == (10, 8.5)

    tab.click("curves", 5, 9.75)
    expect(page.locator("#story.selected h2")).to_have_text("Trial 1")
    tab.drag("curves", (2, 10.4), (8, 8.2))
    expect(page.get_by_role("button", name="Reset view")).to_be_visible()
    zoomed = [tab.layout("curves")[axis]["range"] for axis in ("xaxis", "yaxis")]
    assert zoomed == [pytest.approx([2, 8], abs=0.1), pytest.approx([8.2, 10.4], abs=0.1)]
    page.locator("#trials tr[data-trial='1']").focus()
    scrolled = page.evaluate("scrollY")

    report(range(11, 16))
    assert [tab.layout("curves")[axis]["range"] for axis in ("xaxis", "yaxis")] == zoomed
    assert (15, 7.25) in highlighted(tab.traces("curves"))
    assert tab.texts("#story .lines p")[0] == "Trial 1 is running, with 7.25."
    assert (tab.texts("tr:focus td")[0], page.evaluate("scrollY")) == ("1", scrolled)
    page.get_by_role("button", name="Reset view").click()
    assert tab.layout("curves")["xaxis"]["range"][1] >= 15

    assert tab.errors == []
    assert all(request.startswith(server.url.partition("?")[0]) for request in tab.requests)
    assert (server.stop(), server.process.returncode) == ("", 130)
    expect(page.locator("#live")).to_have_text("Disconnected")
    page.close()


@pytest.mark.slow
def test_it_listens_on_loopback_needs_its_token_and_serves_nothing_else(dashboard):
    studies.all_failed("study.db").close()
    Path("notes.txt").write_text("private")
    before = snapshot()
    server = dashboard("--allow-host", "lab.test")
    listening = [each.laddr for each in server.process.net_connections()]
    assert listening == [("127.0.0.1", server.port)]

    for host in ["localhost", f"LOCALHOST:{server.port}", "[::1]:80", "127.0.0.1", "lab.test:443"]:
        assert server.request(host=host)[0] == 200
    for host in ["other.test", "localhost.other.test", "localhost@other.test", "192.0.2.1", ""]:
        for path in ("/", "/data"):
            status, body = server.request(path, host=host)
            assert (status, b"--allow-host" in body) == (400, True)
    for query in ["", "token=", "token=%C3%A9", server.query[:-1], server.query + "0"]:
        for path in ("/", "/data"):
            status, body = server.request(path, query=query)
            assert (status, b"?token=" in body) == (403, True)
    assert server.query.removeprefix("token=").encode() not in server.request()[1]
    for path in ["/notes.txt", "/study.db", "/../notes.txt", "/data/../study.db", "/%2e%2e/x"]:
        assert server.request(path) == (404, b"Not Found")
    for method in ("POST", "PUT", "DELETE"):
        assert {server.request(path, method)[0] for path in ("/", "/data")} == {405}
    assert server.request("/steer")[0] == 405
    assert server.stop() == ""
    assert snapshot() == before


def test_it_takes_no_lock_and_waits_for_none(dashboard):
    study = studies.study_in("study.db", "busy")
    server = dashboard()
    study.tell(study.ask(), 0.125)
    with closing(sqlite3.connect("study.db", timeout=0, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert b">0.125<" in server.request()[1]
        writer.execute("ROLLBACK")
        # This is busy for as long as anyone holds on to a view of the database.
        assert writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0


def test_postgres_is_only_read_and_its_password_stays_off_the_page(browser, dashboard, postgres):
    study = studies.study_in(postgres, "shared")
    study.tell(study.ask(), error=ConnectionError(f"No table at {postgres}\nTried {postgres}"))
    read_only = postgres.replace("options=", "options=-cdefault_transaction_read_only%3Don%20")
    server = dashboard(source=read_only)
    live = Tab(browser, server.url).settle()
    study.tell(study.ask(), 0.125)
    expect(live.page.locator(".tile.best .figure")).to_have_text("0.125")
    assert command("export", read_only, "report.html").exit_code == 0
    exported = Tab(browser, Path("report.html").resolve().as_uri()).settle()
    for tab in (live, exported):
        whole = tab.page.content() + tab.page.evaluate("JSON.stringify(state.data)")
        tab.page.close()
        assert "Tried postgresql://tester:***@" in whole
        assert PASSWORD not in whole
    assert PASSWORD not in study._repr_html_()
    assert server.stop() == ""
    study.close()


def test_a_server_that_does_not_answer_is_not_shown_as_live(browser, dashboard):
    ft.Study("s", storage="study.db").close()
    server = dashboard()
    page = Tab(browser, server.url).page
    expect(page.locator("#live")).to_have_text("Live")
    server.process.suspend()
    expect(page.locator("#live")).to_have_text("Waiting")
    server.process.resume()
    expect(page.locator("#live")).to_have_text("Live")
    page.close()


def test_a_damaged_study_is_explained_in_the_terminal_alone(dashboard):
    ft.Study("s", storage="study.db").close()
    server = dashboard()
    with closing(sqlite3.connect("study.db")) as database, database:
        database.execute("INSERT INTO forktune_events SELECT 1, 1, 0, '{}'")
    status, body = server.request("/data")
    assert (status, b"study.db" in body) == (503, False)
    assert "study.db is damaged" in server.stop()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--port", "{taken}"], "Give another --host or --port"),
        (["--host", ""], "--host must be"),
        (["--allow-host", "http://lab.test"], "no scheme or port"),
    ],
)
def test_a_bad_option_gets_a_message(options, advice):
    ft.Study("s", storage="study.db").close()
    with socket.create_server(("127.0.0.1", 0)) as other:
        options = [option.format(taken=other.getsockname()[1]) for option in options]
        result = command("dashboard", "study.db", *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert advice in result.stderr

"""Steering from the dashboard's buttons, and from the commands that other pages give."""

import json
import os
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from playwright.sync_api import expect

from forktune.study import driver_of

import page_studies as studies
from browsing import Tab
from services import HOST
from support import command, run, snapshot, story, succeeded

JSON = {"Content-Type": "application/json"}
ACTIVATIONS = ["relu", None, True, (8, 8), "<b>"]


def train(trial):
    trial.suggest_float("lr", 1e-6, 1, log=True)
    trial.suggest_categorical("act", ACTIVATIONS, frozen=False)
    trial.suggest_int("width", 1, 9, frozen=True)
    trial.load_state()
    for step in trial.steps():
        trial.report(1 / step, step, state=step)


def half_trained(storage="study.db"):
    study = studies.study_in(storage, "my study", horizon=6, rehearse=False)
    study.enqueue({"lr": 1e-5, "act": True, "width": 3})
    run(study, train, budget=3)
    return study


def action(study, verb, **more):
    return json.dumps(
        {"verb": verb, "study": study.name, "uid": driver_of(study).settings.uid} | more
    )


def test_each_button_does_what_its_command_does_and_shows_it(browser, dashboard):
    study, twin = half_trained(), half_trained("twin.db")
    tab = Tab(browser, dashboard().url).settle()
    page, headline = tab.page, tab.page.locator("#story .lines p").first
    assert (tab.texts("#story .command"), page.locator("#stop").is_visible()) == ([], False)

    tab.button("Stop").click()
    expect(headline).to_contain_text("Trial 0 is pruned")
    expect(tab.button("Stop")).to_be_disabled()
    expect(tab.button("Stop")).to_have_attribute("title", "This trial has ended.")
    tab.button("Resume").click()
    expect(page.locator("#outcome")).to_have_text(
        "Trial 0 is first in line. No run is live, so start one."
    )
    expect(headline).to_contain_text("Trial 0 is waiting")

    tab.button("Fork…").click()
    form = page.locator("#ask")
    lr, act, step = (form.locator("input, select").nth(place) for place in range(3))
    assert form.locator("label").count() == 3  # A fork cannot change the width.
    assert (float(lr.input_value()), act.input_value(), step.input_value()) == (1e-5, "True", "3")
    lr.fill("2")
    tab.button("Fork").click()
    expect(form.locator(".fault")).to_contain_text("2 is not in")
    lr.fill("0.25")
    act.select_option("(8, 8)")
    study.enqueue({"lr": 0.5})  # An update leaves the form alone.
    expect(page.locator(".tile.trials .figure")).to_have_text("2")
    tab.button("Fork").click()
    expect(headline).to_have_text("Trial 2 is waiting.")
    assert study.trials[2].params == {"lr": 0.25, "act": (8, 8), "width": 3}

    page.locator("#story").get_by_label("trial 0").click()
    tab.button("Discard…").click()
    form.get_by_label("Reason").fill(studies.MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_have_text("Discarded trials 0 and 2.")
    expect(page.locator("#story .lines")).to_contain_text(studies.MARKUP)
    page.locator("tr[data-trial='2']").click()
    tab.button("Restore").click()
    expect(page.locator("#outcome.fault")).to_contain_text("Restore that instead.")
    page.locator("tr[data-trial='0']").click()
    tab.button("Restore").click()
    expect(page.locator("#story .lines")).to_contain_text("Restored by the user.")
    assert [error for error in tab.errors if "400" not in error] == []
    page.close()

    command("stop", "twin.db", 0), command("resume", "twin.db", 0), twin.enqueue({"lr": 0.5})
    command("fork", "twin.db", 0, "lr=0.25", "act=(8, 8)")
    command("discard", "twin.db", 0, "--reason", studies.MARKUP), command("restore", "twin.db", 0)
    assert story(study) == story(twin)
    study.verify()


def test_stop_ends_a_live_run(browser, dashboard, launch):
    script = launch("""
        import time
        import forktune as ft

        def objective(trial):
            trial.load_state()
            for step in trial.steps():
                time.sleep(0.5)
                trial.report(1 / step, step, state=0)

        study = ft.Study("s", storage="study.db", horizon=10**6)
        print(study.run(objective, trials=1).stopped_by)
    """)
    tab = Tab(browser, dashboard().url)
    tab.button("Stop the study…").click()
    tab.button("Stop the study").click()
    expect(tab.page.locator(".run.ended")).to_contain_text("The study was told to stop.")
    expect(tab.page.locator("#stop")).to_be_hidden()
    succeeded(script)
    tab.page.close()


@pytest.mark.slow
def test_an_action_needs_the_token_this_site_and_this_study(dashboard):
    study = half_trained()
    server, body, before = dashboard(), action(study, "stop", trial=0), story(study)
    own = f"http://{HOST}:{server.port}"

    def status(body=body, headers=JSON, **more):
        return server.request("/steer", "POST", body=body, headers=headers, **more)[0]

    assert (status(query=""), status(query="token=0"), status(host="other.test")) == (403, 403, 400)
    for origin in ("http://other.test", "null", f"http://{HOST}:1", f"{own}.other.test"):
        assert status(headers=JSON | {"Origin": origin}) == 403
    for site in ("cross-site", "same-site"):
        assert status(headers=JSON | {"Sec-Fetch-Site": site, "Origin": own}) == 403
        assert server.request("/data", headers={"Sec-Fetch-Site": site})[0] == 403
        assert server.request(headers={"Sec-Fetch-Site": site})[0] == 200  # A link opens it.
    assert status(headers={"Content-Type": "text/plain"}) == 415
    assert status(None, JSON | {"Content-Length": str(2**30)}) == 413
    faulty = [
        *("", "[]", b'{"verb": "\xff"}', action(study, "delete"), action(study, "resume")),
        *(action(study, "stop", trial=each) for each in (7, -1, "0", True)),
        *(action(study, "stop", trial=0, uid="another"), action(study, "stop", trail=0)),
    ]
    assert set(map(status, faulty)) == {400}
    assert story(study) == before
    assert status(headers=JSON | {"Origin": own}) == 200
    assert study.trials[0].state == "pruned"
    assert server.stop() == ""


def test_a_page_of_another_site_cannot_steer_even_with_the_token(browser, dashboard):
    study, server = half_trained(), dashboard()
    Path("site").mkdir()
    Path("site/index.html").write_text("<p>Another site</p>")
    with HTTPServer((HOST, 0), SimpleHTTPRequestHandler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = Tab(browser, f"http://{HOST}:{site.server_port}/site/").page
        site.shutdown()
    fates = page.evaluate(
        """([url, body, headers]) => Promise.allSettled([
            fetch(url, { method: "POST", body, headers }),
            fetch(url, { method: "POST", body, mode: "no-cors" }),
        ])""",
        [f"http://{HOST}:{server.port}/steer?{server.query}", action(study, "stop", trial=0), JSON],
    )
    page.close()
    assert [fate["status"] for fate in fates] == ["rejected"] * 2
    assert study.trials[0].state == "waiting"


def test_read_only_has_commands_for_buttons_and_writes_nothing(browser, dashboard):
    with half_trained() as study:
        body = action(study, "stop", trial=0)
    before, server = snapshot(), dashboard("--read-only")
    tab = Tab(browser, server.url).settle()
    assert (tab.texts("#story .steer"), len(tab.texts("#story .command"))) == ([], 3)
    status, said = server.request("/steer", "POST", body=body, headers=JSON)
    assert (status, b"--read-only" in said) == (403, True)
    tab.page.close()
    assert (server.stop(), snapshot()) == ("", before)


@pytest.mark.parametrize("home", [".", "elsewhere"])
def test_a_copied_command_works_from_any_folder(browser, report_of, monkeypatch, tmp_path, home):
    Path("elsewhere").mkdir(), Path("it's here").mkdir()
    study = half_trained("it's here/study.db")
    monkeypatch.setenv("HOME", str(tmp_path / home))
    tab = report_of(study, permissions=["clipboard-read", "clipboard-write"])
    verbs = ("fork", "stop", "discard")
    lines = [tab.copied(f"Copy the command to {verb} it") for verb in verbs]
    assert (str(tmp_path) in lines[0]) == (home == "elsewhere")
    script = " && ".join(['forktune() { "$0" -m forktune "$@"; }', *lines])
    subprocess.run(["sh", "-c", script, sys.executable], cwd=os.sep, check=True)
    assert [(t.parent, t.discarded) for t in study.trials] == [(None, True), (0, True)]


def test_a_study_in_memory_has_no_commands_and_no_dashboard(report_of):
    assert report_of(half_trained(":memory:")).texts("#story .command") == []
    assert "in memory" in command("dashboard", ":memory:").stderr

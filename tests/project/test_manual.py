"""The manual, as MkDocs builds it and a browser shows it."""

import importlib
import re
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from browsing import PATIENCE_MS
from support import PUBLIC_MODULES, ROOT, public_names

BUILD_OFFLINE = """
import os, runpy, sys

def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event, arguments, flush=True)
        os._exit(1)

sys.addaudithook(refuse_the_network)
runpy.run_module("mkdocs", run_name="__main__")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    command = [sys.executable, "-c", BUILD_OFFLINE, "build", "--site-dir", folder]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    return folder


@pytest.fixture
def address(site):
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.slow
def test_every_public_name_is_in_the_reference(site):
    text = "".join(page.read_text() for page in site.glob("api*.html"))
    headings = set(re.findall(r'<h\d id="(forktune[\w.]*)"', text))
    paths = {}  # One object may be exported by several modules, and is listed under one.
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in public_names(module):
            key = (name, id(getattr(module, name)))
            paths.setdefault(key, []).append(f"{module.__name__}.{name}")
    missing = [each[0] for each in paths.values() if headings.isdisjoint(each)]
    assert missing == [], "List these in docs/api*.md."
    assert {"forktune.Study.best", "forktune.Study.run", "forktune.Trial.report"} <= headings


def test_the_pages_and_their_search_need_no_other_host(browser, site, address):
    page, faults = browser.new_page(), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("requestfailed", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
    page.route(lambda url: not url.startswith(address), lambda route: route.abort())
    for name in ("reports.html", "api.html", "index.html"):
        page.goto(address + name)
    page.get_by_role("textbox", name="Search").press_sequentially("fan_sync_steps")
    expect(page.locator(".md-search-result")).to_contain_text("Seeds and validation")
    assert faults == []
    loaded = r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="(?:\w+:)?//'
    assert [each.name for each in site.glob("*.html") if re.search(loaded, each.read_text())] == []

"""A stock Firefox, driven by WebDriver BiDi. Playwright drives only its own build."""

import itertools
import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from websockets.sync.client import connect

from services import PATIENCE, program
from support import wait_until


@contextmanager
def firefox(url):
    """Yield a tab at `url`. Firefox calls its maker's servers, so use this with no network."""
    path = program("firefox-esr", "firefox", script="install-firefox")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [path, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
        log = Path(profile, "output.log")
        with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
            try:
                address = wait_until(lambda: re.search(r"(ws://\S+)\n", log.read_text()))[1]
                with connect(f"{address}/session", proxy=None, open_timeout=PATIENCE) as socket:
                    yield FirefoxTab(socket, url)
            finally:
                process.terminate()


class FirefoxTab:
    def __init__(self, socket, url):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        result = self._call(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._context},
            awaitPromise=False,
        )
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => e.innerText)")

    def click(self, selector):
        found = f"document.querySelector({selector!r})"
        self.evaluate(f"{found}.scrollIntoView({{block: 'center', behavior: 'instant'}})")
        box = self.evaluate(f"{found}.getBoundingClientRect()")
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", **middle}, *presses])

    def type(self, text):
        self._act(
            "key", [{"type": kind, "value": c} for c in text for kind in ("keyDown", "keyUp")]
        )

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._call("input.performActions", context=self._context, actions=[source])

    def _call(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(PATIENCE))).get("id") != number:
            if reply.get("params", {}).get("level") == "error":
                self.errors.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

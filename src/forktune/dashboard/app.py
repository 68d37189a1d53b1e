"""The web application: the page, and its data. It has no other route, and writes nothing."""

import ipaddress
import re
import sys
import threading
import time
from collections.abc import Collection

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from forktune.core.errors import ForktuneError
from forktune.core.wording import printable
from forktune.driver.driver import Driver
from forktune.report.page import Report, Snapshot, version_of

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")


def application(driver: Driver, names: Collection[str], *, public: bool) -> Starlette:
    """Build the app. It answers to `names` and loopback addresses, or to any if `public`."""
    cache = _SnapshotCache(driver)

    def page(_: Request) -> Response:
        return HTMLResponse(cache.report.html(cache.latest(), live=True), headers=_HEADERS)

    def data(request: Request) -> Response:
        snapshot = cache.latest()
        if request.query_params.get("have") == snapshot.version:
            return Response(status_code=204, headers=_HEADERS)
        return Response(snapshot.gzipped, media_type="application/gzip", headers=_HEADERS)

    return Starlette(
        routes=[Route("/", page), Route("/data", data)],
        middleware=[Middleware(_HostCheck, names=names, public=public)],
        exception_handlers={ForktuneError: cache.unreadable},
    )


class _SnapshotCache:
    """Shares one snapshot among all browsers, and spends at most half of the time on refreshing."""

    def __init__(self, driver: Driver) -> None:
        self.report = Report(driver)
        self._driver = driver
        self._lock = threading.Lock()
        self._snapshot = self.report.snapshot()
        self._next_refresh_at = 0.0
        self._last_error = ""

    def latest(self) -> Snapshot:
        with self._lock:
            if (began := time.monotonic()) >= self._next_refresh_at:
                with self._driver.reading() as view:
                    if version_of(view) != self._snapshot.version:
                        self._snapshot = self.report.snapshot()
                self._next_refresh_at = 2 * time.monotonic() - began
            return self._snapshot

    def unreadable(self, _: Request, error: Exception) -> Response:
        # The message names the storage, so it is for the terminal alone.
        if self._last_error != (message := printable(str(error))):
            self._last_error = message
            print(f"Error: {message}", file=sys.stderr, flush=True)
        return PlainTextResponse("The study cannot be read. The terminal says why.", 503, _HEADERS)


class _HostCheck:
    """Refuses unknown Host headers, so that no other site can read the page by DNS rebinding."""

    def __init__(self, app: ASGIApp, names: Collection[str], public: bool) -> None:
        self._app, self._public = app, public
        self._names = {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._admits(Headers(scope=scope).get("host", "")):
            await self._app(scope, receive, send)
        else:
            advice = "This dashboard does not answer to that name. Start it with --allow-host NAME."
            await PlainTextResponse(advice, 400, _HEADERS)(scope, receive, send)

    def _admits(self, header: str) -> bool:
        if not (match := _HOST.fullmatch(header.lower())):
            return False
        if (host := match["six"] or match["name"]) in self._names:
            return True
        try:
            return ipaddress.ip_address(host).is_loopback or self._public
        except ValueError:
            return False

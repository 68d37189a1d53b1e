"""The web application: the page, and its data. It has no other route, and writes nothing."""

import ipaddress
import re
import sys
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
from forktune.dashboard.shelf import NoSuchStudy, Shelf
from forktune.report.page import Page

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")


def application(shelf: Shelf, names: Collection[str], *, public: bool) -> Starlette:
    """Build the app. It answers to `names` and loopback addresses, or to any if `public`."""
    html, errors = Page().html, set[str]()

    def page(request: Request) -> Response:
        latest = shelf.latest(request.query_params.getlist("study"))
        return HTMLResponse(html(latest.snapshot, latest.gzipped, live=True), headers=_HEADERS)

    def data(request: Request) -> Response:
        latest = shelf.latest(request.query_params.getlist("study"))
        if request.query_params.get("have") == latest.version:
            return Response(status_code=204, headers=_HEADERS)
        return Response(latest.gzipped, media_type="application/gzip", headers=_HEADERS)

    def unreadable(_: Request, error: Exception) -> Response:
        # The message names the storage, so it is for the terminal alone.
        if (message := printable(str(error))) not in errors:
            errors.add(message)
            print(f"Error: {message}", file=sys.stderr, flush=True)
        return PlainTextResponse("The study cannot be read. The terminal says why.", 503, _HEADERS)

    def missing(*_: object) -> Response:
        return PlainTextResponse("The database has no study of that name.", 404, _HEADERS)

    return Starlette(
        routes=[Route("/", page), Route("/data", data)],
        middleware=[Middleware(_HostCheck, names=names, public=public)],
        exception_handlers={ForktuneError: unreadable, NoSuchStudy: missing},
    )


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

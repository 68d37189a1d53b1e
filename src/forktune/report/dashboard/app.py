"""The web application: the page, its data, and the actions of its buttons."""

import ipaddress
import re
import secrets
import sys
from collections.abc import Collection

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.wording import printable
from forktune.report.dashboard.action import Action, Steer
from forktune.report.dashboard.shelf import Shelf
from forktune.report.page import Page

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")
_MOST_BYTES = 2**20


def application(
    shelf: Shelf, steer: Steer | None, names: Collection[str], token: str, *, public: bool
) -> Starlette:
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

    async def act(request: Request) -> Response:
        if steer is None:
            return _refusal("This dashboard was started with --read-only.", 403)
        # No form can send this type, and another site's script must ask first, in vain.
        if request.headers.get("content-type") != "application/json":
            return _refusal("An action is sent as application/json.", 415)
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > _MOST_BYTES:
            return _refusal("An action states its length, which is at most 1 MB.", 413)
        try:
            action = msgspec.json.decode(await request.body(), type=Action)
            outcome = await run_in_threadpool(steer, action)
        except (msgspec.DecodeError, UnicodeDecodeError, InvalidArgumentError) as error:
            return _refusal(printable(str(error)), 400)
        await run_in_threadpool(shelf.expire)
        said = outcome._replace(message=printable(outcome.message))
        return JSONResponse(said._asdict(), headers=_HEADERS)

    def failed(request: Request, error: Exception) -> Response:
        # The message may name a server, so it is for the terminal alone.
        if (message := printable(str(error))) not in errors or request.method == "POST":
            errors.add(message)
            print(f"Error: {message}", file=sys.stderr, flush=True)
        what = "changed" if request.method == "POST" else "read"
        return _refusal(f"The study cannot be {what}. The terminal says why.", 503)

    return Starlette(
        routes=[Route("/", page), Route("/data", data), Route("/steer", act, methods=["POST"])],
        middleware=[Middleware(_Gate, names=names, token=token, public=public)],
        exception_handlers={ForktuneError: failed},
    )


def _refusal(text: str, status: int) -> Response:
    return PlainTextResponse(text, status, _HEADERS)


class _Gate:
    """Refuses a request without the token, since any user of the machine can reach the port.

    It also refuses unknown Host headers, so that no other site gets through by DNS rebinding, and
    what another site's page asks for, even with the token.
    The token stays in the address: a cookie would be sent to every other port of the host too.
    """

    def __init__(self, app: ASGIApp, names: Collection[str], token: str, public: bool) -> None:
        self._app, self._token, self._public = app, token.encode(), public
        self._names = {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, answer = HTTPConnection(scope), self._app
        if not self._admits(request.headers.get("host", "")):
            advice = "This dashboard does not answer to that name. Start it with --allow-host NAME."
            answer = _refusal(advice, 400)
        elif not secrets.compare_digest(
            request.query_params.get("token", "").encode(), self._token
        ):
            advice = "Open the whole address that `forktune dashboard` printed, with its ?token=."
            answer = _refusal(advice, 403)
        elif scope["path"] != "/" and self._is_from_another_site(request):  # Any may link to it.
            answer = _refusal("Only the dashboard's own page may ask for this.", 403)
        await answer(scope, receive, send)

    def _is_from_another_site(self, request: HTTPConnection) -> bool:
        """Another port of this host is another site too. A script names no site at all."""
        if site := request.headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        # Over plain HTTP and beyond loopback, a browser sends only this.
        if (origin := request.headers.get("origin")) is None:
            return False
        return origin.lower().partition("://")[2] != request.headers["host"].lower()

    def _admits(self, header: str) -> bool:
        if not (match := _HOST.fullmatch(header.lower())):
            return False
        if (host := match["six"] or match["name"]) in self._names:
            return True
        try:
            return ipaddress.ip_address(host).is_loopback or self._public
        except ValueError:
            return False

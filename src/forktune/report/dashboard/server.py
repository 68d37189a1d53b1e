"""The dashboard's HTTP server."""

import errno
import ipaddress
import re
import secrets
import socket
from collections.abc import Callable, Collection
from contextlib import closing
from urllib.parse import urlencode

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.diagnostics.warning import warn
from forktune.report.dashboard.action import Steer
from forktune.report.dashboard.shelf import Shelf

with needs_extra("plots", "The dashboard"):
    import uvicorn

    from forktune.report.dashboard.app import application

DEFAULT_PORT = 8321


def serve(
    shelf: Shelf,
    steer: Steer | None,
    host: str,
    port: int | None,
    allowed: Collection[str],
    announce: Callable[[str], None],
) -> None:
    """Serve until interrupted. `announce` is given the address, once a browser may use it.

    Without `steer`, nothing is ever written.
    """
    for name in allowed:
        if not re.fullmatch(r"[\w.-]+", name):
            raise checks.refuse("--allow-host", "a host's name, with no scheme or port", name)
    with closing(shelf), _listen(host, port) as listener:
        bound, port, *_ = listener.getsockname()
        address = ipaddress.ip_address(bound)
        names = {"localhost", host, *allowed}
        if public := not address.is_loopback:
            names.add(socket.gethostname())
            message = "The dashboard is not encrypted, so the network can read the study and token."
            steering = " With that it can steer the study, unless you pass --read-only."
            warn("dashboard-public", message + steering * bool(steer))
        token = secrets.token_hex(24)
        app = application(shelf, steer, names, token, public=public)
        shown = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
        query = urlencode({"study": shelf.first, "token": token}, doseq=True)
        announce(f"http://{shown}:{port}/?{query}")
        config = uvicorn.Config(
            app, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=2
        )
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int | None) -> socket.socket:
    # To a socket, no name means every address.
    checks.label("--host", host)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(host, 0)
        raise InvalidArgumentError(
            f"Cannot listen on {host}: {error.strerror}. Give another --host or --port."
        ) from error

"""The dashboard's HTTP server."""

import errno
import ipaddress
import re
import socket
from collections.abc import Callable, Collection
from contextlib import closing

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.dashboard.shelf import Shelf
from forktune.warning import warn

with needs_extra("plots", "The dashboard"):
    import uvicorn

    from forktune.dashboard.app import application

DEFAULT_PORT = 8321


def serve(
    shelf: Shelf,
    host: str,
    port: int | None,
    allowed: Collection[str],
    announce: Callable[[str], None],
) -> None:
    """Serve until interrupted. `announce` is given the address, once a browser may use it."""
    for name in allowed:
        if not re.fullmatch(r"[\w.-]+", name):
            raise checks.refuse("--allow-host", "a host's name, with no scheme or port", name)
    with closing(shelf), _listen(host, port) as listener:
        bound, port, *_ = listener.getsockname()
        address = ipaddress.ip_address(bound)
        names = {"localhost", host, *allowed}
        if public := not address.is_loopback:
            names.add(socket.gethostname())
            message = "The dashboard has no password: whoever can reach it can read the study."
            warn(message)
        app = application(shelf, names, public=public)
        shown = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
        announce(f"http://{shown}:{port}/")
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

"""Where a program's processes reach their supervisor, and the variables that lead them there."""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from selectors import EVENT_READ, BaseSelector
from typing import TYPE_CHECKING, Self

from forktune import __version__
from forktune.programs import channel
from forktune.programs.channel import Channel
from forktune.programs.dialing import NO_CRYPTOGRAPHY

if TYPE_CHECKING:
    from forktune.programs.gateway import Gateway

# A socket's whole path may have about a hundred bytes.
_LONGEST_FOLDER = 60


class Entrances:
    """A socket in a private folder. Only a program that may use other machines gets a port too."""

    def __init__(self, *, is_local: bool, has_launcher: bool) -> None:
        is_asked_for = bool(os.environ.get(channel.ADDRESS_VARIABLE))
        has_nodes = os.environ.get("FORKTUNE_NODES", "1") != "1"
        self._needs_port = not is_local and (has_launcher or has_nodes or is_asked_for)
        self._gateway: Gateway | None = None
        self.variables = {channel.VERSION_VARIABLE: __version__}

    def __enter__(self) -> Self:
        parent = None if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(None, "forktune-", parent))
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(path := str(Path(folder, "socket")))
            self._listener.listen(socket.SOMAXCONN)
            self.variables[channel.SOCKET_VARIABLE] = path
            # Its lack is for a rank to tell, as the program may have none that needs the port.
            if self._needs_port and not find_spec("cryptography"):
                self.variables[channel.KEY_VARIABLE] = NO_CRYPTOGRAPHY
            elif self._needs_port:
                from forktune.programs.gateway import Gateway

                self._gateway = Gateway(Path(folder))
                stack.callback(self._gateway.close)
                self.variables[channel.KEY_VARIABLE] = self._gateway.key.as_text()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def serve_through(
        self, selector: BaseSelector, admit: Callable[[BaseSelector, Channel], None]
    ) -> None:
        """Have whoever selects call the `data` of each key that is ready."""
        selector.register(
            self._listener, EVENT_READ, lambda: admit(selector, Channel(self._listener.accept()[0]))
        )
        if self._gateway:
            self._gateway.serve_through(selector, partial(admit, selector))

"""A connection between a rank and its supervisor, and the key that opens one from elsewhere.

Messages are pickles, so both ends must know each other before either reads one. On one machine, the
socket is in a private folder. Across machines, `gateway` says how.
"""

import base64
import errno
import json
import pickle
import socket
import struct
from contextlib import suppress
from typing import Any, NamedTuple, Self

SOCKET_VARIABLE, VERSION_VARIABLE = "FORKTUNE_SOCKET", "FORKTUNE_VERSION"
KEY_VARIABLE, ADDRESS_VARIABLE = "FORKTUNE_SECRET_KEY", "FORKTUNE_ADDRESS"
# A machine that has not answered for this long is lost.
SILENCE_SECONDS = 30
SECRET_BYTES = 32
ADMITTED = b"+"

_LENGTH = struct.Struct("!Q")
_UNANSWERED = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH)


class Key(NamedTuple):
    """All that a rank on another machine needs. It is good for one attempt."""

    version: str
    machine: str
    addresses: list[str]
    port: int
    # The SHA-256 of the supervisor's certificate, and the secret, in hexadecimal.
    fingerprint: str
    secret: str

    def as_text(self) -> str:
        """Return it as one word, which no launcher or shell splits."""
        return base64.urlsafe_b64encode(json.dumps(self).encode()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(*json.loads(base64.urlsafe_b64decode(text)))


class Channel:
    """Each side waits for the other's message before it sends again."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.is_networked = connection.family != socket.AF_UNIX
        connection.setblocking(True)
        if self.is_networked:
            _notice_silence(connection)

    def send(self, message: object) -> None:
        pickled = pickle.dumps(message)
        self.socket.sendall(_LENGTH.pack(len(pickled)) + pickled)

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return pickle.loads(self._read(length))

    def has_timed_out(self) -> bool:
        """Ask before reading, as `ssl` takes any error for the other side's closing."""
        return self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) in _UNANSWERED

    def hang_up(self) -> None:
        """Send no more. What still comes can only be skipped."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def skip(self) -> bytearray:
        return self._read(1)

    def _read(self, length: int) -> bytearray:
        content = bytearray()
        while len(content) < length:
            if not (chunk := self.socket.recv(min(length - len(content), 2**20))):
                raise EOFError
            content += chunk
        return content


def _notice_silence(connection: socket.socket) -> None:
    """The kernels ask and answer, so a rank that computes for an hour is never taken for dead."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    interval = max(SILENCE_SECONDS // 6, 1)
    options = {
        "TCP_NODELAY": 1,
        "TCP_KEEPIDLE": interval,
        "TCP_KEEPALIVE": interval,  # Its name on macOS.
        "TCP_KEEPINTVL": interval,
        "TCP_KEEPCNT": 5,
        "TCP_USER_TIMEOUT": SILENCE_SECONDS * 1000,
    }
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

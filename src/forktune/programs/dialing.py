"""How a rank finds its supervisor: by the socket on its own machine, or else by `gateway`."""

import hashlib
import os
import queue
import socket
import threading
from collections.abc import Callable
from functools import partial

from forktune import __version__
from forktune.core.errors import ForktuneError
from forktune.programs.channel import (
    ADDRESS_VARIABLE,
    ADMITTED,
    KEY_VARIABLE,
    SILENCE_SECONDS,
    SOCKET_VARIABLE,
    VERSION_VARIABLE,
    Channel,
    Key,
)

# Stands in for the key, if the supervisor could make none.
NO_CRYPTOGRAPHY = "none"

# A supervisor takes no call while it waits for its study's storage.
_SECONDS_FOR_AN_ANSWER = 300


def has_a_supervisor() -> bool:
    return SOCKET_VARIABLE in os.environ or KEY_VARIABLE in os.environ


def dial() -> Channel:
    key, path = _key(), os.environ.get(SOCKET_VARIABLE)
    if (theirs := key.version if key else os.environ.get(VERSION_VARIABLE)) != __version__:
        raise ForktuneError(
            f"This program has forktune {__version__}, and its study is run by {theirs}. "
            "Install the same version for both."
        )
    is_near = key is None or key.machine == socket.gethostname()
    ways: list[tuple[str, Callable[[], Channel]]] = []
    if path:
        ways.append((path, partial(_by_socket, path)))
    if key:
        addresses = [*key.addresses, *["127.0.0.1"] * is_near]
        where = f"port {key.port} of {key.machine}, tried as {', '.join(addresses)}"
        ways.append((where, partial(_by_network, key, addresses)))
    faults = []
    for where, way in ways if is_near else reversed(ways):
        try:
            return way()
        except OSError as error:
            faults.append(f"{where} ({error.strerror or error})")
    raise ForktuneError(
        f"This process, on {socket.gethostname()}, cannot reach its trial at "
        f"{' or '.join(faults)}. {_remedy(key)}"
    )


def _remedy(key: Key | None) -> str:
    if key:
        return f"The machines of a trial must reach {key.machine} on any port."
    if KEY_VARIABLE in os.environ:
        return (
            "For a trial on several machines, run `pip install cryptography` where its command "
            "is started."
        )
    return (
        f"If its command was started on another machine, set {ADDRESS_VARIABLE} there to that "
        "machine's address. A container must mount that folder."
    )


def _key() -> Key | None:
    if (text := os.environ.get(KEY_VARIABLE, NO_CRYPTOGRAPHY)) == NO_CRYPTOGRAPHY:
        return None
    try:
        return Key.from_text(text)
    except (ValueError, TypeError):
        raise ForktuneError(
            f"{KEY_VARIABLE} is not as forktune {__version__} writes it. Pass it on unchanged, "
            "and install the same version on every machine."
        ) from None


def _by_socket(path: str) -> Channel:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        return Channel(connection.dup())


def _by_network(key: Key, addresses: list[str]) -> Channel:
    """All addresses are tried at once, as those of a network that it is not on may hang."""
    results: queue.SimpleQueue[socket.socket | OSError] = queue.SimpleQueue()
    is_first = threading.Lock()

    def try_one(address: str) -> None:
        try:
            connection = _greet(address, key)
        except OSError as error:
            results.put(error)
        else:
            results.put(connection) if is_first.acquire(blocking=False) else connection.close()

    for address in addresses:
        threading.Thread(target=try_one, args=(address,), daemon=True).start()
    result: socket.socket | OSError = OSError("it has no address")
    for _ in addresses:
        if not isinstance(result := results.get(), OSError):
            break
    if isinstance(result, OSError):
        raise result
    try:
        result.sendall(bytes.fromhex(key.secret))
        if result.recv(1) != ADMITTED:
            raise OSError("it refused the key")
    except OSError:
        result.close()
        raise
    return Channel(result)


def _greet(address: str, key: Key) -> socket.socket:
    """Return a connection to the holder of the key's certificate. Nothing has been sent on it."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # No authority has signed it. Its fingerprint is checked instead.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    with socket.create_connection((address, key.port), SILENCE_SECONDS) as plain:
        plain.settimeout(_SECONDS_FOR_AN_ANSWER)
        connection = context.wrap_socket(plain)
    if hashlib.sha256(connection.getpeercert(True) or b"").hexdigest() != key.fingerprint:
        connection.close()
        raise OSError("something else answers there")
    return connection

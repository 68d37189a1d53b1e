"""The port by which ranks on other machines reach their supervisor.

It speaks TLS 1.3, with a certificate made for one attempt. A rank checks that against the
fingerprint in its key, and only then sends the key's secret. Until the secret has come, nothing is
sent to a caller, and nothing of theirs is parsed.
"""

import datetime
import hashlib
import hmac
import ipaddress
import os
import secrets
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from selectors import EVENT_READ, BaseSelector

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from forktune import __version__
from forktune.core.errors import InvalidArgumentError
from forktune.programs.channel import ADDRESS_VARIABLE, ADMITTED, SECRET_BYTES, Channel, Key

# Beyond this the oldest is dropped, so that strangers cannot use up the process's descriptors.
_MOST_CALLERS = 128


class Gateway:
    """`folder` is private, and holds the certificate's key while it is loaded."""

    def __init__(self, folder: Path) -> None:
        self._secret = secrets.token_bytes(SECRET_BYTES)
        self._context, fingerprint = _new_identity(folder / "identity.pem")
        self._listener, addresses = _listen(os.environ.get(ADDRESS_VARIABLE))
        self._listener.setblocking(False)
        self._callers: list[ssl.SSLSocket] = []
        machine, port = socket.gethostname(), self._listener.getsockname()[1]
        self.key = Key(__version__, machine, addresses, port, fingerprint, self._secret.hex())

    def serve_through(self, selector: BaseSelector, admit: Callable[[Channel], None]) -> None:
        self._selector, self._admit = selector, admit
        selector.register(self._listener, EVENT_READ, self._accept)

    def close(self) -> None:
        for each in (self._listener, *self._callers):
            each.close()

    def _accept(self) -> None:
        if len(self._callers) >= _MOST_CALLERS:
            self._let_go(self._callers[0]).close()
        with suppress(OSError):
            plain, _ = self._listener.accept()
            plain.setblocking(False)
            caller = self._context.wrap_socket(plain, True, do_handshake_on_connect=False)
            self._callers.append(caller)
            self._selector.register(caller, EVENT_READ, partial(self._vet, caller))

    def _vet(self, caller: ssl.SSLSocket) -> None:
        """Take the handshake one step on. It never waits, so no caller can hold up the trial."""
        if caller not in self._callers:
            return
        try:
            caller.do_handshake()
            if hmac.compare_digest(caller.recv(SECRET_BYTES), self._secret):
                caller.sendall(ADMITTED)
                self._admit(Channel(self._let_go(caller)))
                return
        except ssl.SSLWantReadError:
            return
        except OSError:
            pass
        self._let_go(caller).close()

    def _let_go(self, caller: ssl.SSLSocket) -> ssl.SSLSocket:
        if caller in self._callers:
            self._callers.remove(caller)
            self._selector.unregister(caller)
        return caller


def _new_identity(file: Path) -> tuple[ssl.SSLContext, str]:
    """Ranks know the certificate by its fingerprint, so its name and dates mean nothing."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    draft = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
    certificate = draft.not_valid_before(now).not_valid_after(now).sign(key, hashes.SHA256())
    pem, plainly = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plainly)
    file.write_bytes(private + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    context.load_cert_chain(file)
    file.unlink()
    return context, hashlib.sha256(certificate.public_bytes(serialization.Encoding.DER)).hexdigest()


def _listen(chosen: str | None) -> tuple[socket.socket, list[str]]:
    """Return a listener on a free port, and the addresses at which others may find it."""
    if chosen:
        try:
            family, *_, address = socket.getaddrinfo(chosen, 0, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        except (OSError, UnicodeError) as error:
            raise InvalidArgumentError(
                f"{ADDRESS_VARIABLE}={chosen!r} is no address of {socket.gethostname()} "
                f"({error}). Set it to the one by which the other machines reach this one."
            ) from None
        return listener, [listener.getsockname()[0]]
    has_both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_both else socket.AF_INET
    listener = socket.create_server(
        ("", 0), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=has_both
    )
    found = (each for addresses in psutil.net_if_addrs().values() for each in addresses)
    own = (ipaddress.ip_address(a.address) for a in found if a.family in (socket.AF_INET, family))
    return listener, [str(each) for each in own if not (each.is_loopback or each.is_link_local)]

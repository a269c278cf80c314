"""Finding out, in an operator's words, why the network cannot be used. FLARE would only keep retrying."""

import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass

from fedids.deploy.kit import AUTHORITY, CERTIFICATE, TLS_KEY, Kit
from fedids.errors import FedidsError

_TIMEOUT_S = 5


@dataclass(frozen=True)
class ConnectionProblem:
    """Why a connection cannot be made. `permanent` means that trying again with the same kits will not help."""

    reason: str
    permanent: bool = False


@dataclass
class LogOnChange:
    """For polling loops: logs a text unless it is empty or the same as the last."""

    log: Callable[[str], None]
    last: str = ""

    def __call__(self, text: str) -> None:
        if text and text != self.last:
            self.log(text)
        self.last = text


def tls_context(kit: Kit, *, listening: bool = False) -> ssl.SSLContext:
    """Trusts the kit's authority alone. Fails unless the certificate is in date and the files belong together."""
    kit.check_expiry()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listening else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # a peer is known by the name in its certificate, which the transport checks
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(kit.path / AUTHORITY)
        context.load_cert_chain(kit.path / CERTIFICATE, kit.path / TLS_KEY)
    except OSError as error:
        raise FedidsError(f"The TLS files in {kit.path} cannot be used ({error}). Copy the kit again.") from error
    return context


def probe(kit: Kit, context: ssl.SSLContext) -> ConnectionProblem | None:
    """What keeps this party from the server, if a TLS handshake shows anything."""
    config = kit.config
    try:
        with socket.create_connection((config.host, config.port), _TIMEOUT_S) as plain, context.wrap_socket(plain):
            return None
    except ssl.SSLCertVerificationError as error:
        return ConnectionProblem(
            f"The server at {config.address} and {kit.path} do not accept each other's certificates "
            f"({error.verify_message}). One of the kits is out of date or from another fleet, or a clock is wrong.",
            permanent=True,
        )
    except OSError as error:
        return ConnectionProblem(f"The server at {config.address} cannot be reached ({error.strerror or error}).")


def listening_address(kit: Kit, wanted: str | None) -> str:
    """The address to listen on, if its port is free: by default loopback for a fleet on one machine, otherwise all."""
    host, port = kit.config.host, kit.config.port
    address = wanted or ("127.0.0.1" if host.lower() == "localhost" else host if host.startswith("127.") else "0.0.0.0")
    try:
        socket.create_server((address, port)).close()
    except OSError as error:
        raise FedidsError(f"The server cannot listen on {address}:{port} ({error.strerror}).") from error
    return address

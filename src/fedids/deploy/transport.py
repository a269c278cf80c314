"""The FLARE fleet: requests and answers, as plain bytes, over FLARE's communicator with mutual TLS.

FLARE's job runtime is left out on purpose. Its client runs a shell command or checks its own policy as the server asks,
and a site must be safe from the server. So are its cells, which relay messages and decode objects. Here a party has one
handler, and nothing else in the process can be reached.
"""

import logging
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nvflare.fuel.f3.comm_error import CommError
from nvflare.fuel.f3.drivers.connector_info import Mode
from nvflare.fuel.f3.endpoint import Endpoint, EndpointState
from nvflare.fuel.f3.message import Message
from pydantic import TypeAdapter

from fedids.deploy.chunks import LARGEST_BYTES, LARGEST_FROM_SITE_BYTES, Header, Reassembly, split
from fedids.deploy.connectivity import tls_context
from fedids.deploy.driver import Driver, make_communicator
from fedids.deploy.kit import ADMIN, SERVER, Kit
from fedids.errors import FedidsError
from fedids.federation.messages import Failure

log = logging.getLogger(__name__)

_APP_ID, _HEADER_KEY = 0xFED, "fedids"
_HEADER = TypeAdapter(Header)
_ADMIN_NAME = re.compile(rf"{ADMIN}\.[0-9a-f]{{16}}")
_HEARTBEAT_S = 1.0


@dataclass(eq=False)
class Connection:
    """One TLS connection to a peer. Whatever was under way on it is lost with it.

    `request` is the peer's latest, with its id, while it waits for its turn.
    """

    endpoint: Any
    unfinished: Reassembly
    awaited: set[str] = field(default_factory=set)
    answers: dict[str, bytes] = field(default_factory=dict)
    request: tuple[str, bytes] | None = None


class Transport:
    """A party's end of the network. `answer(peer, request)` gets one request at a time, and None sends nothing.

    The server listens on the address `listen`; every other party only ever connects to the server. The admin asks the
    server, and the server asks the sites. No other request is read.
    """

    def __init__(self, kit: Kit, answer: Callable[[str, bytes], bytes | None], listen: str | None = None) -> None:
        self._config, self._sites, self._answer = kit.config, kit.roster.signing.keys(), answer
        self._changed = threading.Condition()
        self._connections: dict[str, Connection] = {}
        self._last_seen: dict[str, float] = {}
        self._closed = threading.Event()
        # Each admin command has a name of its own, so that several can run side by side.
        self._name = f"{ADMIN}.{secrets.token_hex(8)}" if kit.config.name == ADMIN else kit.config.name
        self._driver = Driver(tls_context(kit, listening=bool(listen)), self._admits)
        address = {"scheme": "satcp", "host": listen or kit.config.host, "port": kit.config.port, "path": ""}
        self._communicator = make_communicator(self._name)
        self._communicator.add_connector_advanced(self._driver, Mode.PASSIVE if listen else Mode.ACTIVE, address, True)
        self._communicator.register_message_receiver(_APP_ID, self)
        self._communicator.register_monitor(self)

    def open(self) -> None:
        self._communicator.start()
        for work in (self._exchange_heartbeats, self._answer_requests):
            threading.Thread(target=work, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._communicator.stop()

    def connections(self) -> dict[str, Connection]:
        with self._changed:
            return dict(self._connections)

    def sites(self) -> list[str]:
        """The peers that are connected, and not still at work on a request."""
        return [name for name, connection in self.connections().items() if not connection.awaited]

    def call(self, requests: Mapping[str, bytes], timeout_s: float) -> dict[str, bytes | Failure]:
        """A peer whose connection is lost fails at once, however long the others may take."""
        request_id, known = secrets.token_hex(8), self.connections()
        asked = {name: known[name] for name in requests if name in known}
        for name, connection in asked.items():
            chunks = [*split("ask", request_id, requests[name], LARGEST_BYTES)]
            connection.awaited.add(request_id)
            self._send(name, chunks)

        def working() -> list[str]:
            return [
                name for name, to in asked.items() if request_id in to.awaited and self._connections.get(name) is to
            ]

        with self._changed:
            self._changed.wait_for(lambda: not working(), min(timeout_s, threading.TIMEOUT_MAX))
            replies: dict[str, bytes | Failure] = dict.fromkeys(requests, Failure("unreachable"))
            replies |= dict.fromkeys(working(), Failure("late"))
            for name, connection in asked.items():
                replies[name] = connection.answers.pop(request_id, replies[name])
                connection.answers.clear()
        return replies

    def process_message(self, endpoint: Any, _: object, app_id: int, message: Any) -> None:
        """FLARE calls this for each chunk, and logs what it raises."""
        header = _HEADER.validate_python(message.headers[_HEADER_KEY])
        with self._changed:
            connection = self._connection_of(endpoint)
            if not connection or not self._expects(connection, header):
                return
            content = connection.unfinished.add(header, bytes(message.payload or b""))
            if content is None:
                return
            if header.topic == "ask":
                connection.request = header.request_id, content
            else:
                connection.awaited.remove(header.request_id)
                connection.answers[header.request_id] = content
            self._changed.notify_all()

    def state_change(self, endpoint: Any) -> None:
        """FLARE calls this when a peer comes or goes."""
        with self._changed:
            if endpoint.state == EndpointState.READY:
                self._last_seen[endpoint.name] = time.monotonic()
                self._beat(endpoint.name)
            else:
                self._last_seen.pop(endpoint.name, None)
                self._connections.pop(endpoint.name, None)
                self._communicator.remove_endpoint(endpoint.name)
                self._changed.notify_all()

    def _admits(self, certified: str, claimed: str) -> bool:
        if self._name != SERVER:
            return certified == claimed == SERVER
        if certified == ADMIN:
            return bool(_ADMIN_NAME.fullmatch(claimed))
        return certified == claimed and claimed in self._sites

    def _expects(self, connection: Connection, header: Header) -> bool:
        if header.topic == "ask":
            return self._config.name != ADMIN and connection.endpoint.name not in self._sites
        return header.topic == "answer" and header.request_id in connection.awaited

    def _limit(self, sender: str) -> int:
        return LARGEST_FROM_SITE_BYTES if sender in self._sites else LARGEST_BYTES

    def _send(self, peer: str, chunks: Iterable[tuple[Header, bytes]]) -> None:
        with suppress(CommError):  # the peer is gone, which `call` finds out by itself
            for header, chunk in chunks:
                self._communicator.send(Endpoint(peer), _APP_ID, Message({_HEADER_KEY: header}, chunk))

    def _beat(self, peer: str) -> None:
        self._send(peer, [(Header("beat", "", 0, 1), b"")])

    def _connection_of(self, endpoint: Any) -> Connection | None:
        """A connection counts from its first message. FLARE makes a new endpoint for each, even under an old name."""
        name = endpoint.name
        if name not in self._last_seen or endpoint is not self._communicator.find_endpoint(name):
            return None
        if name not in self._connections or self._connections[name].endpoint is not endpoint:
            self._connections[name] = Connection(endpoint, Reassembly(self._limit(name)))
            self._changed.notify_all()
            self._beat(name)
        self._last_seen[name] = time.monotonic()
        return self._connections[name]

    def _answer_requests(self) -> None:
        while True:
            with self._changed:
                waiting = self._changed.wait_for(lambda: [to for to in self._connections.values() if to.request])
            for connection in waiting:
                self._reply(connection)

    def _reply(self, connection: Connection) -> None:
        with self._changed:
            (request_id, request), connection.request = connection.request or ("", b""), None
        peer = connection.endpoint.name
        try:
            if (reply := self._answer(peer, request)) is not None:
                self._send(peer, split("answer", request_id, reply, self._limit(self._name)))
        except Exception as error:
            log.error("%s gets an empty answer: %s", peer, error, exc_info=not isinstance(error, FedidsError))
            self._send(peer, split("answer", request_id, b"", 0))

    def _exchange_heartbeats(self) -> None:
        """TCP takes a quarter of an hour to give up on a peer that is cut off, so each end listens for the other."""
        while not self._closed.wait(_HEARTBEAT_S):
            with self._changed:
                peers, cutoff = list(self._last_seen), time.monotonic() - self._config.silence_s
                silent = [name for name in peers if self._last_seen[name] < cutoff]
                for name in silent:
                    self._connections.pop(name, None)
                    self._changed.notify_all()
            # Only a client hangs up. The server's end of a dead connection is replaced by the client's next one.
            if SERVER in silent:
                self._driver.close_all()
            for name in peers:
                self._beat(name)

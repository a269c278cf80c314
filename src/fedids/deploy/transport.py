"""The FLARE fleet: requests and answers, as plain bytes, over FLARE's CellNet with mutual TLS.

FLARE's job runtime is left out on purpose. Its client runs a shell command or checks its own policy as the server asks,
and a site must be safe from the server. Here a party has one handler, and nothing else in the process can be reached.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, field
from typing import Any

from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import Encoding, MessageHeaderKey, MessagePropKey, MessageType
from nvflare.fuel.f3.drivers.aio_context import AioContext
from nvflare.fuel.f3.message import Message

from fedids.deploy.kit import ADMIN, AUTHORITY, CERTIFICATE, SERVER, TLS_KEY, Kit
from fedids.federation.messages import Failure

CHANNEL, ASK, ANSWER, HEARTBEAT = "fedids", "ask", "answer", "beat"
_CHUNK_HEADER = "fedids_piece"
_CHUNK_BYTES = 1 << 18
_LARGEST_BYTES = 1 << 31
_HEARTBEAT_S = 1.0

# FLARE reports every retry in its own terms. What an operator must know is said by whoever uses the transport.
logging.getLogger("nvflare").addHandler(logging.NullHandler())


@dataclass(eq=False)
class Connection:
    """One TLS connection to a peer. Whatever was under way on it is lost with it."""

    endpoint: Any
    awaited: set[str] = field(default_factory=set)
    answers: dict[str, bytes] = field(default_factory=dict)
    chunks: dict[str, dict[int, bytes]] = field(default_factory=dict)


class Transport:
    """A party's end of the network. `answer(peer, request)` runs on a thread of its own, and None sends nothing.

    The server listens on the address `listen`; every other party only ever connects to the server.
    """

    def __init__(self, kit: Kit, answer: Callable[[str, bytes], bytes | None], listen: str | None = None) -> None:
        self._config, self._answer = kit.config, answer
        self._changed = threading.Condition()
        self._connections: dict[str, Connection] = {}
        self._last_seen: dict[str, float] = {}
        self._closed = threading.Event()
        # FLARE ties the part of a name before the dot to the certificate, so admin commands can run side by side.
        self._name = f"{ADMIN}.{secrets.token_hex(8)}" if kit.config.name == ADMIN else kit.config.name
        side = "server" if listen else "client"
        files = {"ca_cert": AUTHORITY, f"{side}_cert": CERTIFICATE, f"{side}_key": TLS_KEY}
        credentials = {key: str(kit.path.absolute() / name) for key, name in files.items()}
        # Unlike FLARE's threaded driver, this one cannot be held up by a client that never finishes the handshake.
        self._cell = CoreCell(self._name, f"satcp://{listen or kit.config.host}:{kit.config.port}", True, credentials)
        self._cell.add_incoming_filter("*", "*", self._filter)
        self._cell.register_request_cb(CHANNEL, "*", self._receive)
        self._cell.set_cell_connected_cb(self._connected)
        self._cell.set_cell_disconnected_cb(self._disconnected)

    def open(self) -> None:
        self._cell.start()
        threading.Thread(target=self._exchange_heartbeats, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        _on_loop(self._cell.drop_connectors)
        self._cell.communicator.stop()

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
            connection.awaited.add(request_id)
            self._send(name, ASK, request_id, requests[name])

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

    def _send(self, peer: str, topic: str, request_id: str = "", content: bytes = b"") -> None:
        """Send in chunks, so that a long message on a slow line is not taken for silence."""
        starts = range(0, len(content) or 1, _CHUNK_BYTES)
        for number, start in enumerate(starts):
            chunk = Message({_CHUNK_HEADER: [request_id, number, len(starts)]}, content[start : start + _CHUNK_BYTES])
            self._cell.fire_and_forget(CHANNEL, topic, peer, chunk, optional=True)

    def _filter(self, message: Any) -> Any:
        """Drop all but bytes for this party, straight from the peer that TLS vouches for: nothing is relayed."""
        peer = message.get_prop(MessagePropKey.ENDPOINT).name
        expected = {
            MessageHeaderKey.CHANNEL: CHANNEL,
            MessageHeaderKey.MSG_TYPE: MessageType.REQ,
            MessageHeaderKey.PAYLOAD_ENCODING: Encoding.BYTES,
            MessageHeaderKey.SECURE: False,
            MessageHeaderKey.ORIGIN: peer,
            MessageHeaderKey.FROM_CELL: peer,
            MessageHeaderKey.DESTINATION: self._name,
        }
        is_direct = SERVER in (peer, self._name) and all(message.get_header(key) == expected[key] for key in expected)
        return None if is_direct else Message()

    def _receive(self, message: Any) -> None:
        endpoint, topic = message.get_prop(MessagePropKey.ENDPOINT), message.get_header(MessageHeaderKey.TOPIC)
        request_id, number, count = message.get_header(_CHUNK_HEADER)
        with self._changed:
            connection = self._connection_of(endpoint)
            if not connection or topic == HEARTBEAT or count * _CHUNK_BYTES > _LARGEST_BYTES:
                return
            chunks = connection.chunks.setdefault(request_id, {})
            chunks[number] = bytes(message.payload or b"")
            if len(chunks) < count:
                return
            del connection.chunks[request_id]
            content = b"".join(chunks[number] for number in range(count))
            if topic == ANSWER and request_id in connection.awaited:
                connection.awaited.remove(request_id)
                connection.answers[request_id] = content
                self._changed.notify_all()
        if topic == ASK and (reply := self._answer(endpoint.name, content)) is not None:
            self._send(endpoint.name, ANSWER, request_id, reply)

    def _connection_of(self, endpoint: Any) -> Connection | None:
        """A connection counts from its first message. FLARE makes a new endpoint for each, even under an old name."""
        name = endpoint.name
        if name not in self._last_seen or endpoint is not self._cell.communicator.find_endpoint(name):
            return None
        if name not in self._connections or self._connections[name].endpoint is not endpoint:
            self._connections[name] = Connection(endpoint)
            self._changed.notify_all()
            self._send(name, HEARTBEAT)
        self._last_seen[name] = time.monotonic()
        return self._connections[name]

    def _connected(self, agent: Any) -> None:
        with self._changed:
            self._last_seen[agent.get_fqcn()] = time.monotonic()
        self._send(agent.get_fqcn(), HEARTBEAT)

    def _disconnected(self, agent: Any) -> None:
        with self._changed:
            self._last_seen.pop(agent.get_fqcn(), None)
            self._connections.pop(agent.get_fqcn(), None)
            self._changed.notify_all()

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
                _on_loop(lambda: self._cell.communicator.remove_endpoint(SERVER))
            for name in peers:
                self._send(name, HEARTBEAT)


def _on_loop(close: Callable[[], None]) -> None:
    """FLARE closes a connection on the caller's thread, where that races with asyncio's own handling of it."""

    async def run() -> None:
        close()

    wait([AioContext.get_global_context().run_coro(run())])

"""The driver beneath FLARE's communicator: mutual TLS, in which a peer must go by the name in its certificate.

FLARE's own driver also trusts the system's certificate authorities, and reads frames of up to 2 GB.
"""

import asyncio
import logging
import ssl
from collections import defaultdict
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack
from nvflare.fuel.f3.comm_config import VarName
from nvflare.fuel.f3.communicator import Communicator
from nvflare.fuel.f3.connection import Connection
from nvflare.fuel.f3.drivers.aio_tcp_driver import AioTcpDriver
from nvflare.fuel.f3.drivers.driver_params import DriverParams
from nvflare.fuel.f3.endpoint import Endpoint
from nvflare.fuel.f3.sfm.constants import HandshakeKeys, Types
from nvflare.fuel.f3.sfm.prefix import PREFIX_LEN, Prefix
from nvflare.fuel.utils.config_service import ConfigService

from fedids.deploy.chunks import CHUNK_BYTES, LARGEST_BYTES
from fedids.deploy.connectivity import LogOnChange

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 8
"""For one certificate. The oldest gives way, since it may be dead."""
_LARGEST_FRAME = CHUNK_BYTES + 1024
_FLARE_SETTINGS = {
    VarName.HEARTBEAT_INTERVAL: 60,
    VarName.SFM_SEND_STALL_TIMEOUT: 45,
    VarName.SFM_CLOSE_STALLED_CONNECTION: False,
    VarName.SFM_SEND_STALL_CONSECUTIVE_CHECKS: 3,
}

# FLARE reports every retry in its own terms. What an operator must know is said by whoever uses the transport.
logging.getLogger("nvflare").addHandler(logging.NullHandler())


def make_communicator(name: str) -> Any:
    """Left alone, FLARE takes settings, and code, from the environment and from any folder below the working one."""
    ConfigService.initialize({}, [str(Path(__file__).parent)], var_dict=_FLARE_SETTINGS)
    communicator = Communicator(Endpoint(name))
    # A frame is dealt with before the next is read. FLARE's pool of threads would queue them without limit.
    communicator.conn_manager.process_frame = communicator.conn_manager.process_frame_task
    return communicator


class Driver(AioTcpDriver):  # type: ignore[misc]
    """Listens and connects for FLARE.

    `admits(certified, claimed)` says whether the holder of a certificate may connect under a name.
    """

    def __init__(self, context: ssl.SSLContext, admits: Callable[[str, str], bool]) -> None:
        super().__init__()
        self._context, self._admits = context, admits
        self._by_certificate: defaultdict[str, list[_Connection]] = defaultdict(list)
        self._running: Future[None] = Future()
        self._log_refusal = LogOnChange(log.warning)

    def listen(self, connector: Any) -> None:
        async def accept() -> None:
            async with await asyncio.start_server(self._carry, *_address(connector), ssl=self._context) as server:
                await server.serve_forever()

        self._wait_for(accept(), connector)

    def connect(self, connector: Any) -> None:
        async def dial() -> None:
            await self._carry(*await asyncio.open_connection(*_address(connector), ssl=self._context))

        self._wait_for(dial(), connector)

    def shutdown(self) -> None:
        self.close_all()
        self._running.cancel()

    def _wait_for(self, work: Coroutine[None, None, None], connector: Any) -> None:
        self.connector = connector  # first, since the work reads it on another thread
        self._running = self.aio_ctx.run_coro(work)
        if connector.stopped.is_set():
            self._running.cancel()
        with suppress(CancelledError):
            self._running.result()

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Pass on one greeting under an admitted name, and then data alone. Anything else ends the connection."""
        connection = _Connection(self.connector, writer)
        held = self._by_certificate[connection.certified]
        held.append(connection)
        for oldest in held[:-MOST_CONNECTIONS]:
            oldest.close()
        self.add_connection(connection)
        try:
            prefix, frame = await _read_frame(reader)
            claimed = str(msgpack.unpackb(frame[PREFIX_LEN + prefix.header_len :])[HandshakeKeys.ENDPOINT_NAME])
            if prefix.type not in (Types.HELLO, Types.READY) or not self._admits(connection.certified, claimed):
                self._log_refusal(f"A peer with the certificate of {connection.certified} is refused as {claimed:.80}.")
                return
            while True:
                connection.process_frame(frame)
                prefix, frame = await _read_frame(reader)
                while prefix.type == Types.PING:  # the transport has heartbeats of its own
                    prefix, frame = await _read_frame(reader)
                if prefix.type != Types.DATA:
                    return
        except (EOFError, OSError, ValueError, LookupError, TypeError) as error:
            log.debug("The connection with %s ended: %r", connection.certified, error)
        finally:
            held.remove(connection)
            connection.close()
            self.close_connection(connection)


class _Connection(Connection):  # type: ignore[misc]
    """Its methods may be called on any thread."""

    def __init__(self, connector: Any, writer: asyncio.StreamWriter) -> None:
        super().__init__(connector)
        subject = dict(pair for part in writer.get_extra_info("peercert")["subject"] for pair in part)
        self.certified: str = subject.get("commonName", "")
        self._transport, self._loop = writer.transport, asyncio.get_running_loop()
        self._is_open = True

    def get_conn_properties(self) -> dict[str, str]:
        return {DriverParams.PEER_CN.value: self.certified}

    def send_frame(self, frame: bytes) -> None:
        self._loop.call_soon_threadsafe(self._write, frame)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._abort)

    def _write(self, frame: bytes) -> None:
        if self._is_open:
            self._transport.write(frame)
            if self._transport.get_write_buffer_size() > LARGEST_BYTES * 1.01:  # the peer has stopped reading
                self._abort()

    def _abort(self) -> None:
        if self._is_open:
            self._is_open = False
            self._transport.abort()


def _address(connector: Any) -> tuple[str, int]:
    return connector.params["host"], connector.params["port"]


async def _read_frame(reader: asyncio.StreamReader) -> tuple[Any, bytes]:
    start = await reader.readexactly(PREFIX_LEN)
    prefix = Prefix.from_bytes(start)
    if prefix.length > _LARGEST_FRAME:
        raise ValueError(f"a frame of {prefix.length:,} bytes")
    return prefix, start + await reader.readexactly(prefix.length - PREFIX_LEN)

"""The leases and host names in DHCP. There is so little of it that it is read a message at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedids.traffic.packets.decoder import Decoded
from fedids.traffic.packets.frames import among
from fedids.traffic.packets.ip import UDP

_PORTS = (67, 68)
_OVER_ETHERNET, _COOKIE, _OPTIONS_AT = b"\x01\x06", b"\x63\x82\x53\x63", 240
_PAD, _HOST_NAME, _REQUESTED, _TYPE, _SERVER, _END = 0, 12, 50, 53, 54, 255
_REQUEST, _ACK, _INFORM = b"\x03", b"\x05", b"\x08"
_NO_ADDRESS = bytes(4)
_MOST_CLIENTS = 10_000


class Binding(NamedTuple):
    """A client's address and its name, which may be empty. Only a server's ACK `is_lease`."""

    row: int
    mac: bytes
    ip: bytes
    name: bytes
    is_lease: bool


class Dhcp:
    """A client gives its name before it has an address, so names are remembered until the server's ACK."""

    def __init__(self) -> None:
        self._names: dict[bytes, bytes] = {}

    def bindings(self, decoded: Decoded) -> Iterator[Binding]:
        rows = np.flatnonzero(decoded.packets["protocol"] == UDP)
        rows = rows[among(decoded.packets["dst"]["port"][rows].astype(np.int64), *_PORTS)]
        for row, at, end in np.column_stack([rows, decoded.transport[rows] + 8, decoded.captured_end[rows]]).tolist():
            message = decoded.data[at:end]
            if message[1:3] == _OVER_ETHERNET and message[_OPTIONS_AT - 4 : _OPTIONS_AT] == _COOKIE:
                binding = self._read(row, message)
                if len(binding.ip) == 4 and binding.ip != _NO_ADDRESS:
                    yield binding

    def _read(self, row: int, message: bytes) -> Binding:
        own, leased, mac, options = message[12:16], message[16:20], message[28:34], _options(message)
        kind, name = options.get(_TYPE), options.get(_HOST_NAME, b"").rstrip(b"\0")
        if kind == _ACK:
            return Binding(row, mac, leased, self._names.get(mac, name), is_lease=True)
        if name:
            if len(self._names) >= _MOST_CLIENTS:
                self._names.clear()
            self._names[mac] = name
        # The ACK may go where the sensor does not see it. A request that names no server asks for an address that the
        # client once had, perhaps on another network, and proves nothing.
        asked = options.get(_REQUESTED, own) if _SERVER in options else own
        return Binding(row, mac, asked if kind in (_REQUEST, _INFORM) else _NO_ADDRESS, name, is_lease=False)


def _options(message: bytes) -> dict[int, bytes]:
    """Those that were captured whole."""
    options, at = {}, _OPTIONS_AT
    while at + 1 < len(message) and (code := message[at]) != _END:
        end = at + 1 if code == _PAD else at + 2 + message[at + 1]
        if end <= len(message):
            options[code] = message[at + 2 : end]
        at = end
    return options

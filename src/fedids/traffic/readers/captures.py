"""The pcap and pcapng containers: bytes in, frames out, wherever the bytes happen to be cut."""

import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fedids.errors import FedidsError
from fedids.traffic.packets.frames import Frames, runs
from fedids.traffic.packets.links import LINK_TYPES

_PCAP_MAGIC = {
    struct.pack(f"{order}I", magic): (order, ticks_per_s)
    for order in "<>"
    for magic, ticks_per_s in ((0xA1B2C3D4, 10**6), (0xA1B23C4D, 10**9))
}
_MAGIC_NUMBERS = [int.from_bytes(magic) for magic in _PCAP_MAGIC]
_SECTION = b"\n\r\r\n"
_SECTION_ORDER = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_LONGEST_RECORD = 1 << 24
_OTHER_LINKS = {
    9: "PPP",
    105: "802.11",
    127: "802.11 radiotap",
    187: "Bluetooth HCI",
    195: "802.15.4",
    201: "Bluetooth HCI",
    220: "USB",
    227: "SocketCAN",
    239: "NFLOG",
    249: "USB",
}


class _Interface(NamedTuple):
    link_type: int
    ticks_per_s: int
    offset_s: int = 0


def is_capture(head: bytes) -> bool:
    return head[:4] in _PCAP_MAGIC or (head[:4] == _SECTION and head[8:12] in _SECTION_ORDER)


class CaptureParser:
    """Reads one capture. After a record that makes no sense it is `damaged`, and reads no further."""

    def __init__(self, name: str) -> None:
        self.damaged = False
        self.unread = b""
        self._name = name
        self._is_pcapng: bool | None = None
        self._order = "<"
        self._interfaces: list[_Interface] = []
        self._time = 0.0

    def parse(self, block: bytes) -> list[Frames]:
        """The frames that `block` completes. Fails if none of the capture's link types is supported."""
        data, at, found = self.unread + block, 0, []
        if self._is_pcapng is None and len(data) >= 4:
            self._is_pcapng = data[:4] == _SECTION
        while not self.damaged:
            frames, stop = self._pcapng(data, at) if self._is_pcapng else self._pcap(data, at)
            if frames is not None:
                self._check_links()
                found.append(frames)
            if stop == at:
                break
            at = stop
        self.unread = data[at:]
        return found

    def _check_links(self) -> None:
        if not any(interface.link_type in LINK_TYPES for interface in self._interfaces):
            number = self._interfaces[0].link_type
            raise FedidsError(
                f"{self._name} has link type {number} ({_OTHER_LINKS.get(number, 'unknown')}), which is not supported. "
                "Capture on an Ethernet, Linux cooked, raw IP or loopback interface."
            )

    def _pcap(self, data: bytes, at: int) -> tuple[Frames | None, int]:
        """Read a file header, or else records up to the next one: captures may have been joined with `cat`."""
        if data[at : at + 4] in _PCAP_MAGIC or not self._interfaces:
            if len(data) < at + 24:
                return None, at
            self._order, ticks_per_s = _PCAP_MAGIC[data[at : at + 4]]
            (link_type,) = struct.unpack_from(f"{self._order}H", data, at + (20 if self._order == "<" else 22))
            self._interfaces = [_Interface(link_type, ticks_per_s)]
            self._check_links()
            return None, at + 24
        return self._pcap_records(data, at)

    def _pcap_records(self, data: bytes, at: int) -> tuple[Frames | None, int]:
        # This loop is the only code that runs once a packet, so all checks come after it.
        places, captured_length = [at], struct.Struct(f"{self._order}8xI4x").unpack_from
        with suppress(struct.error):
            while True:
                at += 16 + captured_length(data, at)[0]
                places.append(at)
        if len(places) == 1:
            return None, at
        starts = np.fromiter(places, np.int64, len(places))
        headers = runs(data, starts[:-1], 16).view(f"{self._order}u4")
        seconds, ticks, captured, wire_length = np.ascontiguousarray(headers.T, np.int64)
        is_file_header = np.isin(seconds, _MAGIC_NUMBERS)
        is_damage = ~is_file_header & ((captured > _LONGEST_RECORD) | (seconds | captured | wire_length == 0))
        count = int(np.append(is_file_header | is_damage | (starts[1:] > len(data)), True).argmax())
        self.damaged = bool(is_damage[: count + 1].any())
        link_type, ticks_per_s, _ = self._interfaces[0]
        time = (seconds + ticks / ticks_per_s)[:count]
        frames = Frames(
            data, starts[:count] + 16, captured[:count], wire_length[:count], np.full(count, link_type), time
        )
        return frames if count else None, places[count]

    def _pcapng(self, data: bytes, at: int) -> tuple[Frames | None, int]:
        rows: list[tuple[int, int, int, int, float]] = []
        try:
            while at + 12 <= len(data):
                kind, length = struct.unpack_from(self._order + "II", data, at)
                if kind == 0x0A0D0D0A:
                    if rows:
                        break
                    self._order, self._interfaces = _SECTION_ORDER[data[at + 8 : at + 12]], []
                    (length,) = struct.unpack_from(self._order + "I", data, at + 4)
                if not 12 <= length <= _LONGEST_RECORD or length % 4:
                    raise ValueError("impossible block length")
                if at + length > len(data):
                    break
                if kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
                    rows.append(self._packet(data, at, kind, length))
                elif kind == _INTERFACE:
                    self._interfaces.append(self._interface(data[at + 8 : at + length - 4]))
                at += length
        except (LookupError, ValueError, struct.error):
            self.damaged = True
        if not rows:
            return None, at
        table = np.array(rows)
        offset, captured, wire_length, link_type = table[:, :4].astype(np.int64).T
        return Frames(data, offset, captured, wire_length, link_type, table[:, 4]), at

    def _packet(self, data: bytes, at: int, kind: int, length: int) -> tuple[int, int, int, int, float]:
        if kind == _SIMPLE_PACKET:  # It has no time of its own.
            (wire_length,) = struct.unpack_from(self._order + "I", data, at + 8)
            return at + 12, min(wire_length, length - 16), wire_length, self._interfaces[0].link_type, self._time
        layout = self._order + ("5I" if kind == _PACKET else "H2x4I")
        number, high, low, captured, wire_length = struct.unpack_from(layout, data, at + 8)
        if captured > length - 32:
            raise ValueError("a packet longer than its block")
        link_type, ticks_per_s, offset_s = self._interfaces[number]
        self._time = (high << 32 | low) / ticks_per_s + offset_s
        return at + 28, captured, wire_length, link_type, self._time

    def _interface(self, body: bytes) -> _Interface:
        (link_type,) = struct.unpack_from(self._order + "H", body)
        at, ticks_per_s, offset_s = 8, 10**6, 0
        while at + 4 <= len(body):
            option, length = struct.unpack_from(self._order + "HH", body, at)
            if option == 9:
                ticks_per_s = (2 if body[at + 4] & 0x80 else 10) ** (body[at + 4] & 0x7F)
            elif option == 14:
                (offset_s,) = struct.unpack_from(self._order + "q", body, at + 4)
            at += 4 + length + -length % 4
        return _Interface(link_type, ticks_per_s, offset_s)

"""The pcap and pcapng containers: bytes in, frames out, wherever the bytes happen to be cut."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedids.errors import FedidsError
from fedids.traffic.packets.chain import record_starts
from fedids.traffic.packets.frames import Frames, Integers, among, runs
from fedids.traffic.packets.links import LINK_TYPES
from fedids.traffic.readers.other_captures import OTHER_LINKS, conversion, other_format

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


class _Interface(NamedTuple):
    link_type: int
    ticks_per_s: int
    offset_s: int = 0


def is_capture(head: bytes) -> bool:
    """Also true for a capture in some other format, which `CaptureParser` refuses by name."""
    return _is_readable(head) or other_format(head) is not None


def _is_readable(head: bytes) -> bool:
    return head[:4] in _PCAP_MAGIC or (head[:4] == _SECTION and head[8:12] in _SECTION_ORDER)


class CaptureParser:
    """Reads one capture. After a record that makes no sense it is `damaged`, and reads no further.

    `untimed` counts the frames that were saved without a time.
    """

    def __init__(self, name: str) -> None:
        self.damaged = False
        self.unread = b""
        self.untimed = 0
        self._name = name
        self._is_pcapng: bool | None = None
        self._order = "<"
        self._interfaces: list[_Interface] = []
        self._time = 0.0
        self._at = 0

    def parse(self, block: bytes) -> list[Frames]:
        """The frames that `block` completes. Fails on another format, or if none of the link types is supported."""
        data, found = self.unread + block, []
        if self._is_pcapng is None and len(data) >= 4:
            self._is_pcapng = data[:4] == _SECTION
            if not _is_readable(data) and (other := other_format(data)):
                raise FedidsError(f"{self._name} is a capture in the format of {other}. {conversion(other)}")
        self._at, before = 0, -1
        while not self.damaged and self._at != before:
            before = self._at
            for frames in self._pcapng(data) if self._is_pcapng else self._pcap(data):
                self._check_links()
                self.untimed += int(np.count_nonzero(frames.time == 0))
                found.append(frames)
        self.unread = data[self._at :]
        return found

    def _check_links(self) -> None:
        if not any(interface.link_type in LINK_TYPES for interface in self._interfaces):
            number = self._interfaces[0].link_type
            raise FedidsError(
                f"{self._name} has link type {number} ({OTHER_LINKS.get(number, 'unknown')}), which is not supported. "
                "Capture on an Ethernet, Linux cooked, raw IP or loopback interface."
            )

    def _pcap(self, data: bytes) -> Iterator[Frames]:
        """Read a file header, or else records up to the next one: captures may have been joined with `cat`."""
        at = self._at
        if data[at : at + 4] not in _PCAP_MAGIC and self._interfaces:
            yield from self._pcap_records(data)
        elif len(data) >= at + 24:
            self._order, ticks_per_s = _PCAP_MAGIC[data[at : at + 4]]
            (link_type,) = struct.unpack_from(f"{self._order}H", data, at + (20 if self._order == "<" else 22))
            self._interfaces, self._at = [_Interface(link_type, ticks_per_s)], at + 24
            self._check_links()

    def _words(self, data: bytes, at: Integers, count: int) -> Integers:
        """The 32-bit words at each place, as (count, n)."""
        return np.ascontiguousarray(runs(data, at, 4 * count).view(f"{self._order}u4").T, np.int64)

    def _pcap_records(self, data: bytes) -> Iterator[Frames]:
        def likely(at: int) -> tuple[Integers, Integers]:
            """A record begins with its time, whose highest byte changes twice a year."""
            highest = 3 if self._order == "<" else 0
            starts = at + np.flatnonzero(np.frombuffer(data, np.uint8)[at + highest :] == data[at + highest])
            captured, wire_length = self._words(data, starts + 8, 2)
            rows = np.flatnonzero((captured > 0) & (captured <= wire_length) & (wire_length < 1 << 17))
            return starts[rows], 16 + captured[rows]

        starts = record_starts(data, self._at, struct.Struct(f"{self._order}8xI4x"), 16, likely)
        seconds, ticks, captured, wire_length = self._words(data, starts[:-1], 4)
        is_file_header = among(seconds, *_MAGIC_NUMBERS)
        is_damage = ~is_file_header & ((captured > _LONGEST_RECORD) | (seconds | captured | wire_length == 0))
        count = int(np.append(is_file_header | is_damage | (starts[1:] > len(data)), True).argmax())
        self.damaged, self._at = bool(is_damage[: count + 1].any()), int(starts[count])
        link_type, ticks_per_s, _ = self._interfaces[0]
        if count:
            columns = starts + 16, captured, wire_length, np.full(count, link_type)
            offset, captured, wire_length, link_types = (column[:count] for column in columns)
            yield Frames(data, offset, captured, wire_length, link_types, (seconds + ticks / ticks_per_s)[:count])

    def _pcapng(self, data: bytes) -> Iterator[Frames]:
        """Read blocks up to one that is cut off or damaged, or to a section in the other byte order."""

        def likely(at: int) -> tuple[Integers, Integers]:
            words = np.frombuffer(data, f"{self._order}u4", (len(data) - at) // 4, at)
            rows = np.flatnonzero(words[:-2] == _PACKET)
            rows = rows[(words[rows + 1] % 4 == 0) & (words[rows + 1] >= 32)]
            return at + 4 * rows, words[rows + 1].astype(np.int64)

        if data[self._at : self._at + 4] == _SECTION:
            self._order = _SECTION_ORDER.get(data[self._at + 8 : self._at + 12], self._order)
        starts = record_starts(data, self._at, struct.Struct(f"{self._order}4xI4x"), 0, likely)
        kind, length, magic = self._words(data, starts[:-1], 3)
        is_section = kind == int.from_bytes(_SECTION)
        is_turned = is_section & (magic == 0x4D3C2B1A)
        is_impossible = (length < 12) | (length > _LONGEST_RECORD) | (length % 4 != 0)
        is_damage = ~is_turned & (is_impossible | is_section & (magic != 0x1A2B3C4D))
        count = int(np.append(is_turned | is_damage | (starts[1:] > len(data)), True).argmax())
        is_packet, first = among(kind, _PACKET, _OLD_PACKET, _SIMPLE_PACKET), 0
        for last in [*np.flatnonzero((is_section | (kind == _INTERFACE))[:count]).tolist(), count]:
            if is_packet[first:last].any():
                yield from self._packets(data, starts[first:last][is_packet[first:last]])
            if self.damaged:
                return
            first, self._at = last, int(starts[last])
            if last == count:
                self.damaged = bool(is_damage[: count + 1].any())
            elif is_section[last]:
                self._interfaces = []
            else:
                try:
                    self._interfaces.append(self._interface(data[self._at + 8 : starts[last + 1] - 4]))
                except (IndexError, ValueError, struct.error):
                    self.damaged = True
                    return

    def _packets(self, data: bytes, starts: Integers) -> Iterator[Frames]:
        """The frames of packet blocks, up to the first that makes no sense."""
        kind, length, number, high, low, captured, wire_length = self._words(data, starts, 7)
        offset, is_simple = starts + 28, kind == _SIMPLE_PACKET
        simple, old = np.flatnonzero(is_simple), np.flatnonzero(kind == _OLD_PACKET)
        offset[simple], wire_length[simple], number[simple] = starts[simple] + 12, number[simple], 0
        captured[simple] = np.minimum(wire_length[simple], length[simple] - 16)
        number[old] = number[old] & 0xFFFF if self._order == "<" else number[old] >> 16
        is_damage = (captured < 0) | (offset + captured + 4 > starts + length) | (number >= len(self._interfaces))
        count = int(np.append(is_damage, True).argmax())
        self.damaged = count < len(starts)
        if not count:
            return
        link_type, ticks_per_s, offset_s = np.array(self._interfaces, np.int64).T.take(number[:count], axis=1)
        seconds, ticks = np.divmod((high << 32 | low)[:count], ticks_per_s)
        time = seconds + ticks / ticks_per_s + offset_s
        if is_simple[:count].any():  # Such a block has no time, and gets that of the packet before it.
            timed = np.maximum.accumulate(np.where(is_simple[:count], 0, np.arange(1, count + 1)))
            time = np.append(self._time, time)[timed]
            self.untimed += int(np.count_nonzero(time[is_simple[:count]]))
        self._time = float(time[-1])
        yield Frames(data, offset[:count], captured[:count], wire_length[:count], link_type, time)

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
        if ticks_per_s >> 63:
            raise ValueError("impossible time resolution")
        return _Interface(link_type, ticks_per_s, offset_s)

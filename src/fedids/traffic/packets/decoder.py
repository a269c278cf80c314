"""Link, IP and transport headers to a table of packets, a whole batch at a time. Payloads are never read."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedids.traffic.addresses import IPV4_PREFIX
from fedids.traffic.flows import ICMP6_REPLIES, ICMP_REPLIES, LAST_TIME

Integers = NDArray[np.int64]
Packets = NDArray[np.void]

END = np.dtype([("ip", "u1", 16), ("port", ">u2")])
PACKET = np.dtype(
    [("time", "f8"), ("ip_bytes", "i8"), ("src", END), ("dst", END), ("protocol", "u1"), ("tcp_flags", "u1")],
    align=True,
)
ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
ETHERNET, RAW_IP = 1, 101

LINK_TYPES: dict[int, tuple[int, int | None]] = {
    ETHERNET: (14, 12),
    113: (16, 14),  # Linux cooked v1
    276: (20, 0),  # Linux cooked v2
    **dict.fromkeys((0, 108), (4, None)),  # loopback
    **dict.fromkeys((12, 14, RAW_IP, 228, 229), (0, None)),
}
"""For each link type, the length of its header and where that holds an EtherType."""

_IPV4, _IPV6, _VLAN_TAGS = 0x0800, 0x86DD, (0x8100, 0x88A8, 0x9100)
_IPV4_PREFIX, _IPV4_MASK = (
    np.frombuffer(word, np.uint64) for word in (IPV4_PREFIX + bytes(4), bytes(12) + b"\xff" * 4)
)
_FRAGMENT, _AUTHENTICATION = 44, 51
_EXTENSIONS = (0, 43, _FRAGMENT, _AUTHENTICATION, 60)
_MOST_HEADERS = 12
_MOST_DATAGRAMS = 10_000


@dataclass(frozen=True)
class Frames:
    """Captured frames that lie in one buffer; each array has one entry a frame."""

    data: bytes
    offset: Integers
    captured: Integers
    wire_length: Integers
    link_type: Integers
    time: NDArray[np.float64]


@dataclass(frozen=True)
class Decoded:
    """IP packets, and where in `data` each one's transport header begins and the packet ends.

    `captured_end` comes before `end` where a snap length cut the packet. A later fragment has no transport header, and
    its `transport` is its `end`.
    """

    packets: Packets
    data: bytes
    transport: Integers
    captured_end: Integers
    end: Integers


def joined(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
    """Concatenate records as plain bytes, which is many times faster than field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def runs(data: bytes, at: Integers, length: int) -> NDArray[np.uint8]:
    """The `length` bytes at each place, as (n, length). A read past the end gives nonsense, not an error."""
    data = data.ljust(length)
    overlapping = np.ndarray(len(data) - length + 1, f"V{length}", data, strides=(1,))
    return overlapping[np.minimum(at, len(data) - length)].view(np.uint8).reshape(-1, length)


def _u8(data: bytes, at: Integers) -> Integers:
    return np.frombuffer(data.ljust(1), np.uint8).take(at, mode="clip").astype(np.int64)


def _u16(data: bytes, at: Integers) -> Integers:
    return runs(data, at, 2).view(">u2")[:, 0].astype(np.int64)


class Decoder:
    """Turns frames into `PACKET` rows, and counts in `skipped` the frames that give none, by cause."""

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self._datagram_ports: dict[bytes, tuple[int, int]] = {}

    def decode(self, frames: Frames) -> Decoded:
        data, end = frames.data, frames.offset + frames.captured
        ip, version = _find_ip(data, frames)
        is_v4, is_v6 = version == 4, version == 6
        header = np.where(is_v4, (_u8(data, ip) & 15) * 4, 40)
        length = np.where(is_v4, _u16(data, ip + 2), _u16(data, ip + 4))
        # A network card that segments TCP itself leaves the length at zero.
        offloaded = frames.wire_length - (ip - frames.offset)
        ip_bytes = np.where(length == 0, np.where(is_v6 & (offloaded <= 0xFFFF), 40, offloaded), length + 40 * is_v6)
        protocol = _u8(data, ip + np.where(is_v4, 9, 6))
        transport = ip + header
        fragment = np.where(is_v4, _u16(data, ip + 6) & 0x3FFF, 0)
        datagram = _u16(data, ip + 4)
        _skip_extensions(data, is_v6, protocol, transport, fragment, datagram)

        is_later_fragment = fragment & 0x1FFF != 0
        needed = np.select(
            [is_later_fragment, np.isin(protocol, (TCP, UDP)), np.isin(protocol, (ICMP, ICMP6))], [0, 4, 2]
        )
        keep = np.ones(len(ip), bool)
        for cause, fails in {
            "on an unsupported link type": ~np.isin(frames.link_type, list(LINK_TYPES)),
            "not IP": version == 0,
            "cut off before the ports": transport + needed > end,
            "with a broken IP header": ~(is_v4 | is_v6) | (header < 20) | (transport + needed > ip + ip_bytes),
            "with an impossible time": ~((frames.time >= 0) & (frames.time < LAST_TIME)),
        }.items():
            self.skipped += Counter({cause: int((keep & fails).sum())})
            keep &= ~fails

        packets = np.zeros(len(ip), PACKET)
        packets["time"], packets["protocol"], packets["ip_bytes"] = frames.time, protocol, ip_bytes
        for side, v4_at, v6_at in (("src", 0, 8), ("dst", 4, 24)):
            halves = runs(data, ip + np.where(is_v4, v4_at, v6_at), 16).view(np.uint64)
            for half, (mask, prefix) in enumerate(zip(_IPV4_MASK, _IPV4_PREFIX, strict=True)):
                halves[:, half] = np.where(is_v4, halves[:, half] & mask | prefix, halves[:, half])
            packets[side]["ip"] = halves.view(np.uint8)
        packets["src"]["port"], packets["dst"]["port"] = _ports(
            data, transport, np.where(is_later_fragment, 0, protocol)
        )
        has_flags = (protocol == TCP) & ~is_later_fragment & (transport + 14 <= np.minimum(end, ip + ip_bytes))
        packets["tcp_flags"] = _u8(data, transport + 13) * has_flags
        self._share_ports(packets, np.flatnonzero(keep & (fragment != 0)), datagram, is_later_fragment)
        ip_end = ip + ip_bytes
        places = np.where(is_later_fragment, ip_end, transport), np.minimum(end, ip_end), ip_end
        return Decoded(packets.compress(keep), data, *(place[keep] for place in places))

    def _share_ports(self, packets: Packets, rows: Integers, datagram: Integers, is_later: NDArray[np.bool]) -> None:
        """Give each fragment the ports of its datagram's first. One whose first never shows keeps port 0."""
        known, early = self._datagram_ports, defaultdict(list)
        src, dst = packets["src"]["ip"], packets["dst"]["ip"]
        src_port, dst_port = packets["src"]["port"], packets["dst"]["port"]
        for row in rows.tolist():
            key = src[row].tobytes() + dst[row].tobytes() + datagram[row].tobytes()
            early[key].append(row)
            if not is_later[row]:
                known.pop(key, None)
                known[key] = src_port[row], dst_port[row]
            if key in known:
                for waiting in early.pop(key):
                    src_port[waiting], dst_port[waiting] = known[key]
        if len(known) > _MOST_DATAGRAMS:
            self._datagram_ports = dict(list(known.items())[-_MOST_DATAGRAMS:])


def _find_ip(data: bytes, frames: Frames) -> tuple[Integers, Integers]:
    """Where each IP header starts, and its version: 0 if the frame is not IP, -1 if it only claims to be."""
    ip, ether_type = frames.offset.copy(), np.zeros_like(frames.offset)
    for link_type in LINK_TYPES.keys() & set(np.flatnonzero(np.bincount(frames.link_type)).tolist()):
        rows = np.flatnonzero(frames.link_type == link_type)
        length, type_at = LINK_TYPES[link_type]
        if type_at is None:
            ether_type[rows] = np.where(_u8(data, ip[rows] + length) >> 4 == 6, _IPV6, _IPV4)
        else:
            ether_type[rows] = _u16(data, ip[rows] + type_at)
        ip[rows] += length
    for _ in range(_MOST_HEADERS):
        if not len(rows := np.flatnonzero(np.isin(ether_type, _VLAN_TAGS))):
            break
        ether_type[rows] = _u16(data, ip[rows] + 2)
        ip[rows] += 4
    claimed = np.select([ether_type == _IPV4, ether_type == _IPV6], [4, 6])
    return ip, np.where((claimed == 0) | (claimed == _u8(data, ip) >> 4), claimed, -1)


def _skip_extensions(
    data: bytes, is_v6: NDArray[np.bool], protocol: Integers, at: Integers, fragment: Integers, datagram: Integers
) -> None:
    """Step over IPv6's extension headers, in place. `fragment` gets IPv4's layout: a "more" bit, then the offset."""
    rows = np.flatnonzero(is_v6)
    for _ in range(_MOST_HEADERS):
        if not len(rows := rows[np.isin(protocol[rows], _EXTENSIONS) & (fragment[rows] & 0x1FFF == 0)]):
            break
        kind, size = protocol[rows], _u8(data, at[rows] + 1)
        fragments = rows[kind == _FRAGMENT]
        place = _u16(data, at[fragments] + 2)
        fragment[fragments] = (place & 1) << 13 | place >> 3
        datagram[fragments] = _u16(data, at[fragments] + 4) << 16 | _u16(data, at[fragments] + 6)
        protocol[rows] = _u8(data, at[rows])
        at[rows] += np.select([kind == _FRAGMENT, kind == _AUTHENTICATION], [8, (size + 2) * 4], (size + 1) * 8)


def _ports(data: bytes, transport: Integers, protocol: Integers) -> tuple[Integers, Integers]:
    has_ports = (protocol == TCP) | (protocol == UDP)
    src_port, dst_port = _u16(data, transport) * has_ports, _u16(data, transport + 2) * has_ports
    for number, replies in ((ICMP, ICMP_REPLIES), (ICMP6, ICMP6_REPLIES)):
        rows = np.flatnonzero(protocol == number)
        opposite = np.full(256, -1)
        opposite[[*replies, *replies.values()]] = [*replies.values(), *replies]
        src_port[rows] = kind = _u8(data, transport[rows])
        dst_port[rows] = np.where(opposite[kind] < 0, _u8(data, transport[rows] + 1), opposite[kind])
    return src_port, dst_port

"""IPv4 and IPv6 headers, and what the fragments of a datagram share."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fedids.traffic.addresses import IPV4_PREFIX
from fedids.traffic.packets.frames import Integers, Mask, Octets, among, runs, u8, u16
from fedids.traffic.packets.links import IPV4, IPV6, Payloads

ICMP, TCP, UDP, GRE, ICMP6 = 1, 6, 17, 47, 58

_IPV4_HEADER = np.dtype(
    {
        "names": ["version_and_words", "length", "datagram", "fragment", "protocol", "src", "dst"],
        "formats": ["u1", ">u2", ">u2", ">u2", "u1", "u4", "u4"],
        "offsets": [0, 2, 4, 6, 9, 12, 16],
    }
)
_IPV4_MARK = np.frombuffer(IPV4_PREFIX, np.uint32)[2]
_FRAGMENT, _AUTHENTICATION = 44, 51
_EXTENSIONS = (0, 43, _FRAGMENT, _AUTHENTICATION, 60)
_MORE_FRAGMENTS, _FRAGMENT_OFFSET = 0x2000, 0x1FFF
_MOST_EXTENSIONS = 12
_MOST_DATAGRAMS = 10_000


@dataclass(frozen=True)
class Headers:
    """An IP header for each frame; one that is not `is_sound` holds nonsense.

    `addresses` is (n, 2, 16), the source first. `datagram` is the identification, which only IPv4 gives to whole
    packets. `fragment` has IPv4's layout: a "more" bit, then the offset. `transport` and `end` are places.
    """

    is_sound: Mask
    addresses: Octets
    protocol: Integers
    datagram: Integers
    fragment: Integers
    transport: Integers
    end: Integers

    @property
    def is_later_fragment(self) -> Mask:
        return np.asarray(self.fragment & _FRAGMENT_OFFSET != 0)


def read_headers(data: bytes, found: Payloads) -> Headers:
    """All are read as IPv4 first, which is faster than picking out those that are."""
    header = runs(data, found.at, _IPV4_HEADER.itemsize).view(_IPV4_HEADER)[:, 0]
    first, length, datagram, fragment, protocol = (
        header[name].astype(np.int64) for name in ("version_and_words", "length", "datagram", "fragment", "protocol")
    )
    words = np.zeros((len(header), 2, 4), np.uint32)
    for side, name in enumerate(("src", "dst")):
        words[:, side, 2], words[:, side, 3] = _IPV4_MARK, header[name]
    headers = Headers(
        is_sound=(found.ether_type == IPV4) & (first >= 0x45) & (first <= 0x4F),
        addresses=words.view(np.uint8),
        protocol=protocol,
        datagram=datagram,
        fragment=fragment & (_MORE_FRAGMENTS | _FRAGMENT_OFFSET),
        transport=found.at + (first & 15) * 4,
        # A network card that segments TCP itself leaves the length at zero.
        end=np.where(length == 0, found.end, found.at + length),
    )
    if len(rows := np.flatnonzero(found.ether_type == IPV6)):
        _read_ipv6(data, found, headers, rows)
    return headers


def _read_ipv6(data: bytes, found: Payloads, headers: Headers, rows: Integers) -> None:
    at, length = found.at[rows], u16(data, found.at[rows] + 4)
    headers.is_sound[rows] = u8(data, at) >> 4 == 6
    headers.addresses[rows] = runs(data, at + 8, 32).reshape(-1, 2, 16)
    headers.protocol[rows], headers.transport[rows] = u8(data, at + 6), at + 40
    headers.datagram[rows] = headers.fragment[rows] = 0
    is_jumbo = (length == 0) & (found.end[rows] - at > 0xFFFF)
    headers.end[rows] = np.where(is_jumbo, found.end[rows], at + 40 + length)
    for _ in range(_MOST_EXTENSIONS):
        rows = rows[among(headers.protocol[rows], *_EXTENSIONS) & (headers.fragment[rows] & _FRAGMENT_OFFSET == 0)]
        if not len(rows):
            break
        kind, at = headers.protocol[rows], headers.transport[rows]
        fragments, fragment_at = rows[kind == _FRAGMENT], at[kind == _FRAGMENT]
        place = u16(data, fragment_at + 2)
        headers.fragment[fragments] = (place & 1) * _MORE_FRAGMENTS | place >> 3
        headers.datagram[fragments] = u16(data, fragment_at + 4) << 16 | u16(data, fragment_at + 6)
        headers.protocol[rows], size = u8(data, at), u8(data, at + 1)
        lengths = np.select([kind == _FRAGMENT, kind == _AUTHENTICATION], [8, (size + 2) * 4], (size + 1) * 8)
        headers.transport[rows] = at + lengths


class Fragments:
    """Only a datagram's first fragment has its transport header. This remembers a number from it for the others."""

    def __init__(self) -> None:
        self._known: dict[tuple[bytes, int], int] = {}

    def __bool__(self) -> bool:
        return bool(self._known)

    def share(self, headers: Headers, is_wanted: Mask, values: NDArray[np.integer]) -> None:
        """Give each later fragment the value of its first, in place. One whose first never shows keeps its own."""
        if not len(rows := np.flatnonzero(is_wanted & (headers.fragment != 0))):
            return
        known, early, shared = self._known, defaultdict(list), values[rows].tolist()
        pairs = headers.addresses[rows].reshape(-1, 32).view("V32")[:, 0]
        keys = zip(pairs.tolist(), headers.datagram[rows].tolist(), strict=True)
        for place, (key, is_later) in enumerate(zip(keys, headers.is_later_fragment[rows].tolist(), strict=True)):
            early[key].append(place)
            if not is_later:
                known.pop(key, None)
                known[key] = shared[place]
            if key in known:
                for waiting in early.pop(key):
                    shared[waiting] = known[key]
        values[rows] = shared
        for key in list(islice(known, max(len(known) - _MOST_DATAGRAMS, 0))):
            del known[key]

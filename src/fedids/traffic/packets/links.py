"""Link headers, and the tags and labels between them and the network header."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedids.traffic.packets.frames import Frames, Integers, among, runs, u8, u16

Macs = NDArray[np.uint64]

ETHERNET, RAW_IP = 1, 101
IPV4, IPV6, ARP, BRIDGED, MPLS = 0x0800, 0x86DD, 0x0806, 0x6558, 0x8847
"""EtherTypes. `BRIDGED` says that a whole Ethernet frame follows."""
NO_MAC = -1
_MAC_MASK = np.frombuffer(b"\xff" * 6 + bytes(2), np.uint64)[0]


class _Link(NamedTuple):
    """A link header's length, and where it holds the EtherType, the sender's address and that address's type."""

    length: int
    type_at: int | None = None
    mac_at: int | None = None
    mac_type_at: int | None = None


LINK_TYPES = {
    ETHERNET: _Link(14, 12, 6),
    113: _Link(16, 14, 6, 2),  # Linux cooked v1
    276: _Link(20, 0, 12, 8),  # Linux cooked v2
    **dict.fromkeys((0, 108), _Link(4)),  # loopback
    **dict.fromkeys((12, 14, RAW_IP, 228, 229), _Link(0)),
}
UNSUPPORTED = -1
"""Stands for the EtherType on any other link."""

_MPLS_MULTICAST, _PPPOE = 0x8848, 0x8864
_TAG_BYTES = {
    **dict.fromkeys((0x8100, 0x88A8, 0x9100), 4),  # VLAN
    0x892F: 6,  # HSR
    0x8926: 6,  # VN-Tag
    _PPPOE: 8,
    MPLS: 4,
    _MPLS_MULTICAST: 4,
    BRIDGED: 14,
}
_LENGTHS = np.zeros(1 << 16, np.uint8)
_LENGTHS[list(_TAG_BYTES)] = list(_TAG_BYTES.values())
_PPP_IPV4, _PPP_IPV6 = 0x21, 0x57
MOST_TAGS = 12


@dataclass(frozen=True)
class Payloads:
    """What frames carry: its EtherType, and the places where it begins, where its capture ends and where it ends.

    `mac` is the place of the sender's MAC, or `NO_MAC`.
    """

    ether_type: Integers
    at: Integers
    captured_end: Integers
    end: Integers
    mac: Integers


def payloads(frames: Frames) -> Payloads:
    data, offset = frames.data, frames.offset
    ether_type, at, mac = np.full_like(offset, UNSUPPORTED), offset.copy(), np.full_like(offset, NO_MAC)
    present = [link_type for link_type in LINK_TYPES if (frames.link_type == link_type).any()]
    for link_type in present:
        is_this, link = frames.link_type == link_type, LINK_TYPES[link_type]
        rows = slice(None) if is_this.all() else np.flatnonzero(is_this)
        start = offset[rows]
        at[rows] = start + link.length
        if link.type_at is None:
            ether_type[rows] = np.where(u8(data, at[rows]) >> 4 == 6, IPV6, IPV4)
        else:
            ether_type[rows] = u16(data, start + link.type_at)
        if link.mac_at is not None:
            has_mac = link.mac_type_at is None or u16(data, start + link.mac_type_at) == ETHERNET
            mac[rows] = np.where(has_mac, start + link.mac_at, NO_MAC)
    found = Payloads(ether_type, at, offset + frames.captured, offset + frames.wire_length, mac)
    skip_tags(data, found)
    return found


def read_macs(data: bytes, at: Integers) -> Macs:
    """Each MAC in the first six bytes of a number, and 0 for `NO_MAC`."""
    macs: Macs = runs(data, at.clip(0), 8).view(np.uint64)[:, 0] & _MAC_MASK
    macs[at == NO_MAC] = 0
    return macs


def skip_tags(data: bytes, found: Payloads) -> None:
    """Step over at most `MOST_TAGS` tags, labels and inner Ethernet headers, in place."""
    rows = np.flatnonzero(_LENGTHS.take(found.ether_type))
    for _ in range(MOST_TAGS):
        if not len(rows):
            break
        tag, start = found.ether_type[rows], found.at[rows]
        at = start + _LENGTHS.take(tag)
        # A tag ends in the type of what follows it.
        following = u16(data, at - 2)
        if len(ppp := np.flatnonzero(tag == _PPPOE)):
            following[ppp] = np.select([following[ppp] == _PPP_IPV4, following[ppp] == _PPP_IPV6], [IPV4, IPV6])
        if len(labels := np.flatnonzero(among(tag, MPLS, _MPLS_MULTICAST))):
            following[labels], at[labels] = _after_label(data, at[labels])
        is_frame = tag == BRIDGED
        found.mac[rows[is_frame]] = start[is_frame] + 6
        found.ether_type[rows], found.at[rows] = following, at
        rows = rows[_LENGTHS.take(following) != 0]


def _after_label(data: bytes, at: Integers) -> tuple[Integers, Integers]:
    """MPLS does not name its payload, so the first four bits tell: IP's version, or a pseudowire's control word."""
    is_last, first_bits = u8(data, at - 2) & 1 == 1, u8(data, at) >> 4
    following = np.select([~is_last, first_bits == 4, first_bits == 6, first_bits == 0], [MPLS, IPV4, IPV6, BRIDGED])
    return following, at + 4 * (following == BRIDGED)

"""The tunnels by which switches and routers mirror or carry traffic.

A packet is a tunnel's only if its header is sound and so is the beginning of what it carries, so ordinary traffic on a
tunnel's port stays a flow. Each format's reader takes the places of headers and of their packets' ends.
"""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np

from fedids.traffic.packets.frames import Integers, Mask, among, u8, u16
from fedids.traffic.packets.ip import GRE, UDP, Fragments, Headers
from fedids.traffic.packets.links import BRIDGED, IPV4, IPV6, MPLS, NO_MAC, Payloads, skip_tags

Inside = tuple[Integers, Integers]
"""The EtherType of what a tunnel carries, or `_NO_TUNNEL`, and the place where that begins."""

OVERHEAD = -2
"""Stands for the EtherType of a tunnel's keepalive, or of its later fragment, whose bytes the first has counted."""

_NO_TUNNEL = -3
_ERSPAN, _ERSPAN_III = 0x88BE, 0x22EB
_CHECKSUM, _KEY, _SEQUENCE = 0x8000, 0x2000, 0x1000
_KEEPALIVE_BYTES = 8
_TZSP_PADDING, _TZSP_END, _MOST_TZSP_TAGS = 0, 1, 16


def _gre_header(data: bytes, at: Integers) -> Inside:
    flags = u16(data, at)
    length = 4 + 4 * sum(flags & option != 0 for option in (_CHECKSUM, _KEY, _SEQUENCE))
    return np.where(flags & ~(_CHECKSUM | _KEY | _SEQUENCE) == 0, u16(data, at + 2), _NO_TUNNEL), at + length


def _gre(data: bytes, at: Integers, end: Integers) -> Inside:
    ether_type, inner = _gre_header(data, at)
    is_keepalive = (ether_type == 0) & (end - inner <= _KEEPALIVE_BYTES)
    is_known = among(ether_type, IPV4, IPV6, BRIDGED, MPLS)
    return np.select([is_known, is_keepalive], [ether_type, OVERHEAD], _NO_TUNNEL), inner


def _erspan(data: bytes, at: Integers, _: Integers) -> Inside:
    """Type I has no header of its own, and differs from type II in that GRE gives it no sequence number."""
    ether_type, header = _gre_header(data, at)
    is_type_1 = (ether_type == _ERSPAN) & (u16(data, at) & _SEQUENCE == 0)
    version, flags = np.where(is_type_1, 0, u8(data, header) >> 4), u16(data, header + 10)
    inner = header + np.select([version == 1, version == 2], [8, 12 + 8 * (flags & 1)])
    is_erspan = among(ether_type, _ERSPAN, _ERSPAN_III) & (is_type_1 | among(version, 1, 2))
    is_bare_ip = (version == 2) & (flags >> 10 & 31 == 2)
    return np.select([~is_erspan, ~is_bare_ip, u8(data, inner) >> 4 == 6], [_NO_TUNNEL, BRIDGED, IPV6], IPV4), inner


def _vxlan(data: bytes, at: Integers, _: Integers) -> Inside:
    flags = u16(data, at)
    has_group_policy = flags & 0xFF37 == 0x8800
    is_vxlan = ((flags == 0x0800) & (u16(data, at + 2) == 0) | has_group_policy) & (u8(data, at + 7) == 0)
    return np.where(is_vxlan, BRIDGED, _NO_TUNNEL), at + 8


def _geneve(data: bytes, at: Integers, _: Integers) -> Inside:
    flags, ether_type = u16(data, at), u16(data, at + 2)
    is_geneve = (flags & 0xC03F == 0) & among(ether_type, IPV4, IPV6, BRIDGED)
    return np.where(is_geneve, ether_type, _NO_TUNNEL), at + 8 + 4 * (flags >> 8)


def _tzsp(data: bytes, at: Integers, _: Integers) -> Inside:
    """Version 1, of a packet received or sent, on Ethernet. Tags follow, up to one that ends them."""
    is_tzsp = among(u16(data, at), 0x0100, 0x0101) & (u16(data, at + 2) == 1)
    at = at + 4
    for _tag in range(_MOST_TZSP_TAGS):
        tag = u8(data, at)
        if not len(rows := np.flatnonzero(is_tzsp & (tag != _TZSP_END))):
            break
        at[rows] += np.where(tag[rows] == _TZSP_PADDING, 1, 2 + u8(data, at[rows] + 1))
    return np.where(is_tzsp & (u8(data, at) == _TZSP_END), BRIDGED, _NO_TUNNEL), at + 1


_FORMATS = {
    "erspan": (_erspan, ()),
    "gre": (_gre, ()),
    "vxlan": (_vxlan, (4789, 8472)),
    "geneve": (_geneve, (6081,)),
    "tzsp": (_tzsp, (37008,)),
}
"""Each kind's reader and UDP ports. One without ports runs on GRE."""
KINDS = ("", *_FORMATS)


class Tunnels:
    """Opens tunnels batch by batch, and remembers which fragmented datagrams were a tunnel's."""

    def __init__(self) -> None:
        self._fragments = Fragments()

    def open(self, data: bytes, found: Payloads, headers: Headers) -> Integers:
        """Put what each tunnel carries in its place in `found`. Gives each frame's place in `KINDS`, 0 for none."""
        kinds, is_later = np.zeros_like(found.at), headers.is_later_fragment
        for kind, rows, inner in _candidates(data, found, headers):
            is_tunnel = _is_sound(data, inner)
            rows = rows[is_tunnel]
            kinds[rows] = kind
            for field in fields(found):
                getattr(found, field.name)[rows] = getattr(inner, field.name)[is_tunnel]
        if self._fragments or headers.fragment[kinds != 0].any():
            self._fragments.share(headers, headers.is_sound & among(headers.protocol, GRE, UDP), kinds)
            found.ether_type[is_later & (kinds != 0)] = OVERHEAD
        return kinds


def _candidates(data: bytes, found: Payloads, headers: Headers) -> Iterator[tuple[int, Integers, Payloads]]:
    """For each kind, the packets that have its header, and what they seem to carry."""
    rows = np.flatnonzero(headers.is_sound & among(headers.protocol, GRE, UDP) & ~headers.is_later_fragment)
    is_gre, dst_port = headers.protocol[rows] == GRE, u16(data, headers.transport[rows] + 2)
    for kind, (read, ports) in enumerate(_FORMATS.values(), 1):
        if not len(own := rows[~is_gre & among(dst_port, *ports) if ports else is_gre]):
            continue
        end = headers.end[own]
        ether_type, at = read(data, headers.transport[own] + (8 if ports else 0), end)
        captured_end = np.minimum(found.captured_end[own], end)
        has_header = (ether_type != _NO_TUNNEL) & (at <= captured_end)
        columns = (ether_type, at, captured_end, end, np.full_like(at, NO_MAC))
        inner = Payloads(*(column[has_header] for column in columns))
        skip_tags(data, inner)
        yield kind, own[has_header], inner


def _is_sound(data: bytes, inner: Payloads) -> Mask:
    """Whether the link headers fit into the packet, and what claims to be IP is so as far as it was captured."""
    claimed = np.select([inner.ether_type == IPV4, inner.ether_type == IPV6], [4, 6])
    is_unseen = (inner.at >= inner.captured_end) & (inner.captured_end < inner.end)
    has_version = (inner.at < inner.captured_end) & (u8(data, inner.at) >> 4 == claimed)
    return np.asarray((inner.at <= inner.end) & ((claimed == 0) | has_version | is_unseen))

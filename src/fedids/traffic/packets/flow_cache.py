"""Flow cache entries, as in NetFlow but two-way, and how they come from packets and become rows of the flow table."""

from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.addresses import spell
from fedids.traffic.flows import (
    ACK,
    DNS_IDLE_S,
    DNS_PORTS,
    FLOW_COLUMNS,
    OTHER_IDLE_S,
    SYN,
    TCP_IDLE_S,
    flag_letters,
    no_flows,
)
from fedids.traffic.packets.decoder import END, Packets
from fedids.traffic.packets.digests import Digests, digest
from fedids.traffic.packets.frames import Integers, Mask
from fedids.traffic.packets.ip import ICMP, ICMP6, TCP, UDP

Entries = NDArray[np.void]
Item = TypeVar("Item", bound=np.generic)

ENTRY = np.dtype(
    [
        ("ends", END, 2),
        ("idle_us", "i4"),
        ("key", "u8"),
        ("start_us", "i8"),
        ("last_us", "i8"),
        ("packets", "i8", 2),
        ("ip_bytes", "i8", 2),
        ("protocol", "u1"),
        ("flags", "u1"),
        ("first_flags", "u1"),
        ("first_side", "u1"),
        ("client_side", "u1"),
        ("continued", "?"),
    ],
    align=True,
)
"""Both directions share a `key`, and each end is side 0 or 1 in every packet. The counts are by side, and `flags` has
four bits for each. `ends` begins with the sender of the flow's first packet, which is on `first_side`."""

_PLAIN = 8
_PROTOCOL_NAMES = pl.Series(
    [{TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP6: "icmp"}.get(number, "other") for number in range(256)]
)
_FLAG_LETTERS = pl.select(flag_letters(pl.int_range(8))).to_series()
_NO_LABEL = pl.Series([None], dtype=pl.String)
_WHOLE_END = f"V{END.itemsize}"
_IS_DNS_PORT = np.isin(np.arange(1 << 16), DNS_PORTS)
_IDLE_US = np.where(np.arange(256) == TCP, TCP_IDLE_S, OTHER_IDLE_S) * 1e6
# The fourth bit marks any packet but a lone SYN, so that an attempt can be told from a connection.
_SIDE_FLAGS = np.array([flags & 7 | (flags & (7 | ACK) != SYN) * _PLAIN for flags in range(256)], np.uint8)


class Keyed(NamedTuple):
    """What the meter needs of every packet, in the terms of `ENTRY`."""

    key: Digests
    side: NDArray[np.uint8]
    time_us: Integers
    flags: NDArray[np.uint8]


def keyed(packets: Packets) -> Keyed:
    sender, receiver = (digest(packets[end]["ip"], packets[end]["port"].astype(np.uint32)) for end in ("src", "dst"))
    side = (sender > receiver).view(np.uint8)
    key = digest(np.minimum(sender, receiver), np.maximum(sender, receiver), packets["protocol"].astype(np.uint32))
    time_us = (packets["time"] * 1e6).round().astype(np.int64)
    return Keyed(key, side, time_us, _SIDE_FLAGS.take(packets["tcp_flags"]) << side * np.uint8(4))


def idle_us(packets: Packets) -> NDArray[np.float64]:
    """How long each packet's flow may be idle."""
    is_dns = _IS_DNS_PORT[packets["src"]["port"]] | _IS_DNS_PORT[packets["dst"]["port"]]
    return np.where(is_dns & (packets["protocol"] == UDP), DNS_IDLE_S * 1e6, _IDLE_US.take(packets["protocol"]))


def begun_by(packets: Packets, known: Keyed) -> Entries:
    """An entry for the flow that each packet begins, with nothing counted yet."""
    entries = np.zeros(len(packets), ENTRY)
    for place, end in enumerate(("src", "dst")):
        entries["ends"].view(_WHOLE_END)[:, place] = packets[end].view(_WHOLE_END)
    entries["key"], entries["start_us"], entries["first_side"] = known.key, known.time_us, known.side
    entries["protocol"], entries["first_flags"] = packets["protocol"], packets["tcp_flags"]
    entries["idle_us"] = idle_us(packets)
    return entries


def is_two_way(flags: NDArray[np.uint8]) -> Mask:
    return np.asarray((flags & 15 != 0) & (flags >> 4 != 0))


def has_packets(entries: Entries) -> Mask:
    return np.asarray(entries["packets"][:, 0] | entries["packets"][:, 1] != 0)


def by_side(pairs: NDArray[Item], side: NDArray[np.uint8]) -> tuple[NDArray[Item], NDArray[Item]]:
    """Of each pair, the item at `side` and then the other."""
    return np.where(side, pairs[:, 1], pairs[:, 0]), np.where(side, pairs[:, 0], pairs[:, 1])


def to_flows(entries: Entries) -> pl.DataFrame:
    """Rows of the flow table, for entries that hold packets."""
    if not len(entries):
        return no_flows()
    client = entries["client_side"].copy()
    columns: dict[str, object] = {
        "start": entries["start_us"] / 1e6,
        "duration_s": (entries["last_us"] - entries["start_us"]) / 1e6,
        "protocol": _PROTOCOL_NAMES[entries["protocol"].astype(np.uint32)],
        "continued": entries["continued"],
        "label": _NO_LABEL.new_from_index(0, len(entries)),
    }
    ends = (end.view(END) for end in by_side(entries["ends"].view(_WHOLE_END), client ^ entries["first_side"]))
    counts = (by_side(entries[field], client) for field in ("packets", "ip_bytes"))
    for name, side, end, packets, ip_bytes in zip(("src", "dst"), (client, 1 - client), ends, *counts, strict=True):
        columns |= {
            f"{name}_ip": spell(end["ip"]),
            f"{name}_port": end["port"].astype(np.int32),
            f"{name}_packets": packets,
            f"{name}_ip_bytes": ip_bytes,
            f"{name}_flags": _FLAG_LETTERS[(entries["flags"] >> 4 * side & 7).astype(np.uint32)],
        }
    return pl.DataFrame({name: columns[name] for name in FLOW_COLUMNS}, FLOW_COLUMNS)

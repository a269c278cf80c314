"""Flow cache entries, as in NetFlow but two-way. The meter holds both packets and open connections as entries."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.addresses import spell
from fedids.traffic.flows import (
    DNS_IDLE_S,
    DNS_PORTS,
    FLOW_COLUMNS,
    ICMP6_REPLIES,
    ICMP_REPLIES,
    OTHER_IDLE_S,
    SYN,
    TCP_IDLE_S,
    flag_letters,
    no_flows,
)
from fedids.traffic.packets.decoder import END, Packets
from fedids.traffic.packets.ip import ICMP, ICMP6, TCP, UDP
from fedids.traffic.services import SERVER_PORTS

Entries = NDArray[np.void]

ENTRY = np.dtype(
    [
        ("ends", END, 2),
        ("protocol", "u4"),
        ("start_us", "i8"),
        ("last_us", "i8"),
        ("packets", "i8", 2),
        ("ip_bytes", "i8", 2),
        ("idle_us", "i4"),
        ("flags", "u1"),
        ("source", "u1"),
        ("continued", "?"),
    ],
    align=True,
)
"""The lower end comes first, so that both directions share a key. `flags` has four bits for each end."""
KEY_WORDS = 5
"""The ends and the protocol fill this many 64-bit words."""

_ACK, _PLAIN = 0x10, 8
_PROTOCOL_NAMES = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP6: "icmp"}
_IS_SERVER_PORT = np.isin(np.arange(1 << 16), SERVER_PORTS)
_IS_DNS_PORT = np.isin(np.arange(1 << 16), DNS_PORTS)


def from_packets(packets: Packets) -> Entries:
    """One entry a packet, with the direction and timeout that its flow would get if it were the first."""
    entries = np.zeros(len(packets), ENTRY)
    sender, receiver = (packets[side].view(f"S{END.itemsize}") for side in ("src", "dst"))
    is_high = sender > receiver
    ends = entries["ends"].view(sender.dtype)
    ends[:, 0], ends[:, 1] = np.where(is_high, receiver, sender), np.where(is_high, sender, receiver)
    entries["protocol"] = protocol = packets["protocol"].copy()
    entries["start_us"] = entries["last_us"] = (packets["time"] * 1e6).round()
    for end, sent in enumerate((~is_high, is_high)):
        entries["packets"][:, end], entries["ip_bytes"][:, end] = sent, packets["ip_bytes"] * sent
    flags = packets["tcp_flags"] & (7 | _ACK)
    # The fourth bit marks any packet but a lone SYN, so that an attempt can be told from a connection.
    entries["flags"] = (flags & 7 | (flags != SYN) * np.uint8(_PLAIN)) << is_high * np.uint8(4)
    entries["source"] = is_high ^ _is_reply(packets)
    is_dns = (protocol == UDP) & (_IS_DNS_PORT[packets["src"]["port"]] | _IS_DNS_PORT[packets["dst"]["port"]])
    entries["idle_us"] = np.select([protocol == TCP, is_dns], [TCP_IDLE_S, DNS_IDLE_S], OTHER_IDLE_S) * 1e6
    return entries


def _is_reply(packets: Packets) -> NDArray[np.bool]:
    """Whether a packet that opens a flow looks like the answer to one that was missed."""
    src_port, dst, flags = packets["src"]["port"], packets["dst"]["ip"], packets["tcp_flags"]
    from_server = _IS_SERVER_PORT[src_port] & ~_IS_SERVER_PORT[packets["dst"]["port"]]
    is_reply = np.where(flags & SYN, flags & _ACK != 0, from_server)
    for protocol, replies in ((ICMP, ICMP_REPLIES), (ICMP6, ICMP6_REPLIES)):
        rows = np.flatnonzero(packets["protocol"] == protocol)
        is_reply[rows] = np.isin(src_port[rows], [*replies.values()])
    is_ipv4 = (dst[:, 0] == 0) & (dst[:, 11] == 255)
    to_group = np.where(is_ipv4, (dst[:, 12] >= 224) | (dst[:, 15] == 255), dst[:, 0] == 255)
    return np.asarray(is_reply & ~to_group)


def to_flows(entries: Entries) -> pl.DataFrame:
    """Rows of the flow table for the entries that hold packets."""
    entries = entries.compress(entries["packets"].any(axis=1))
    if not len(entries):
        return no_flows()
    columns: dict[str, object] = {
        "start": entries["start_us"] / 1e6,
        "duration_s": (entries["last_us"] - entries["start_us"]) / 1e6,
        "protocol": pl.Series(entries["protocol"]).replace_strict(_PROTOCOL_NAMES, default="other"),
        "continued": entries["continued"],
        "label": None,
    }
    for side, end in (("src", entries["source"]), ("dst", 1 - entries["source"])):
        place = np.arange(len(entries)), end
        columns |= {
            f"{side}_ip": spell(entries["ends"]["ip"][place]),
            f"{side}_port": entries["ends"]["port"][place].astype(np.int32),
            f"{side}_packets": entries["packets"][place],
            f"{side}_ip_bytes": entries["ip_bytes"][place],
            f"{side}_flags": pl.select(flag_letters(pl.lit(pl.Series(entries["flags"] >> 4 * end)))).to_series(),
        }
    return pl.DataFrame({name: columns[name] for name in FLOW_COLUMNS}, FLOW_COLUMNS)

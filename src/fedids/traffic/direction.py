"""Which end of a flow is the client: one rule for captures and for every kind of log.

The client is the end that spoke first, unless its first packet was an answer. TCP's flags and ICMP's type say so
outright. Ports are only a guess, for a conversation whose beginning was missed.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.flows import ACK, FIN, ICMP6_REPLIES, ICMP_REPLIES, RST, SYN, swapped
from fedids.traffic.services import SERVICES

Mask = NDArray[np.bool]
Numbers = NDArray[np.integer]

EVIDENCE = ("history", "src_bits")
"""What a log may tell beyond the flow table, as `oriented` takes it."""

_FIRST_REGISTERED, _FIRST_EPHEMERAL = 1024, 32768
_EPHEMERAL, _REGISTERED, _PRIVILEGED, _KNOWN, _WELL_KNOWN = range(5)
_GROUP = r"^(22[4-9]|2[3-5]\d)\.|\.255$|^ff[0-9a-f]{2}:"


def _ranks() -> NDArray[np.uint8]:
    """How likely each port is to be a server's."""
    ranks = np.full(1 << 16, _EPHEMERAL, np.uint8)
    ranks[:_FIRST_EPHEMERAL], ranks[:_FIRST_REGISTERED] = _REGISTERED, _PRIVILEGED
    for service in SERVICES:
        for port in service.ports:
            ranks[port] = (_KNOWN if port >= _FIRST_REGISTERED else _WELL_KNOWN) if service.listening else _EPHEMERAL
    return ranks


_RANKS = _ranks()


class Openings(NamedTuple):
    """How flows began. Each pair has the end that spoke first, then the other.

    `flags` are those of the first TCP packet; a plain ACK stands for flags that are not known.
    """

    is_tcp: Mask
    is_udp: Mask
    is_icmp: Mask
    is_ipv6: Mask
    to_group: Mask
    flags: Numbers
    ports: tuple[Numbers, Numbers]
    packets: tuple[Numbers, Numbers]


def server_spoke_first(flows: Openings) -> Mask:
    own, other = (_RANKS[ports] for ports in flows.ports)
    # Between two privileged ports nothing is guessed, or a scan from port 53 would pass for answers.
    is_guessed = (own > other) & ((flows.ports[0] >= _FIRST_REGISTERED) | ~np.isin(other, (_PRIVILEGED, _WELL_KNOWN)))
    # Within a connection every packet has ACK or RST. One without opens it, or is a probe such as an Xmas scan's.
    is_within = flows.flags & (ACK | RST) != 0
    by_tcp = is_within & ((flows.flags & (SYN | ACK) == SYN | ACK) | is_guessed)
    # An end that got as many packets as it sent was asking, whatever its port.
    by_udp = is_guessed & (own >= _KNOWN) & (flows.packets[0] > flows.packets[1])
    by_icmp = np.where(
        flows.is_ipv6, *(np.isin(flows.ports[0], [*replies.values()]) for replies in (ICMP6_REPLIES, ICMP_REPLIES))
    )
    return np.asarray((flows.is_tcp & by_tcp | flows.is_udp & by_udp | flows.is_icmp & by_icmp) & ~flows.to_group)


def is_group(packed: NDArray[np.uint8]) -> Mask:
    """Whether each of (n, 16) addresses is a multicast group's or, by the look of it, a broadcast."""
    return np.asarray(is_ipv4(packed) & ((packed[:, 12] >= 224) | (packed[:, 15] == 255)) | (packed[:, 0] == 255))


def is_ipv4(packed: NDArray[np.uint8]) -> Mask:
    return np.asarray((packed[:, 0] == 0) & (packed[:, 11] == 255))


def oriented(flows: pl.DataFrame, history: pl.Series | None = None, src_bits: pl.Series | None = None) -> pl.DataFrame:
    """A log's flows with the client as the source.

    The source is taken to have spoken first, if it spoke at all, unless Zeek's `history` says that Zeek turned the
    flow round. `src_bits` are all the TCP flags that the source sent, where the log has them. Either may hold nulls.
    """
    told = flows.with_columns(history=pl.lit(history, pl.String), src_bits=pl.lit(src_bits, pl.Int64))
    # Most of a Zeek log begins with a SYN, or with data for the likelier server, and is not worth a closer look.
    own, other = (_RANKS[flows[name].to_numpy()] for name in ("src_port", "dst_port"))
    is_plain = told["history"].str.starts_with("S") | told["history"].str.starts_with("D") & pl.Series(own <= other)
    rows, is_reversed = np.flatnonzero(~is_plain.fill_null(False).to_numpy()), np.zeros(flows.height, bool)
    is_reversed[rows] = _is_reversed(told[rows])
    return swapped(flows, pl.lit(pl.Series(is_reversed))) if is_reversed.any() else flows


def _is_reversed(told: pl.DataFrame) -> Mask:
    # Zeek does not count packets with a bad checksum, but its history has them.
    is_silent = (pl.col("src_packets") == 0) & (pl.col("dst_packets") > 0) & ~_history("^[A-Z]")
    told = told.with_columns(is_turned=_history(r"^\^") | is_silent)
    first = swapped(told, pl.col("is_turned"))
    masks = first.select(
        *((pl.col("protocol") == name).alias(name) for name in ("tcp", "udp", "icmp")),
        is_ipv6=pl.col("src_ip").str.contains(":", literal=True),
        to_group=pl.col("dst_ip").str.contains(_GROUP),
        flags=_first_flags(),
    )
    is_tcp, is_udp, is_icmp, is_ipv6, to_group, flags = (column.to_numpy() for column in masks)
    ports, packets = (
        (first[f"src_{field}"].to_numpy(), first[f"dst_{field}"].to_numpy()) for field in ("port", "packets")
    )
    is_answer = server_spoke_first(Openings(is_tcp, is_udp, is_icmp, is_ipv6, to_group, flags, ports, packets))
    return np.asarray(told["is_turned"].to_numpy() ^ is_answer)


def _history(pattern: str) -> pl.Expr:
    return pl.col("history").str.contains(pattern).fill_null(False)


def _first_flags() -> pl.Expr:
    """The first packet's flags, as far as a log tells them. The source is the end that sent it."""
    is_turned = pl.col("is_turned")
    bits = pl.when(~is_turned).then("src_bits").fill_null(0)
    src_syn, dst_syn = (pl.col(f"{side}_flags").str.starts_with("S") for side in ("src", "dst"))
    # Had the source opened the connection, any answer but a refusal would have begun with a SYN too.
    may_be_syn_ack = src_syn & (bits & ACK != 0) & ~dst_syn
    is_answered = (pl.col("dst_packets") > 0) & (pl.col("dst_flags") != "R")
    # Zeek writes the same for an Xmas or a NULL probe as for a server's late FIN, which goes to a client's port.
    is_bare = _history("^F?r?$") & ~is_turned | _history(r"^\^f?R?$")
    is_probe = is_bare & (pl.col("src_packets") <= 2) & (pl.col("dst_port") < _FIRST_EPHEMERAL)
    return (
        pl.when(_history("^H") | is_turned & _history(r"^\^?h") | may_be_syn_ack & is_answered)
        .then(SYN | ACK)
        .when(src_syn & ~may_be_syn_ack | _history("^h"))
        .then(SYN)
        .when(is_probe | (bits != 0) & (bits & (ACK | RST) == 0))
        .then(FIN)
        .otherwise(ACK)
    )

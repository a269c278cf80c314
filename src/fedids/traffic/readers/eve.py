"""Suricata's EVE log. A new kind of event is one entry in `_EVENTS`."""

from collections.abc import Callable

import polars as pl

from fedids.traffic.flows import ICMP6_REPLIES, ICMP_REPLIES, flag_letters
from fedids.traffic.readers.fields import numbers, seconds, to_flows
from fedids.traffic.readers.formats import JsonFormat, Log, json_records
from fedids.traffic.records import Records

_FLOW = ("start", "end", "pkts_toserver", "pkts_toclient", "bytes_toserver", "bytes_toclient")
_EVENT = ("src_ip", "src_port", "dest_ip", "dest_port", "proto", "icmp_type", "icmp_code")
_KEYS = pl.Schema(
    {
        **dict.fromkeys(_EVENT, pl.String()),
        "flow": pl.Struct(dict.fromkeys(_FLOW, pl.String)),
        "tcp": pl.Struct({"tcp_flags_ts": pl.String, "tcp_flags_tc": pl.String}),
        "vlan": pl.List(pl.String),
    }
)
_ETHERNET_BYTES, _VLAN_BYTES = 14, 4


def _read(lines: pl.Series, log: Log) -> Records:
    kinds, parts = lines.str.extract(r'"event_type"\s*:\s*"(\w*)"').fill_null(""), []
    for kind in kinds.unique(maintain_order=True):
        events = lines.filter(kinds == kind)
        if kind == "flow" or (kind in _EVENTS and not log.flows_only):
            parts.append(_EVENTS[kind](events, log))
        else:
            log.other_events += len(events)
    return Records.concat(parts)


def _flows(lines: pl.Series, log: Log) -> Records:
    events = json_records(lines, _KEYS, log).unnest("flow", "tcp")
    start = seconds(events["start"])
    end = seconds(events["end"]).zip_with(events["end"].is_not_null(), start)
    is_icmp = pl.col("icmp_type").is_not_null()
    opposite = pl.when(proto="ICMP").then(_opposite_type(ICMP_REPLIES)).otherwise(_opposite_type(ICMP6_REPLIES))
    fields = events.select(
        start=start,
        duration_s=(end - start).clip(0),
        protocol="proto",
        src_ip="src_ip",
        dst_ip="dest_ip",
        src_port=pl.coalesce("icmp_type", "src_port", pl.lit("0")),
        dst_port=pl.when(is_icmp).then(opposite).otherwise("dest_port").fill_null("0"),
        src_bits=pl.col("tcp_flags_ts").str.to_integer(base=16, strict=False),
        **_sent(events, "src", "toserver", "tcp_flags_ts"),
        **_sent(events, "dst", "toclient", "tcp_flags_tc"),
    )
    return to_flows(fields, log)


def _opposite_type(replies: dict[int, int]) -> pl.Expr:
    opposite = {str(one): str(other) for pair in replies.items() for one, other in (pair, pair[::-1])}
    return pl.col("icmp_type").replace_strict(opposite, default=pl.col("icmp_code"))


def _sent(events: pl.DataFrame, side: str, way: str, flags: str) -> dict[str, pl.Series | pl.Expr]:
    """One side's counts and flags. Suricata counts each packet's Ethernet header too."""
    packets, size = numbers(events[f"pkts_{way}"]), numbers(events[f"bytes_{way}"])
    framing = packets * (_ETHERNET_BYTES + _VLAN_BYTES * events["vlan"].list.len().fill_null(0))
    return {
        f"{side}_packets": packets,
        f"{side}_ip_bytes": (size - framing).zip_with(size >= framing, size),
        f"{side}_flags": flag_letters(pl.col(flags).str.to_integer(base=16, strict=False)),
    }


_EVENTS: dict[str, Callable[[pl.Series, Log], Records]] = {
    "flow": _flows,
}
EVE = JsonFormat(r'"event_type"\s*:', _read)

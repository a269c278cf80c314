"""Suricata's EVE log. A new kind of event is one entry in `_EVENTS`."""

from collections.abc import Callable

import polars as pl

from fedids.tables.cells import by_spelling
from fedids.traffic.flows import flag_letters
from fedids.traffic.readers.eve_commands import COMMAND_EVENTS
from fedids.traffic.readers.fields import icmp_ports, ip_bytes, numbers, protocols, seconds, to_flows
from fedids.traffic.readers.formats import JsonFormat, Log, json_records
from fedids.traffic.readers.hosts import eve_dhcp, eve_dns
from fedids.traffic.readers.tunnels import eve_tunnels, without_tunnel_flows
from fedids.traffic.records import Records

_COUNTS = ("pkts_toserver", "pkts_toclient", "bytes_toserver", "bytes_toclient")
_EVENT = ("src_ip", "src_port", "dest_ip", "dest_port", "proto", "icmp_type", "icmp_code")
_FLOW_ID, _NETFLOW = r'"flow_id"\s*:\s*"?(\d+)', r'"event_type"\s*:\s*"netflow"'
_NEAR_LINES = 128
"""Suricata writes a flow's events one after the other, but other threads' lines may come between them."""


def _keys(**structs: tuple[str, ...]) -> pl.Schema:
    nested = {name: pl.Struct(dict.fromkeys(keys, pl.String)) for name, keys in structs.items()}
    return pl.Schema({**dict.fromkeys(_EVENT, pl.String()), "vlan": pl.List(pl.String), **nested})


_FLOW_KEYS = _keys(flow=("start", "end", *_COUNTS), tcp=("tcp_flags_ts", "tcp_flags_tc"))
_NETFLOW_KEYS = pl.Schema(
    {**_keys(netflow=("start", "end", "pkts", "bytes"), tcp=("tcp_flags",)), "flow_id": pl.String()}
)


def split_unfinished(lines: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The lines that can be read now, and the `netflow` events at their end whose other direction may still come."""
    last = lines.tail(2 * _NEAR_LINES)
    if not (is_netflow := last.str.contains(_NETFLOW)).any():
        return lines, lines.clear()
    ids = last.str.extract(_FLOW_ID).fill_null("")
    earlier = max(len(last) - _NEAR_LINES, 0)
    waits = is_netflow & ~ids.is_in(ids.head(earlier).implode()) & (pl.int_range(len(last), eager=True) >= earlier)
    return pl.concat([lines.head(len(lines) - len(last)), last.filter(~waits)]), last.filter(waits)


def _read(lines: pl.Series, log: Log) -> Records:
    kinds, parts = lines.str.extract(r'"event_type"\s*:\s*"(\w*)"').fill_null(""), [eve_tunnels(lines, log)]
    log.is_eve = True
    flow_lines = lines.filter(kinds == "flow")
    if "netflow" in kinds:
        told = pl.concat([flow_lines.str.extract(_FLOW_ID), pl.Series(log.last_flow_ids, dtype=pl.String)])
        kinds = kinds.set((kinds == "netflow") & lines.str.extract(_FLOW_ID).is_in(told.implode()), "repeated")
    log.last_flow_ids = [*log.last_flow_ids, *flow_lines.tail(_NEAR_LINES).str.extract(_FLOW_ID)][-2 * _NEAR_LINES :]
    for kind in kinds.unique(maintain_order=True):
        events = lines.filter(kinds == kind)
        if kind in ("flow", "netflow") or (kind in _EVENTS and not log.flows_only):
            parts.append(_EVENTS[kind](events, log))
        else:
            log.other_events += len(events)
    return Records.concat(parts)


def _flows(lines: pl.Series, log: Log) -> Records:
    return _to_flows(json_records(lines, _FLOW_KEYS, log).unnest("flow", "tcp"), log)


def _netflows(lines: pl.Series, log: Log) -> Records:
    """A flow has an event for its source and then, if that was answered, one for its destination."""
    events = json_records(lines, _NETFLOW_KEYS, log).unnest("netflow", "tcp")
    ends = [pl.concat_str(f"{side}_ip", f"{side}_port", separator=" ", ignore_nulls=True) for side in ("src", "dest")]
    events = events.with_columns(low=pl.min_horizontal(ends), high=pl.max_horizontal(ends), sender=ends[0])
    flow = ("flow_id", "start", "proto", "low", "high")
    events = events.with_columns(repeat=pl.int_range(pl.len()).over(*flow, "sender"))
    pairs = events.group_by(*flow, "repeat", maintain_order=True).agg(
        pl.col({*_EVENT, "vlan", "end"} - {"proto"}).first(),
        *(pl.col(name).first().alias(f"{name}_toserver") for name in ("pkts", "bytes")),
        *(
            pl.when(pl.len() > 1).then(pl.col(name).last()).otherwise(pl.lit("0")).alias(f"{name}_toclient")
            for name in ("pkts", "bytes")
        ),
        tcp_flags_ts=pl.col("tcp_flags").first(),
        tcp_flags_tc=pl.when(pl.len() > 1).then(pl.col("tcp_flags").last()),
    )
    return _to_flows(pairs, log)


def _to_flows(events: pl.DataFrame, log: Log) -> Records:
    start = seconds(events["start"])
    end = seconds(events["end"]).zip_with(events["end"].is_not_null(), start)
    events = events.with_columns(
        *(numbers(events[name]) for name in _COUNTS),
        src_port=pl.col("src_port").fill_null("0"),
        dst_port=pl.col("dest_port").fill_null("0"),
        protocol=by_spelling(events["proto"], protocols),
    )
    icmp_type, code = (pl.col(name).cast(pl.Int64, strict=False).fill_null(0) for name in ("icmp_type", "icmp_code"))
    fields = events.select(
        "protocol",
        "src_ip",
        dst_ip="dest_ip",
        start=start,
        duration_s=(end - start).clip(0),
        src_bits=_bits("tcp_flags_ts"),
        **icmp_ports(pl.col("protocol"), icmp_type, code),
        **_sent("src", "toserver", "tcp_flags_ts"),
        **_sent("dst", "toclient", "tcp_flags_tc"),
    )
    return without_tunnel_flows(to_flows(fields, log).flows, log)


def _bits(flags: str) -> pl.Expr:
    return pl.col(flags).str.to_integer(base=16, strict=False)


def _sent(side: str, way: str, flags: str) -> dict[str, pl.Expr]:
    packets = pl.col(f"pkts_{way}")
    return {
        f"{side}_packets": packets,
        f"{side}_ip_bytes": ip_bytes(pl.col(f"bytes_{way}"), packets, pl.col("vlan").list.len().fill_null(0)),
        f"{side}_flags": flag_letters(_bits(flags)),
    }


_EVENTS: dict[str, Callable[[pl.Series, Log], Records]] = {
    "flow": _flows,
    "netflow": _netflows,
    "dhcp": eve_dhcp,
    "dns": eve_dns,
    **COMMAND_EVENTS,
}
EVE = JsonFormat(r'"event_type"\s*:', _read)

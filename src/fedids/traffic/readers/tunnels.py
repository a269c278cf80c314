"""Tunnels that Zeek or Suricata has opened. What was inside is in the log as flows, so the tunnel itself is none.

EVE's flow events do not say that they came out of a tunnel. So in GRE without an inner Ethernet header, each packet
counts 14 bytes too few.
"""

import polars as pl

from fedids.tables.cells import by_spelling
from fedids.traffic.addresses import respell
from fedids.traffic.readers.fields import timed
from fedids.traffic.readers.formats import ZEEK_ENDS, Log, ZeekLog, json_records
from fedids.traffic.records import TUNNEL_COLUMNS, Records

UDP_TUNNELS = {"vxlan": 4789, "geneve": 6081}
_KINDS = {port: kind for kind, port in UDP_TUNNELS.items()}
_PROXIES = ("socks", "http")
_OUTER = pl.Struct(dict.fromkeys(("src_ip", "dest_ip", "dest_port", "proto"), pl.String))


def without_tunnel_flows(flows: pl.DataFrame, log: Log) -> Records:
    """Flows to the port of a kind of tunnel that the log has shown to be opened become tunnels."""
    if not log.opened_tunnels:
        return Records(flows)
    ports = [UDP_TUNNELS[kind] for kind in log.opened_tunnels]
    is_tunnel = (pl.col("protocol") == "udp") & pl.col("dst_port").is_in(ports) & (pl.col("dst_packets") == 0)
    kind = pl.col("dst_port").replace_strict(_KINDS, return_dtype=pl.String)
    tunnels = flows.filter(is_tunnel).select(pl.col("start").alias("time"), "src_ip", "dst_ip", kind=kind)
    return Records(flows.filter(~is_tunnel), tunnels=tunnels)


def _tunnels(rows: pl.DataFrame, log: Log) -> Records:
    rows = timed(rows, log)
    rows = rows.with_columns(by_spelling(rows[end], respell) for end in ("src_ip", "dst_ip"))
    return Records(tunnels=rows[TUNNEL_COLUMNS.names()].drop_nulls().unique(maintain_order=True).cast(TUNNEL_COLUMNS))


def _zeek_tunnels(fields: pl.DataFrame, log: Log) -> Records:
    rows = fields.with_columns(pl.col("kind").str.to_lowercase().str.extract(r"(\w+)\s*$"))
    return _tunnels(rows.filter(pl.col("action").str.contains("DISCOVER"), ~pl.col("kind").is_in(_PROXIES)), log)


ZEEK_TUNNELS = ZeekLog(
    {**ZEEK_ENDS, "ts": "time", "tunnel_type": "kind", "action": "action"},
    ("tunnel_type",),
    ("time", "src_ip", "dst_ip", "kind", "action"),
    _zeek_tunnels,
)


def eve_tunnels(lines: pl.Series, log: Log) -> Records:
    """An event of any kind may say that its packet came out of a tunnel, and some name that tunnel's ends."""
    lines = lines.filter(lines.str.contains(r' encapsulation"|"tunnel"\s*:'))
    if lines.is_empty():
        return Records()
    keys = pl.Schema({"timestamp": pl.String(), "pkt_src": pl.String(), "tunnel": _OUTER})
    events = json_records(lines, keys, Log(log.name)).unnest("tunnel")
    by_port = pl.col("dest_port").cast(pl.Int64, strict=False).replace_strict(_KINDS, default=None)
    by_source = pl.col("pkt_src").str.extract(r"^(\w+) encapsulation")
    kind = pl.coalesce(by_source, by_port, pl.col("proto").str.to_lowercase())
    rows = events.select("src_ip", time="timestamp", dst_ip="dest_ip", kind=kind)
    log.opened_tunnels |= UDP_TUNNELS.keys() & set(rows["kind"])
    return Records() if log.flows_only else _tunnels(rows, Log(log.name))

"""Names and address claims from the DNS and DHCP records of Zeek and Suricata."""

import polars as pl

from fedids.tables.cells import by_spelling
from fedids.traffic.addresses import respell
from fedids.traffic.readers.fields import UNSET, timed
from fedids.traffic.readers.formats import Log, ZeekLog, json_records
from fedids.traffic.records import CLAIM_COLUMNS, NAME_COLUMNS, Records

_NO_ADDRESS = ("0.0.0.0", "::")
_ADDRESS_TYPES = ("A", "AAAA")
_LONGEST_NAME = 253


def _answers(rows: pl.DataFrame) -> Records:
    """Of rows with a `time`, the `name` that was asked for, and a list of answers under `ip`."""
    rows = rows.explode("ip").with_columns(pl.col("ip").str.strip_chars('[]" '))
    return Records(names=_names(_addressed(rows), "dns"))


def _leases(rows: pl.DataFrame) -> Records:
    """Of rows with a `time`, a `mac`, the `ip` that it was given by `peer`, and the `name` that it gave."""
    rows = _addressed(rows).with_columns(pl.col("mac").str.to_lowercase())
    claims = rows.filter(pl.col("mac").str.contains(r"^([0-9a-f]{2}:){5}[0-9a-f]{2}$"))
    claims = claims.with_columns(
        by_spelling(claims["peer"], respell).fill_null(_NO_ADDRESS[0]), via=pl.lit("dhcp"), named=None
    )
    return Records(claims=claims[CLAIM_COLUMNS.names()].cast(CLAIM_COLUMNS), names=_names(rows, "dhcp"))


def _addressed(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.filter(pl.col("ip").str.contains(r"^[0-9a-fA-F:.]+$"))
    return rows.with_columns(by_spelling(rows["ip"], respell)).filter(~pl.col("ip").is_in(_NO_ADDRESS))


def _names(rows: pl.DataFrame, via: str) -> pl.DataFrame:
    name = pl.col("name").str.strip_chars(". ").str.head(_LONGEST_NAME)
    named = rows.with_columns(name, via=pl.lit(via)).filter(~pl.col("name").is_in(UNSET))
    return named[NAME_COLUMNS.names()].cast(NAME_COLUMNS)


def _zeek_dns(fields: pl.DataFrame, log: Log) -> Records:
    # A multicast announcement answers no question. It is a host's, unless its name is a service's.
    kind = pl.col("kind").str.strip_chars()
    is_announced = kind.is_in(UNSET) & ~pl.col("name").str.contains(r"(^|\.)_|\.arpa$")
    rows = timed(fields, log).filter(kind.is_in([*_ADDRESS_TYPES, "*"]) | is_announced)
    return _answers(rows.with_columns(pl.col("ip").str.split(",")))


def _zeek_dhcp(fields: pl.DataFrame, log: Log) -> Records:
    fields = fields.with_columns(pl.lit("").alias(name) for name in ("name", "peer", "messages") if name not in fields)
    is_granted = pl.col("messages").is_in(UNSET) | pl.col("messages").str.contains(r"\bACK")
    return _leases(timed(fields, log).filter(is_granted))


ZEEK_DNS = ZeekLog(
    {"ts": "time", "query": "name", "qtype_name": "kind", "answers": "ip"},
    ("qtype_name", "answers", "rejected"),
    ("time", "name", "kind", "ip"),
    _zeek_dns,
)
ZEEK_DHCP = ZeekLog(
    {"ts": "time", "mac": "mac", "assigned_addr": "ip", "assigned_ip": "ip"}
    | {"host_name": "name", "server_addr": "peer", "id.resp_h": "peer", "msg_types": "messages"},
    ("msg_types", "assigned_addr", "assigned_ip"),
    ("time", "mac", "ip"),
    _zeek_dhcp,
)

_RESOURCE = dict.fromkeys(("rrname", "rrtype", "rdata"), pl.String())
_RESOURCES = pl.List(pl.Struct(_RESOURCE))
_GROUPED = pl.Struct(dict.fromkeys(_ADDRESS_TYPES, pl.List(pl.String)))
_EVE_DNS = pl.Struct({**_RESOURCE, "queries": _RESOURCES, "answers": _RESOURCES, "grouped": _GROUPED})
_LEASE = ("dhcp_type", "client_mac", "assigned_ip", "hostname")
_EVE_DHCP = pl.Struct(dict.fromkeys(_LEASE, pl.String))


def eve_dns(lines: pl.Series, log: Log) -> Records:
    """Answers in any of the three versions of the event, detailed or grouped."""
    events = json_records(lines, pl.Schema({"timestamp": pl.String(), "dns": _EVE_DNS}), log).unnest("dns")
    answer = pl.element().struct
    detailed = pl.col("answers").list.eval(answer["rdata"].filter(answer["rrtype"].is_in(_ADDRESS_TYPES)))
    grouped = pl.concat_list(pl.col("grouped").struct[kind].fill_null([]) for kind in _ADDRESS_TYPES)
    single = pl.when(pl.col("rrtype").is_in(_ADDRESS_TYPES), pl.col("rdata").is_not_null()).then(
        pl.concat_list("rdata")
    )
    asked = pl.coalesce("rrname", pl.col("queries").list.first().struct["rrname"])
    return _answers(timed(events.select(time="timestamp", name=asked, ip=pl.coalesce(detailed, single, grouped)), log))


def eve_dhcp(lines: pl.Series, log: Log) -> Records:
    keys = pl.Schema({"timestamp": pl.String(), "src_ip": pl.String(), "dhcp": _EVE_DHCP})
    events = json_records(lines, keys, log).unnest("dhcp")
    # Most servers do not repeat the name in the client's request.
    events = events.with_columns(pl.col("hostname").forward_fill().over("client_mac")).filter(dhcp_type="ack")
    rows = events.select(time="timestamp", mac="client_mac", ip="assigned_ip", name="hostname", peer="src_ip")
    return _leases(timed(rows, log))

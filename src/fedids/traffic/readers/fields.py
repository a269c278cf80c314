"""Fields of log records to rows of the flow table. fedids' own flow CSV is those very fields."""

from collections import Counter

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import by_spelling
from fedids.tables.labels import flow_label
from fedids.traffic.addresses import respell
from fedids.traffic.direction import EVIDENCE, oriented
from fedids.traffic.flows import FLOW_COLUMNS, ICMP6_REPLIES, ICMP_REPLIES, LAST_TIME
from fedids.traffic.readers.formats import CsvFormat, Log
from fedids.traffic.records import Records

PORTS = ("src_port", "dst_port")
COUNTS = ("src_packets", "dst_packets", "src_ip_bytes", "dst_ip_bytes")
NEEDED = ("start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "duration_s", *COUNTS)
UNSET = ("", "-", "(empty)")
ENDS_CHECKS = {
    "with an unreadable address": [pl.col("src_ip", "dst_ip").is_not_null()],
    "with an unreadable port": [pl.col(PORTS).is_between(0, 0xFFFF), pl.col(PORTS) == pl.col(PORTS).floor()],
}

_ETHERNET_BYTES, _VLAN_BYTES = 14, 4
_BAD_TIME = "with an unreadable time"
_FLAGS = ("src_flags", "dst_flags")
_GROUPED = r"^[1-9]\d{0,2}([,'\u2019\s]\d{3})+$"
_PROTOCOLS = dict.fromkeys(UNSET) | {"tcp": "tcp", "6": "tcp", "udp": "udp", "17": "udp"}
_PROTOCOLS |= dict.fromkeys(("icmp", "1", "icmp6", "ipv6-icmp", "icmpv6", "58"), "icmp")


def to_flows(fields: pl.DataFrame, log: Log) -> Records:
    """Convert the `NEEDED` fields and any others of the flow table. Times and numbers may be text or not.

    Rows that make no sense are left out, and counted by cause. Fails on TCP if there are no fields for flags. With a
    field among `EVIDENCE`, even an empty one, the client is made the source.
    """
    absent = [name for name in FLOW_COLUMNS if name not in fields.columns]
    evidence = [name for name in EVIDENCE if name in fields.columns]
    optional = {**dict.fromkeys(_FLAGS, plain_flags), "continued": _is_true, "label": flow_labels}
    flows = fields.select(
        *evidence,
        *(by_spelling(fields[name], lambda text: respell(text.str.strip_chars())) for name in ("src_ip", "dst_ip")),
        *(numbers(fields[name]) for name in (*PORTS, *COUNTS)),
        *(by_spelling(fields[name], convert).alias(name) for name, convert in optional.items() if name in fields),
        *(pl.lit(convert(pl.Series([""])).item()).alias(name) for name, convert in optional.items() if name in absent),
        start=seconds(fields["start"]),
        duration_s=numbers(fields["duration_s"]).round(6),
        protocol=by_spelling(fields["protocol"], protocols),
    )
    counts = pl.col(COUNTS)
    checks = {
        _BAD_TIME: [pl.col("start").is_between(0, LAST_TIME)],
        **ENDS_CHECKS,
        "with no protocol": [pl.col("protocol").is_not_null()],
        "with a missing or unreadable count": [
            pl.col("duration_s", *COUNTS).is_between(0, 2**53),
            counts == counts.floor(),
        ],
    }
    flows = sound_rows(flows, checks, log)
    if set(_FLAGS) & set(absent) and "tcp" in flows["protocol"]:
        raise no_states(log)
    flags = (pl.when(pl.col("protocol") == "tcp").then(name).otherwise(pl.lit("")).alias(name) for name in _FLAGS)
    table = flows.with_columns(flags).select(FLOW_COLUMNS.names()).cast(FLOW_COLUMNS)
    return Records(oriented(table, **flows.select(evidence).to_dict()) if evidence else table)


FLOW_CSV = CsvFormat({name: name for name in FLOW_COLUMNS}, ("src_ip_bytes", *NEEDED), NEEDED, to_flows)


def sound_rows(rows: pl.DataFrame, checks: dict[str, list[pl.Expr]], log: Log) -> pl.DataFrame:
    """The rows that pass all the checks. Each of the others is counted under the first cause that it fails."""
    for cause, tests in checks.items():
        sound = rows.filter(pl.all_horizontal(tests))
        log.skipped += Counter({cause: rows.height - sound.height})
        rows = sound
    return rows


def no_states(log: Log) -> FedidsError:
    return FedidsError(
        f"{log.name} does not say how its TCP connections went, so all would look cut off. "
        "Add Zeek's conn_state or history, or src_flags and dst_flags."
    )


def timed(rows: pl.DataFrame, log: Log) -> pl.DataFrame:
    """The rows whose `time` can be read, with that in epoch seconds."""
    return sound_rows(
        rows.with_columns(seconds(rows["time"])), {_BAD_TIME: [pl.col("time").is_between(0, LAST_TIME)]}, log
    )


def protocols(text: pl.Series) -> pl.Series:
    return _words(text).str.strip_suffix(".0").replace_strict(_PROTOCOLS, default="other")


def icmp_ports(protocol: pl.Expr, icmp_type: pl.Expr, code: pl.Expr) -> dict[str, pl.Expr]:
    """The text of the flow table's ports, for records that have ICMP's type and code as numbers."""
    by_version = (
        icmp_type.replace_strict(replies | {reply: request for request, reply in replies.items()}, default=code)
        for replies in (ICMP6_REPLIES, ICMP_REPLIES)
    )
    opposite = pl.when(pl.col("src_ip").str.contains(":")).then(next(by_version)).otherwise(next(by_version))
    return {
        name: pl.when(protocol == "icmp")
        .then(port.cast(pl.String))
        .when(protocol == "other")
        .then(pl.lit("0"))
        .otherwise(name)
        for name, port in zip(PORTS, (icmp_type, opposite), strict=True)
    }


def ip_bytes(frame_bytes: pl.Expr, packets: pl.Expr, vlans: pl.Expr | int = 0) -> pl.Expr:
    """Without the Ethernet headers, which Suricata and Argus count too. The padding of short frames remains."""
    framing = packets * (_ETHERNET_BYTES + _VLAN_BYTES * vlans)
    return pl.when(frame_bytes >= framing).then(frame_bytes - framing).otherwise(frame_bytes)


def numbers(field: pl.Series) -> pl.Series:
    """Float64, with 0 for what is unset and null for what is unreadable. Only a duration cannot mark its thousands."""
    plain = field.cast(pl.Float64, strict=False)
    if plain.count() == field.count():
        return plain
    others = plain.is_null().arg_true()
    text = field[others].str.strip_chars().replace(UNSET, "0")
    if field.name != "duration_s":
        text = text.str.replace_all(r"\D", "").zip_with(text.str.contains(_GROUPED), text)
    return plain.scatter(others, text.cast(pl.Float64, strict=False))


def seconds(field: pl.Series) -> pl.Series:
    """Epoch seconds from epoch seconds, Zeek's epoch milliseconds or ISO 8601, also with slashes. No zone means UTC."""
    text = field.str.strip_chars() if field.dtype == pl.String else field
    number = text.cast(pl.Float64, strict=False)
    epoch = number.zip_with(number < 1e11, number / 1000)
    if epoch.count() < text.count():
        iso = text.str.replace(" ", "T", literal=True).str.replace_all("/", "-", literal=True)
        iso = (iso + "Z").zip_with(iso.str.contains(r"T[\d:.]+$"), iso)
        moments = iso.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False, cache=False)
        epoch = epoch.fill_null(moments.dt.epoch("us") / 1e6)
    return epoch.round(6)


def flow_labels(text: pl.Series) -> pl.Series:
    """IoT-23 may give an attack's name after the word "Malicious", and a dash after any label."""
    names = text.fill_null("").str.strip_chars().str.replace(r"(?i)^malicious\s+([^\s-].*)", "$1")
    return pl.Series(map(flow_label, names.str.replace(r"\s+-$", "")), dtype=pl.String)


def _is_true(text: pl.Series) -> pl.Series:
    return _words(text).is_in(["true", "1"])


def plain_flags(text: pl.Series) -> pl.Series:
    return pl.Series(
        ["".join(flag for flag in "SFR" if flag.lower() in word) for word in _words(text)], dtype=pl.String
    )


def _words(text: pl.Series) -> pl.Series:
    return text.fill_null("").str.strip_chars().str.to_lowercase()

"""Fields of log records, still text, to rows of the flow table."""

from collections import Counter

import polars as pl

from fedids.tables.labels import flow_label
from fedids.tables.schema import BENIGN
from fedids.traffic.addresses import respell
from fedids.traffic.flows import FLOW_COLUMNS, LAST_TIME, flag_letters

COUNTS = ("src_packets", "dst_packets", "src_ip_bytes", "dst_ip_bytes")
FIELDS = (*FLOW_COLUMNS, "end", "history", "conn_state", "detail", "link_bytes", "src_hex_flags", "dst_hex_flags")
"""The flow table's columns, and what Zeek or Suricata give in place of some."""

_UNSET = ("", "-", "(empty)")
_GROUPED = r"^[1-9]\d{0,2}([,'\u2019\s]\d{3})+$"
_PROTOCOLS: dict[str | None, tuple[str, ...]] = {
    None: _UNSET,
    "tcp": ("tcp", "6"),
    "udp": ("udp", "17"),
    "icmp": ("icmp", "1", "icmp6", "ipv6-icmp", "icmpv6", "58"),
}
# Zeek's history also has H for a SYN with ACK, Q for a SYN with FIN or RST, and I for a FIN with RST.
_HISTORY = {"S": "SHQ", "F": "FI", "R": "RI"}
_STATE_HISTORY = {"S0": "S", "S1": "Sh", "S2": "ShF", "S3": "Shf", "SF": "ShFf", "SH": "SF", "SHR": "hf"}
_STATE_HISTORY |= {"REJ": "Sr", "RSTO": "ShR", "RSTR": "Shr", "RSTOS0": "SR", "RSTRH": "hr"}


def to_flows(fields: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
    """Convert some of `FIELDS`. Rows that make no sense are left out, and counted in `skipped` by cause."""
    absent = {name: pl.lit(None, pl.String) for name in FIELDS if name not in fields.columns}
    fields = fields.with_columns(pl.all().str.strip_chars(), **absent)
    start, end = _seconds(fields["start"]), _seconds(fields["end"])
    numbers = {name: _whole(fields[name]) for name in ("src_port", "dst_port", *COUNTS)}
    for side in ("src", "dst"):
        framing = numbers[f"{side}_packets"] * _number(pl.col("link_bytes")).fill_null(0)
        size = numbers[f"{side}_ip_bytes"]
        numbers[f"{side}_ip_bytes"] = pl.when(size >= framing).then(size - framing).otherwise(size)
    protocols = {spelling: name for name, spellings in _PROTOCOLS.items() for spelling in spellings}
    flows = fields.select(
        start=start,
        src_ip=respell(fields["src_ip"]),
        dst_ip=respell(fields["dst_ip"]),
        protocol=pl.col("protocol").fill_null("").str.to_lowercase().replace_strict(protocols, default="other"),
        duration_s=pl.coalesce((end - start).clip(0), _number(pl.col("duration_s"))).round(6),
        continued=pl.col("continued").str.to_lowercase().is_in(["true", "1"]).fill_null(False),
        label=_label(fields["label"]),
        **numbers,
    )
    flags = fields.select(src_flags=_flags("src"), dst_flags=_flags("dst"))
    flows = flows.hstack(flags).with_columns(
        pl.when(pl.col("protocol") == "tcp").then(name).otherwise(pl.lit("")).alias(name) for name in flags.columns
    )
    for cause, is_sound in {
        "with an unreadable time": pl.col("start").is_between(0, LAST_TIME),
        "with an unreadable address": pl.col("src_ip").is_not_null() & pl.col("dst_ip").is_not_null(),
        "with no protocol": pl.col("protocol").is_not_null(),
        "with an unreadable port": pl.all_horizontal(pl.col("src_port", "dst_port").is_between(0, 0xFFFF)),
        "with a missing or unreadable count": pl.all_horizontal(pl.col("duration_s", *COUNTS).is_between(0, 2**53)),
    }.items():
        sound = flows.filter(is_sound)
        skipped += Counter({cause: flows.height - sound.height})
        flows = sound
    return flows.select(FLOW_COLUMNS.names()).cast(FLOW_COLUMNS)


def _number(text: pl.Expr) -> pl.Expr:
    return pl.when(text.is_in(_UNSET)).then(0.0).otherwise(text.cast(pl.Float64, strict=False))


def _whole(text: pl.Series) -> pl.Expr:
    """A port or a count, perhaps with its thousands marked; null if it has a fraction."""
    cell = pl.col(text.name)
    if text.cast(pl.Int64, strict=False).count() == text.count():
        return cell.cast(pl.Float64)
    number = _number(pl.when(cell.str.contains(_GROUPED)).then(cell.str.replace_all(r"\D", "")).otherwise(cell))
    return pl.when(number % 1 == 0).then(number)


def _seconds(text: pl.Series) -> pl.Series:
    """Epoch seconds from epoch seconds, Zeek's epoch milliseconds or ISO 8601. A time without a zone is UTC."""
    number = text.cast(pl.Float64, strict=False)
    seconds = number.zip_with(number < 1e11, number / 1000)
    if seconds.null_count() > text.null_count():
        iso = text.str.replace(" ", "T").str.replace(r"(T[\d:.]+)$", "${1}Z")
        moments = iso.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False, cache=False)
        seconds = seconds.fill_null(moments.dt.epoch("us") / 1e6)
    return seconds.round(6)


def _flags(side: str) -> pl.Expr:
    implied = pl.col("conn_state").replace_strict(_STATE_HISTORY, default=None)
    history = pl.coalesce(pl.col("history").replace(_UNSET, None), implied)
    spelt = pl.coalesce(
        f"{side}_flags",
        flag_letters(pl.col(f"{side}_hex_flags").str.to_integer(base=16, strict=False)),
        history.str.replace_all("[^A-Z]" if side == "src" else "[^a-z]", ""),
        pl.lit(""),
    )
    return pl.concat_str(
        pl.when(spelt.str.contains(f"(?i)[{signs}]")).then(pl.lit(letter)).otherwise(pl.lit(""))
        for letter, signs in _HISTORY.items()
    )


def _label(text: pl.Series) -> pl.Expr:
    """IoT-23 gives an attack's name in a column of its own, or after the word "Malicious"."""
    spellings = text.drop_nulls().unique()
    names = spellings.str.replace(r"(?i)^malicious\s+([^\s-].*)", "$1").str.replace(r"\s+-$", "")
    label = pl.col("label").replace(spellings, pl.Series(map(flow_label, names), dtype=pl.String))
    return pl.when((label != BENIGN) & ~pl.col("detail").is_in(_UNSET)).then("detail").otherwise(label)

"""NetFlow and IPFIX as nfdump prints them, in CSV or JSON. The records are still to be paired."""

from math import gcd

import polars as pl

from fedids.tables.cells import by_spelling
from fedids.traffic.flows import ACK, FIN, RST, SYN, flag_letters
from fedids.traffic.readers.fields import icmp_ports, numbers, protocols, seconds, to_flows
from fedids.traffic.readers.formats import CsvFormat, JsonFormat, Log, json_records
from fedids.traffic.records import Records

# The names in the old CSV, in that of later 1.7 releases, and in JSON.
_NAMES = {
    "start": ("ts", "firstseen", "first", "t_first"),
    "end": ("te", "lastseen", "last", "t_last"),
    "duration_s": ("td", "duration"),
    "protocol": ("pr", "proto"),
    "src_ip": ("sa", "srcaddr", "src4_addr", "src6_addr"),
    "dst_ip": ("da", "dstaddr", "dst4_addr", "dst6_addr"),
    "src_port": ("sp", "srcport", "src_port"),
    "dst_port": ("dp", "dstport", "dst_port"),
    "src_packets": ("ipkt", "packets", "inpackets", "in_packets"),
    "src_ip_bytes": ("ibyt", "bytes", "inbytes", "in_bytes"),
    "dst_packets": ("opkt", "outpackets", "out_packets"),
    "dst_ip_bytes": ("obyt", "outbytes", "out_bytes"),
    "flags": ("flg", "flags", "tcp_flags"),
    "icmp_type": ("icmptype", "icmp_type"),
    "icmp_code": ("icmpcode", "icmp_code"),
    "sampled": ("sampled",),
    "label": ("label",),
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names}
_NEEDED = ("src_packets", "start", "protocol", "src_ip", "src_port", "dst_ip", "dst_port", "src_ip_bytes")
_BITS = {"F": FIN, "S": SYN, "R": RST, "A": ACK}
_LEAST_RATE, _LEAST_RECORDS = 5, 20
_NO_FLAGS = (
    "has no TCP flags, so handshakes and refusals are not seen, and no connection looks closed. "
    "Export with `nfdump -o json`, or add %flg to the CSV's format."
)
_SAMPLED = (
    "holds sampled flows. Their counts are nfdump's estimates, most short connections are missing, and an answer "
    "that was not sampled looks like none. Export every packet's flow if you can, and train on the same kind of export."
)


def _read_csv(fields: pl.DataFrame, log: Log) -> Records:
    is_summary = pl.col("start").str.contains(r"^\s*(Summary|flows$|No match)") | pl.all_horizontal(
        pl.col("start", "src_ip", "dst_ip").fill_null("").str.contains(r"^[\d\s]*$")
    )
    return _read_fields(fields.filter(~is_summary), log)


def _read_json(lines: pl.Series, log: Log) -> Records:
    records = json_records(lines, pl.Schema(dict.fromkeys(_FIELDS, pl.String)), log)
    # Version 1.6 writes 5 ms as ".5".
    unpadded = pl.col("t_first", "t_last").str.replace(r"\.(\d\d?)$", ".0$1").str.replace(r"\.(\d\d)$", ".0$1")
    fields = records.with_columns(unpadded).select(pl.coalesce(names).alias(field) for field, names in _NAMES.items())
    optional = pl.col("src_port", "dst_port", "dst_packets", "dst_ip_bytes")
    return _read_fields(fields.drop("duration_s").with_columns(optional.fill_null("0")), log)


def _read_fields(fields: pl.DataFrame, log: Log) -> Records:
    # So short a number is a spreadsheet's count of days, not of seconds.
    start = seconds(fields["start"].str.replace(r"^\d{5}(\.\d*)?$", "?"))
    if "duration_s" not in fields:
        fields = fields.with_columns(duration_s=(seconds(fields.get_column("end", default=start)) - start).clip(0))
    fields = fields.with_columns(pl.lit("").alias(name) for name in _NAMES if name not in fields)
    fields = fields.with_columns(
        *(numbers(fields[name]) for name in ("src_packets", "src_ip_bytes", "dst_packets", "dst_ip_bytes")),
        start=start,
        transport=by_spelling(fields["protocol"], protocols),
        src_bits=by_spelling(fields["flags"].fill_null(""), _bits).cast(pl.Int64),
        label=pl.col("label").replace("<none>", ""),
    )
    is_tcp, bits = pl.col("transport") == "tcp", pl.col("src_bits")
    if (tcp := fields.filter(is_tcp)).height and not tcp["src_bits"].sum():
        log.warn(_NO_FLAGS)
    if (is_sampled := _is_sampled(fields)).any():
        log.warn(_SAMPLED)
    # A sample from the midst of a connection is no new connection, let alone one that failed.
    continued = pl.lit(is_sampled) & is_tcp & (bits & SYN == 0)
    return to_flows(fields.with_columns(continued=continued.cast(pl.String), **_ports(fields), **_flags()), log)


def _bits(flags: pl.Series) -> pl.Series:
    """From letters, or from a number in hexadecimal as old versions print the rarer sets."""
    letters = sum(flags.str.contains(letter).cast(pl.Int64) * bit for letter, bit in _BITS.items())
    return flags.str.extract(r"0x(\w+)").str.to_integer(base=16, strict=False).fill_null(letters)


def _flags() -> dict[str, pl.Expr]:
    """A two-way record has one set of flags for both ends. An answer too short to be more than a reset was one."""
    bits, answers = pl.col("src_bits"), pl.col("dst_packets")
    bare_bytes = pl.when(pl.col("src_ip").str.contains(":")).then(60).otherwise(40)
    is_refused = (answers > 0) & (bits & 7 == SYN | RST) & (pl.col("dst_ip_bytes") <= answers * bare_bytes)
    return {
        "src_flags": flag_letters(pl.when(is_refused).then(SYN).otherwise(bits)),
        "dst_flags": flag_letters(
            pl.when(is_refused).then(RST).when(answers > 0).then(bits & (SYN | FIN)).otherwise(0)
        ),
    }


def _ports(fields: pl.DataFrame) -> dict[str, pl.Expr]:
    """NetFlow has ICMP's type and code in the destination port, which nfdump prints as one number or as type.code."""
    number = pl.lit(numbers(fields["dst_port"])).cast(pl.Int64, strict=False)
    parts = (pl.col("dst_port").str.extract(r"^\s*(\d+)\.(\d+)\s*$", part) for part in (1, 2))
    dotted = [pl.when(number < 256).then(part.cast(pl.Int64, strict=False)) for part in parts]
    given = [pl.col(name).str.strip_chars().cast(pl.Int64, strict=False) for name in ("icmp_type", "icmp_code")]
    icmp_type, code = map(pl.coalesce, given, dotted, (number // 256, number % 256))
    return icmp_ports(pl.col("transport"), icmp_type, code)


def _is_sampled(fields: pl.DataFrame) -> pl.Series:
    """nfdump has multiplied the counts by the rate already. Its CSV shows sampling by that alone."""
    counts = pl.concat(fields.select("src_packets", "src_ip_bytes")).drop_nulls().unique().cast(pl.Int64, strict=False)
    is_multiplied = fields.height >= _LEAST_RECORDS and len(counts) > 4 and gcd(*counts.drop_nulls()) >= _LEAST_RATE
    return fields["sampled"].is_in(["1", "true"]).fill_null(False) | is_multiplied


NFDUMP_CSV = CsvFormat(_FIELDS, _NEEDED, _NEEDED, _read_csv)
NFDUMP_JSON = JsonFormat(r'"src[46]_addr"\s*:', _read_json)

"""Argus' binetflow, as `ra` prints it and as the CTU-13 captures have it. The records are still to be joined."""

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import by_spelling
from fedids.traffic.flows import ACK, SYN
from fedids.traffic.readers.fields import icmp_ports, ip_bytes, numbers, protocols, to_flows
from fedids.traffic.readers.formats import CsvFormat, Log
from fedids.traffic.records import Records

_FIELDS = {
    "srcaddr": "src_ip",
    "starttime": "start",
    "proto": "protocol",
    "sport": "src_port",
    "dir": "direction",
    "dstaddr": "dst_ip",
    "dport": "dst_port",
    "state": "state",
    "totpkts": "packets",
    "totbytes": "bytes",
    "dur": "duration_s",
    "srcbytes": "src_bytes",
    "srcpkts": "src_packets",
    "label": "label",
}
_SIGNATURE = ("src_ip", "start", "protocol", "src_port", "direction", "dst_ip", "dst_port", "state", "packets", "bytes")
_NOT_IP = r"^(r?arp|man|llc|ipx/spx|isis|decnet|aarp|loop|lldp)$"
_ON_UDP = {"rtp": "udp", "rtcp": "udp", "udt": "udp"}
# What TCP's states imply, in the spelling of `ra -Z b`.
_STATE_FLAGS = {"REQ": "S_", "INT": "S_", "ACC": "S_SA", "CON": "SA_SA", "EST": "SA_SA"}
_STATE_FLAGS |= {"FIN": "FSA_FSA", "CLO": "FSA_FSA", "RST": "SRA_SA"}
_SMALLEST_FRAME = 42


def _read(fields: pl.DataFrame, log: Log) -> Records:
    fields = fields.with_columns(pl.all().str.strip_chars())
    is_mac = pl.col("src_ip").str.contains(r"^(\w\w:){5}\w\w$")
    records = fields.filter(~(pl.col("protocol").str.contains(_NOT_IP) | is_mac).fill_null(False))
    log.other_events += fields.height - records.height
    if records.height and records["start"].str.contains(r"^\d\d:\d\d:[\d.]+$").all():
        raise FedidsError(f"{log.name} has times without dates. Print it again with `ra -u`.")
    records = records.with_columns(
        *(numbers(records[name]) for name in ("packets", "bytes", "src_bytes", "src_packets") if name in records),
        protocol=pl.col("protocol").replace(_ON_UDP),
    )
    packets = pl.col("src_packets") if "src_packets" in records else _estimated_packets()
    records = records.with_columns(
        src_packets=packets,
        dst_packets=pl.col("packets") - packets,
        transport=by_spelling(records["protocol"], protocols),
    )
    if "label" in records:
        records = records.with_columns(by_spelling(records["label"], _labels))
    flows = records.with_columns(
        src_ip_bytes=ip_bytes(pl.col("src_bytes"), pl.col("src_packets")),
        dst_ip_bytes=ip_bytes(pl.col("bytes") - pl.col("src_bytes"), pl.col("dst_packets")),
        **_ports(),
        **_flags(),
    )
    return to_flows(flows, log)


def _estimated_packets() -> pl.Expr:
    """Without SrcPkts, each end that sent anything is given half of the packets, as far as its bytes allow."""
    packets, sent, answered = pl.col("packets"), pl.col("src_bytes"), pl.col("bytes") - pl.col("src_bytes")
    most = pl.min_horizontal((packets / 2).ceil(), (sent / _SMALLEST_FRAME).ceil())
    return pl.when(sent > 0).then(pl.max_horizontal(most, packets - (answered / _SMALLEST_FRAME).ceil())).otherwise(0)


def _ports() -> dict[str, pl.Expr]:
    """ICMP's type and code are the low and high byte of a source port in hexadecimal, and for IPv6 the two ports."""
    both = pl.col("src_port").str.extract(r"^0x(\w+)").str.to_integer(base=16, strict=False)
    plain = [
        pl.col(name).replace("", "0").cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
        for name in ("src_port", "dst_port")
    ]
    return icmp_ports(pl.col("transport"), pl.coalesce(both % 256, plain[0]), pl.coalesce(both // 256, plain[1]))


def _flags() -> dict[str, pl.Expr]:
    state, is_answered = pl.col("state"), pl.col("dst_packets") > 0
    implied = state.replace_strict(_STATE_FLAGS, default="_")
    # A question mark in the direction says that the handshake was not seen.
    is_midstream = pl.col("direction").str.contains("?", literal=True)
    is_refused = (state == "RST") & (pl.col("src_packets") == pl.col("dst_packets")) & (pl.col("packets") == 2)
    flags = (
        pl.when(state.str.contains("_"))
        .then(state)
        .when(is_midstream)
        .then(implied.str.replace_all("S", ""))
        .when(is_refused)
        .then(pl.lit("S_RA"))
        .otherwise(implied)
    )
    sent, answered = flags.str.extract("^(.*)_"), flags.str.extract("_(.*)$")
    bits = sent.str.contains("S") * SYN + sent.str.contains("A") * ACK
    return {"src_flags": sent, "dst_flags": pl.when(is_answered).then(answered), "src_bits": bits}


def _labels(labels: pl.Series) -> pl.Series:
    """In CTU-13 only what a known host sent is labelled. Nothing is known of the background, or of what it was sent."""
    names = labels.str.strip_prefix("flow=")
    sent = names.str.replace(r"^(From-)?(Botnet|Normal)\b.*", "$2")
    return sent.str.replace(r"^((From-)?Background|To-(Background|Botnet|Normal))\b.*", "")


ARGUS = CsvFormat(_FIELDS, _SIGNATURE, (*_SIGNATURE, "duration_s", "src_bytes"), _read)

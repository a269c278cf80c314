"""The flow table that captures and logs all become."""

import polars as pl

FLOW_COLUMNS = pl.Schema(
    {
        "start": pl.Float64,
        "src_ip": pl.String,
        "src_port": pl.Int32,
        "dst_ip": pl.String,
        "dst_port": pl.Int32,
        "protocol": pl.String,
        "duration_s": pl.Float64,
        "src_packets": pl.Int64,
        "dst_packets": pl.Int64,
        "src_ip_bytes": pl.Int64,
        "dst_ip_bytes": pl.Int64,
        "src_flags": pl.String,
        "dst_flags": pl.String,
        "continued": pl.Boolean,
        "label": pl.String,
    }
)
PROTOCOLS = ("tcp", "udp", "icmp", "other")
STATES = ("unanswered", "refused", "partial", "reset", "closed", "open")
FIN, SYN, RST, ACK = 1, 2, 4, 16
ICMP_REPLIES = {8: 0, 10: 9, 13: 14, 15: 16, 17: 18}
ICMP6_REPLIES = {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145}
"""Requests and their replies. As in Zeek, an ICMP flow's ports are its type and the opposite type, or else its code."""
_ICMP_ERRORS, _ICMP6_ERRORS = (3, 11), (1, 3)

REPORT_EVERY_S = 60.0
LINGER_S = 5.0
"""How long a TCP connection waits for an answer to its SYN, and for stragglers once it is closed."""
TCP_IDLE_S, DNS_IDLE_S, OTHER_IDLE_S = 300.0, 10.0, 60.0
DNS_PORTS = (53, 137, 5353, 5355)
LAST_TIME = 2**44 // 1000 - 3600
"""Times run from 1970 to the 26th century, so that their milliseconds fit 44 bits."""


def no_flows() -> pl.DataFrame:
    return pl.DataFrame(schema=FLOW_COLUMNS)


def flag_letters(bits: pl.Expr) -> pl.Expr:
    """Spell TCP's flag bits as some of "SFR". Logs do not tell the other flags apart."""
    names = {"S": SYN, "F": FIN, "R": RST}
    spelt = ["".join(letter for letter, bit in names.items() if value & bit) for value in range(8)]
    return pl.lit(pl.Series(spelt)).gather(bits & 7)


def has_sent(side: str, letter: str) -> pl.Expr:
    """Whether "src" or "dst" sent a TCP flag. Polars searches bytes twice as fast as text."""
    return pl.col(f"{side}_flags").cast(pl.Binary).bin.contains(letter.encode())


def _is_reset() -> pl.Expr:
    return has_sent("src", "R") | has_sent("dst", "R")


def _is_closed() -> pl.Expr:
    return has_sent("src", "F") & has_sent("dst", "F")


def state() -> pl.Expr:
    """One of `STATES`. "partial" is TCP with no handshake in sight; answered UDP and ICMP are "open"."""
    tests = {
        "partial": (pl.col("protocol") == "tcp") & ~has_sent("src", "S") & ~has_sent("dst", "S"),
        "refused": has_sent("dst", "R") & ~has_sent("dst", "S"),
        "unanswered": is_one_way(),
        "reset": _is_reset(),
        "closed": _is_closed(),
    }
    return pl.coalesce(*(pl.when(test).then(pl.lit(name)) for name, test in tests.items()), pl.lit("open"))


def is_one_way() -> pl.Expr:
    return (pl.col("src_packets") == 0) | (pl.col("dst_packets") == 0)


def is_failed() -> pl.Expr:
    """Whether a flow went unanswered, or was refused with a reset."""
    return is_one_way() | (has_sent("dst", "R") & ~has_sent("dst", "S"))


def is_established() -> pl.Expr:
    """Whether both ends took part, which a forged source cannot bring about. A mirror may show only one end."""
    is_accepted = has_sent("src", "S") & has_sent("dst", "S") & (pl.col("src_packets") != 1)
    was_open = ~has_sent("src", "S") & ~is_one_way() & ~_is_reset()
    is_tcp_open = (
        is_accepted | was_open | pl.any_horizontal(has_sent(end, "S") & has_sent(end, "F") for end in ("src", "dst"))
    )
    return pl.when(pl.col("protocol") == "tcp").then(is_tcp_open).otherwise(~is_one_way())


def is_answer() -> pl.Expr:
    """A reply to nothing that was seen, or an ICMP error: what reflectors and victims send."""
    is_ipv6, icmp_type = pl.col("src_ip").str.contains(":"), pl.col("src_port")
    is_error = pl.when(is_ipv6).then(icmp_type.is_in(_ICMP6_ERRORS)).otherwise(icmp_type.is_in(_ICMP_ERRORS))
    return is_backward() | (pl.col("protocol") == "icmp") & is_error


def is_backward() -> pl.Expr:
    """Whether only the destination spoke."""
    return (pl.col("src_packets") == 0) & (pl.col("dst_packets") > 0)


def as_sent(flows: pl.DataFrame) -> pl.DataFrame:
    """Swap the ends of flows in which only the destination spoke.

    Zeek's directions make the victim of a reflection flood the source of requests that it never sent.
    """
    return swapped(flows, is_backward()) if flows["src_packets"].min() == 0 else flows


def swapped(flows: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    """The same flows, some with their source as the destination and their destination as the source."""
    return flows.with_columns(
        pl.when(where).then(f"{other}_{field}").otherwise(f"{side}_{field}").alias(f"{side}_{field}")
        for side, other in (("src", "dst"), ("dst", "src"))
        for field in ("ip", "port", "packets", "ip_bytes", "flags")
    )


def is_lasting() -> pl.Expr:
    """Whether a row is of a connection that stays open, or of a steady stream of UDP or pings.

    It holds alike for a log's one row and for each of a capture's, with or without the beginning and the end.
    """
    # Whatever repeats within a minute spans half of it. TCP may rest for longer, but shows that it has not ended.
    is_long = pl.col("duration_s") >= REPORT_EVERY_S / 2
    is_left_open = ~is_one_way() & ~_is_reset() & ~_is_closed()
    # The end of one that began out of sight is told from a probe, which gets a single reset.
    is_ending = ~is_opening() & ~is_one_way() & (_is_closed() | (pl.col("dst_packets") > 1))
    is_attempt = (
        pl.when(has_sent("dst", "S")).then(pl.col("src_packets") <= 1).otherwise(has_sent("src", "S") & is_failed())
    )
    return pl.col("continued") | (is_long | (pl.col("protocol") == "tcp") & (is_left_open | is_ending)) & ~is_attempt


def is_opening() -> pl.Expr:
    """Whether a connection may have begun with this row, and was not just met in mid-stream."""
    return ~pl.col("continued") & ((pl.col("protocol") != "tcp") | has_sent("src", "S") | has_sent("dst", "S"))


def is_dns() -> pl.Expr:
    return (pl.col("protocol") == "udp") & pl.any_horizontal(pl.col("src_port", "dst_port").is_in(DNS_PORTS))


def due_ms() -> pl.Expr:
    """When a live meter knows enough to report a flow. It follows from the row alone, so every source agrees on it."""
    is_over = _is_reset() | _is_closed() | (has_sent("src", "S") & (pl.col("dst_packets") == 0))
    idle_s = pl.when(is_over).then(LINGER_S).when(is_dns()).then(DNS_IDLE_S).otherwise(REPORT_EVERY_S)
    wait_s = (pl.col("duration_s") + idle_s).clip(upper_bound=REPORT_EVERY_S)
    microseconds = ((pl.col("start") + wait_s) * 1e6).round()
    return microseconds.cast(pl.Int64) // 1000


def for_print(flows: pl.DataFrame) -> pl.DataFrame:
    """The same table with `start` in ISO 8601, UTC, and empty cells for no flags."""
    return flows.with_columns(iso_time("start"), pl.col("^.*_flags$").replace("", None))


def iso_time(column: str) -> pl.Expr:
    """Epoch seconds in ISO 8601, UTC."""
    return (pl.col(column) * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us")).dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ")

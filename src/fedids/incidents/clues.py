"""What each judged flow says about who is behind it."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from fedids.detection.decision import UNKNOWN
from fedids.features.windows import WINDOWS_S
from fedids.tables.schema import ATTACK
from fedids.traffic.flows import as_sent, due_ms, is_failed

MANY = 10
"""This many ports, hosts or sources make a scan or a crowd."""
_STANDS_OUT = 5
_SURE, _SURE_SCORE = 0.999, 50
_CLEAR_SCORE = 3
_REPEATS_1M = 20
_ICMP_ERRORS, _ICMP6_ERRORS = (3, 11), (1, 3)
_IS_ICMP = pl.col("protocol") == "icmp"


class Clue(NamedTuple):
    time: float
    start: float
    end: float
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: str
    packets: int
    ip_bytes: int
    name: str
    score: float
    reasons: str
    dst_flows_1m: int
    strength: float
    """How many times a flag's odds count."""
    volleys: int
    """How many flows this one stands for."""
    is_flagged: bool
    is_confident: bool
    is_allowed: bool
    is_answer: bool
    is_scanning: bool
    is_heavy: bool
    """Its source has sent enough to swell the destination's counts."""
    is_forceful: bool
    """It failed or is one of many repeats, as a flood's flows are."""
    blames_destination: bool
    """It was flagged chiefly for the destination's counts."""


def clues(judged: pl.DataFrame) -> Iterator[Clue]:
    """One clue for each row that a `Sensor` has judged."""
    flows = as_sent(judged.with_columns(is_answer=_is_answer())).with_columns(is_scanning=_is_scanning())
    columns = flows.with_columns(strength=_strength()).with_columns(
        time=due_ms() / 1000,
        end=pl.col("start") + pl.col("duration_s"),
        packets=pl.col("src_packets") + pl.col("dst_packets"),
        ip_bytes=pl.col("src_ip_bytes") + pl.col("dst_ip_bytes"),
        name="class",
        is_flagged=pl.col("verdict") == ATTACK,
        is_confident=_is_confident(),
        is_allowed=pl.col("allowed").is_not_null(),
        volleys=_volleys(),
        is_heavy=(pl.col("dst_flows_10m") >= MANY) & (pl.col("service_flows_10m") >= MANY)
        | (pl.col("dst_ports_10m") >= MANY) & (pl.col("src_ports_10m") >= MANY),
        is_forceful=is_failed() | (pl.col("service_flows_1m") >= _REPEATS_1M),
        blames_destination=pl.col("reasons").str.contains(r"^dst_(flows|failed|peers|ports)_"),
    )
    return map(Clue._make, columns.select(Clue._fields).iter_rows())


def _is_answer() -> pl.Expr:
    """A reply to nothing that was seen, or an ICMP error: what reflectors and victims send."""
    is_ipv6, icmp_type = pl.col("src_ip").str.contains(":"), pl.col("src_port")
    is_error = pl.when(is_ipv6).then(icmp_type.is_in(_ICMP6_ERRORS)).otherwise(icmp_type.is_in(_ICMP_ERRORS))
    return (pl.col("src_packets") == 0) & (pl.col("dst_packets") > 0) | _IS_ICMP & is_error


def _is_scanning() -> pl.Expr:
    """The source has lately tried many hosts or ports, and mostly failed or only pinged them.

    The sources of a flood may pick ports at random too, so one in a crowd must stand out from the rest.
    """

    def within(window: str) -> pl.Expr:
        hosts, ports, flows, failed, crowd, crowd_ports = (
            pl.col(f"{name}_{window}")
            for name in ("src_peers", "src_ports", "src_flows", "src_failed", "dst_peers", "dst_ports")
        )
        tries_ports = (ports >= MANY) & ((crowd < MANY) | (ports >= _STANDS_OUT * crowd_ports / crowd))
        return ((hosts >= MANY) | tries_ports) & ((2 * failed >= flows) | _IS_ICMP)

    return pl.any_horizontal(map(within, WINDOWS_S)) & ~pl.col("is_answer")


def _is_confident() -> pl.Expr:
    """A classifier is often sure and wrong on a new network, so it must also be far beyond its threshold."""
    return (pl.col("class") != UNKNOWN) & (pl.col("confidence") >= _SURE) & (pl.col("score") >= _SURE_SCORE)


def _strength() -> pl.Expr:
    """Ordinary traffic drifts just over the threshold, so a flag counts by its score, or by an attack's shape."""
    is_probing = pl.col("is_scanning") & (is_failed() | _IS_ICMP)
    is_hammering = (pl.col("service_flows_1m") >= _REPEATS_1M) | is_failed() & (pl.col("dst_failed_1m") >= _REPEATS_1M)
    return pl.max_horizontal(pl.col("score").log(_CLEAR_SCORE), 2 * is_probing, is_hammering)


def _volleys() -> pl.Expr:
    """A flood that never changes its ports is a single flow, so each of its packets counts."""
    is_fast = pl.col("src_packets") >= MANY * pl.col("duration_s").clip(lower_bound=1)
    is_futile = (is_failed() | _IS_ICMP) & ~pl.col("is_answer")
    return pl.when(is_fast & is_futile & (pl.col("score") >= _CLEAR_SCORE / 2)).then("src_packets").otherwise(1)

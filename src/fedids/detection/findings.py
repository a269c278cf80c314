"""A finding: what a detector has against one host. It is data, and nothing parses its text."""

from typing import Literal, NamedTuple

import polars as pl

from fedids.features.windows import DESTINATION_COUNTS
from fedids.traffic.flows import is_failed

Kind = Literal["scan", "flood", "anomaly"]

MANY = 10
"""This many ports, hosts or sources are more than a device's ordinary business."""
REPEATS_1M = 20
_SURE, _SURE_SCORE = 0.999, 50
_CLEAR_SCORE = 3


class Finding(NamedTuple):
    """`subject` is the host to go and look at. `row` is the place, in its batch, of the flow that is behind this."""

    row: int
    time: float
    kind: Kind
    subject: str
    peer: str
    strength: float
    """How many times a flag's odds count."""
    repeats: int
    """How many flows this one stands for."""
    is_strong: bool
    """It opens an incident by itself."""
    is_allowed: bool

    # The flow, in the direction in which it was sent.
    start: float
    end: float
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: str
    packets: int
    ip_bytes: int

    # The evidence.
    class_name: str
    score: float
    reasons: str
    dst_flows_1m: int
    is_answer: bool
    is_heavy: bool
    """Its source has sent enough to swell the destination's counts."""
    is_forceful: bool
    """It failed or is one of many repeats, as a flood's flows are."""
    blames_destination: bool
    """It was flagged chiefly for the destination's counts."""


def from_flagged(flows: pl.DataFrame, kind: Kind, subject: str, peer: str, least: pl.Expr | int = 0) -> pl.DataFrame:
    """A finding for each of these flagged flows.

    Ordinary traffic drifts just over the threshold, so a flag counts by its score, unless it has an attack's shape:
    that of many repeats, or one for which the detector gives a `least` strength.
    """
    is_repeated = pl.col("service_flows_1m") >= REPEATS_1M
    is_brute_force = is_repeated | is_failed() & (pl.col("dst_failed_1m") >= REPEATS_1M)
    # A flood that never changes its ports is a single flow, so each of its packets counts.
    is_fast = pl.col("src_packets") >= MANY * pl.col("duration_s").clip(lower_bound=1)
    is_packet_flood = is_fast & is_probe() & ~pl.col("is_answer") & (pl.col("score") >= _CLEAR_SCORE / 2)
    return flows.with_columns(
        kind=pl.lit(kind),
        subject=subject,
        peer=peer,
        strength=pl.max_horizontal(pl.col("score").log(_CLEAR_SCORE), least, is_brute_force),
        repeats=pl.when(is_packet_flood).then("src_packets").otherwise(1),
        # A classifier is often sure and wrong on a new network, so it must also be far beyond its threshold.
        is_strong=~pl.col("is_novel") & (pl.col("confidence") >= _SURE) & (pl.col("score") >= _SURE_SCORE),
        is_allowed=pl.col("allowed").is_not_null(),
        end=pl.col("start") + pl.col("duration_s"),
        packets=pl.col("src_packets") + pl.col("dst_packets"),
        ip_bytes=pl.col("src_ip_bytes") + pl.col("dst_ip_bytes"),
        class_name="class",
        is_heavy=(pl.col("dst_flows_10m") >= MANY) & (pl.col("service_flows_10m") >= MANY)
        | (pl.col("dst_ports_10m") >= MANY) & (pl.col("src_ports_10m") >= MANY),
        is_forceful=is_failed() | is_repeated,
        blames_destination=pl.col("main_reason").is_in(DESTINATION_COUNTS),
    ).select(Finding._fields)


def is_probe() -> pl.Expr:
    """A flow that failed, or only pinged."""
    return is_failed() | (pl.col("protocol") == "icmp")

"""Flows that the classifier or the novelty score flags, as findings. Each is weak, unless the classifier is sure."""

import polars as pl

from fedids.detection.findings import MANY, Kind, findings
from fedids.features.windows import DESTINATION_COUNTS
from fedids.traffic.flows import is_failed

REPEATS_1M = 20
_SURE, _SURE_SCORE = 0.999, 50
_CLEAR_SCORE = 3
_FLOOD_PACKETS_1S = 500


def from_flagged(flows: pl.DataFrame, kind: Kind, subject: str, peer: str, least: pl.Expr | int = 0) -> pl.DataFrame:
    """A finding for each of these flagged flows.

    Ordinary traffic drifts just over the threshold, so a flag counts by its score, unless it has an attack's shape:
    that of many repeats, or one for which the detector gives a `least` strength.
    """
    is_repeated = pl.col("service_flows_1m") >= REPEATS_1M
    is_brute_force = is_repeated | is_failed() & (pl.col("dst_failed_1m") >= REPEATS_1M)
    # A flood that never changes its ports is a single flow, so each of its packets counts.
    packets_1s = pl.col("src_packets") / pl.col("duration_s").clip(lower_bound=1)
    is_fast = packets_1s >= pl.when(pl.col("score") >= _CLEAR_SCORE / 2).then(MANY).otherwise(_FLOOD_PACKETS_1S)
    is_packet_flood = is_fast & is_probe() & ~pl.col("is_answer")
    return findings(
        flows,
        kind,
        subject=subject,
        peer=peer,
        strength=pl.max_horizontal(pl.col("score").log(_CLEAR_SCORE), least, is_brute_force),
        repeats=pl.when(is_packet_flood).then("src_packets").otherwise(1),
        # A classifier is often sure and wrong on a new network, so it must also be far beyond its threshold.
        is_strong=~pl.col("is_novel") & (pl.col("confidence") >= _SURE) & (pl.col("score") >= _SURE_SCORE),
        class_name="class",
        **{name: name for name in ("score", "reasons", "dst_flows_1m", "is_answer")},
        is_heavy=(pl.col("dst_flows_10m") >= MANY) & (pl.col("service_flows_10m") >= MANY)
        | (pl.col("dst_ports_10m") >= MANY) & (pl.col("src_ports_10m") >= MANY),
        is_forceful=is_failed() | is_repeated,
        blames_destination=pl.col("main_reason").is_in(DESTINATION_COUNTS),
    )


def is_probe() -> pl.Expr:
    """A flow that failed, or only pinged."""
    return is_failed() | (pl.col("protocol") == "icmp")

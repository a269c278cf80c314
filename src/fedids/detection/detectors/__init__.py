"""The detectors, one to a file. Each takes a batch of scored flows and gives a frame of findings."""

import polars as pl

from fedids.detection.detectors import anomaly, flood, scan
from fedids.tables.schema import ATTACK
from fedids.traffic.flows import as_sent, is_answer

DETECTORS = (scan.find, anomaly.find, flood.find)


def detectors_view(scored: pl.DataFrame) -> pl.DataFrame:
    """Scored flows as detectors take them: numbered, in the direction in which they were sent, and with their shape."""
    flows = as_sent(scored.with_row_index("row").with_columns(is_answer=is_answer()))
    return flows.with_columns(
        is_flagged=pl.col("verdict") == ATTACK, is_scanning=scan.is_scanning() & ~pl.col("is_answer")
    )


def find_all(flows: pl.DataFrame) -> pl.DataFrame:
    """Every detector's findings, in the order of the flows."""
    return pl.concat((find(flows) for find in DETECTORS), how="vertical_relaxed").sort("row", maintain_order=True)

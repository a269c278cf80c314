"""Whatever else the classifier or the novelty score flags, such as password guessing, counts against its source."""

import polars as pl

from fedids.detection.detectors.flagged import from_flagged


def find(flows: pl.DataFrame) -> pl.DataFrame:
    return from_flagged(flows.filter("is_flagged", is_scanning=False), "anomaly", "src_ip", "dst_ip")

"""A flood: many flagged flows to one host. Its sources may be forged, so it is the victim that is named."""

import polars as pl

from fedids.detection.detectors.flagged import REPEATS_1M, from_flagged
from fedids.detection.findings import MANY

FLOOD_FLOWS_1M = 600


def find(flows: pl.DataFrame) -> pl.DataFrame:
    return from_flagged(flows.filter("is_flagged", is_scanning=False), "flood", "dst_ip", "src_ip")


def is_flood(flows_1m: int, sources: int) -> bool:
    """Whether so many flagged flows in a minute are a flood. It takes fewer where they come from many sources."""
    return flows_1m >= (REPEATS_1M if sources >= MANY else FLOOD_FLOWS_1M)

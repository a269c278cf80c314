"""Scans and floods in unlabelled traffic, which a site can find alone and must not learn as normal.

A steady poller and a scan are both many flows alike and far from the rest, so the sums that trim tables cannot tell
them apart. Hosts and times can: a burst is a host that fails hundreds of times within minutes.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.detection.detectors.flood import FLOOD_FLOWS_1M
from fedids.detection.detectors.scan import is_scanning
from fedids.detection.findings import MANY
from fedids.features.windows import WINDOWS_S
from fedids.storage.frames import Frames
from fedids.tables.cells import labels_in
from fedids.text import listed
from fedids.traffic.flows import as_sent, due_ms, is_answer, is_failed

log = logging.getLogger(__name__)

_SCAN_TARGETS = 10 * MANY
"""No verdict vouches for a burst, so it takes a scan of this size, or a flood of which half the flows fail."""
_STEADY_MINUTES = 30


@dataclass(frozen=True)
class Bursts:
    """When each scanner, and each flooded host, is at a peak: the first and last such second of each minute."""

    scans: pl.DataFrame
    floods: pl.DataFrame

    @classmethod
    def of(cls, batches: Iterable[pl.DataFrame]) -> Self:
        """Those in flows with their features."""
        scans, floods, minutes = [], [], set[int]()
        for flows in batches:
            timed = _timed(flows, is_answer=is_answer()).with_columns(minute=pl.col("time_s") // 60)
            scans.append(_peaks(timed.filter(is_scanning(_SCAN_TARGETS) & ~pl.col("is_answer")), "src_ip"))
            floods.append(_peaks(timed.filter(2 * pl.col("dst_failed_1m") >= FLOOD_FLOWS_1M), "dst_ip"))
            minutes.update(timed["minute"].unique())
        # A host that gets unanswered flows all day long is a broadcast address or a collector of logs.
        is_brief = pl.col("minute").n_unique().over("dst_ip") <= max(_STEADY_MINUTES, len(minutes) / 2)
        return cls(pl.concat(scans).sort("time_s"), pl.concat(floods).filter(is_brief).sort("time_s"))

    def hosts(self, flows: pl.DataFrame) -> pl.Series:
        """For each failed flow of a burst, from its very first, the scanner or the flooded host; null for others."""
        if self.scans.is_empty() and self.floods.is_empty():
            return pl.repeat(None, flows.height, dtype=pl.String, eager=True)
        flows = _timed(flows).select("src_ip", "dst_ip", "protocol", "time_s", failed=is_failed())
        flows = flows.with_row_index("row").sort("time_s")
        for peaks, host in ((self.scans, "src_ip"), (self.floods, "dst_ip")):
            flows = flows.join_asof(
                peaks.select("time_s", "protocol", host, pl.col(host).alias(f"burst_{host}")),
                on="time_s",
                by=[host, "protocol"],
                strategy="nearest",
                tolerance=WINDOWS_S["10m"],
                check_sortedness=False,
            )
        return flows.sort("row").select(pl.when("failed").then(pl.coalesce("burst_src_ip", "burst_dst_ip"))).to_series()


def burst_hosts(flows: pl.DataFrame) -> pl.Series:
    """For each failed flow of a scan or a flood within this batch alone, the scanner or the victim; else null."""
    return Bursts.of([flows]).hosts(flows)


def in_bursts(frames: Frames, label: str | None, source: str) -> NDArray[np.bool_]:
    """Which flows are in a burst and have no label."""
    bursts, masks, named = Bursts.of(frames), [], set[str]()
    for flows in frames:
        hosts = bursts.hosts(flows)
        masks.append(hosts.is_not_null() & labels_in(flows, label).is_null())
        named.update(hosts.filter(masks[-1]).unique())
    found = pl.concat(masks).to_numpy()
    if named:
        log.warning(
            "%s: %s flows look like a scan by, or a flood of, %s, and are not learned as normal. The false-alarm rate "
            "is an estimate over the flows kept.",
            source,
            f"{found.sum():,}",
            listed(sorted(named)),
        )
    return found


def _timed(flows: pl.DataFrame, **before: pl.Expr) -> pl.DataFrame:
    """The flows as they were sent, with columns that are worked out `before` that."""
    return as_sent(flows.with_columns(**before)).with_columns(time_s=due_ms() // 1000)


def _peaks(flows: pl.DataFrame, host: str) -> pl.DataFrame:
    is_end = (pl.col("time_s") == pl.col("time_s").min()) | (pl.col("time_s") == pl.col("time_s").max())
    return flows.select(host, "protocol", "minute", "time_s").unique().filter(is_end.over(host, "protocol", "minute"))

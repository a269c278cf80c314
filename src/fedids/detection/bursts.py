"""Scans and floods in unlabelled traffic, which a site can find alone and must not learn as normal.

A steady poller and a scan are both many flows alike and far from the rest, so the sums that trim tables cannot tell
them apart. Hosts and times can: a burst is a host that fails hundreds of times within minutes.
"""

import logging

import polars as pl

from fedids.detection.detectors.flood import FLOOD_FLOWS_1M
from fedids.detection.detectors.scan import is_scanning
from fedids.detection.findings import MANY
from fedids.features.sets import FeatureSet
from fedids.features.windows import WINDOWS_S, Windows
from fedids.tables.cells import labels_in
from fedids.text import listed
from fedids.traffic.flows import as_sent, due_ms, is_answer, is_failed

log = logging.getLogger(__name__)

_SCAN_TARGETS = 10 * MANY
"""No verdict vouches for a burst, so it takes a scan of this size, or a flood of which half the flows fail."""
_STEADY_MINUTES = 30


def burst_hosts(flows: pl.DataFrame) -> pl.Series:
    """For each failed flow of a burst, from its very first, the scanner or the flooded host; null for other flows."""
    flows = as_sent(flows.with_columns(is_answer=is_answer())).with_columns(
        is_scan=is_scanning(_SCAN_TARGETS) & ~pl.col("is_answer"), failed=is_failed(), time_s=due_ms() // 1000
    )
    flows = flows.select("src_ip", "dst_ip", "protocol", "dst_failed_1m", "is_scan", "failed", "time_s")
    flows = flows.with_row_index("row").sort("time_s")
    # A host that gets unanswered flows all day long is a broadcast address or a collector of logs.
    minutes = (pl.col("time_s") // 60).n_unique()
    steady = max(_STEADY_MINUTES, flows.select(minutes).item() / 2)
    floods = flows.filter(2 * pl.col("dst_failed_1m") >= FLOOD_FLOWS_1M).filter(minutes.over("dst_ip") <= steady)
    for peaks, host in ((flows.filter("is_scan"), "src_ip"), (floods, "dst_ip")):
        flows = flows.join_asof(
            peaks.select("time_s", "protocol", host, pl.col(host).alias(f"burst_{host}")),
            on="time_s",
            by=[host, "protocol"],
            strategy="nearest",
            tolerance=WINDOWS_S["10m"],
            check_sortedness=False,
        )
    return flows.sort("row").select(pl.when("failed").then(pl.coalesce("burst_src_ip", "burst_dst_ip"))).to_series()


def without_bursts(flows: pl.DataFrame, label: str | None, source: str, features: FeatureSet) -> pl.DataFrame:
    """Flows with their features, less the unlabelled ones in bursts, and counted again as if those had never been."""
    hosts = burst_hosts(flows)
    in_burst = hosts.is_not_null() & labels_in(flows, label).is_null()
    if not in_burst.any():
        return flows
    log.warning(
        "%s: %s flows look like a scan by, or a flood of, %s, and are not learned as normal. The false-alarm rate is "
        "an estimate over the flows kept.",
        source,
        f"{in_burst.sum():,}",
        listed(hosts.filter(in_burst).unique().sort().to_list()),
    )
    return features.add(flows.filter(~in_burst), Windows())

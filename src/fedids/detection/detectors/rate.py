"""Connections, packets, writes, bytes or ARP requests far beyond what a device has ever done."""

from dataclasses import dataclass, field

import polars as pl

from fedids.detection.detectors.observed import Observed
from fedids.detection.findings import Kind, findings
from fedids.site.networks import LOCAL
from fedids.site.rates import FAR_BEYOND, MEASURES, Totals

_KINDS: dict[str, Kind] = {"bytes": "upload", "arp": "arp-flood"}


@dataclass
class Rates:
    totals: Totals = field(default_factory=Totals)

    def find(self, observed: Observed) -> pl.DataFrame:
        return pl.concat(self._beyond(name, observed) for name in MEASURES)

    def _beyond(self, name: str, observed: Observed) -> pl.DataFrame:
        """A finding where a total passes its limit, and again each time that it doubles."""
        peaks = observed.habits["peaks"].filter(measure=name)
        rows = self.totals.add(name, observed.traffic)
        rows = rows.join(peaks["key", "peak"], "key", "left", maintain_order="left").with_columns(
            pl.col("peak").fill_null(0)
        )
        limit = (FAR_BEYOND * pl.col("peak")).clip(lower_bound=MEASURES[name].floor)
        doublings, before = (
            (total / limit).log(2).floor() for total in (pl.col("total"), (pl.col("total") - pl.col("amount")).clip(0))
        )
        rows = rows.filter(pl.col("total") >= limit, doublings > before)
        fields = {"detail": pl.lit(name), "amount": "total", "usual": "peak"}
        if name == "arp":
            return findings(rows.with_columns(src_ip="ip", dst_ip="peer"), _KINDS[name], mac="mac", **fields)
        if name == "writes":
            return findings(rows, "rate", service="protocol", operation="operation", protocol=pl.lit("tcp"), **fields)
        # A visitor has no habit to go by.
        is_own = pl.col("client_zone") == LOCAL
        is_change = (
            is_own & ~pl.col("client").is_in(observed.habits.devices.implode()) & (pl.col("server_zone") != LOCAL)
        )
        subject, peer = (
            pl.when(is_own).then(one).otherwise(other) for one, other in (("src_ip", "dst_ip"), ("dst_ip", "src_ip"))
        )
        return findings(
            rows, _KINDS.get(name, "rate"), subject=subject, peer=peer, service="service", is_change=is_change, **fields
        )

"""Connections, packets, writes, bytes or ARP messages far beyond what a device has ever done."""

from dataclasses import dataclass, field

import polars as pl

from fedids.detection.detectors.command import command_findings
from fedids.detection.detectors.observed import Observed, remember
from fedids.detection.findings import Kind, findings
from fedids.site.habits import MINUTE_S
from fedids.site.networks import LOCAL
from fedids.site.rates import FAR_BEYOND, MEASURES, Totals

_KINDS: dict[str, Kind] = {"bytes": "upload", "arp": "arp-flood", "replies": "arp-flood"}


@dataclass
class Rates:
    """A MAC that floods ARP is named by the one address in `flooders`, whatever others it makes up."""

    totals: Totals = field(default_factory=Totals)
    flooders: dict[str, str] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        return pl.concat(self._beyond(name, observed) for name in MEASURES)

    def _beyond(self, name: str, observed: Observed) -> pl.DataFrame:
        """A finding where a total passes its limit, and again each time that it doubles."""
        kind, floor, total = _KINDS.get(name, "rate"), MEASURES[name].floor, pl.col("total")
        rows = self.totals.add(name, observed.traffic, total >= floor)
        if rows.is_empty():
            return findings(rows, kind)
        rows = rows.join(
            observed.habits["peaks"].filter(measure=name)["key", "peak"], "key", "left", maintain_order="left"
        )
        peak = pl.col("peak").fill_null(0)
        # A history that is shorter than the window has seen only a part of what the window holds.
        unseen = max(1, MEASURES[name].window_s / max(3600 * observed.habits.hours, MINUTE_S))
        limit = (FAR_BEYOND * unseen * peak).clip(lower_bound=floor)
        now, before = ((amount / limit).log(2).floor() for amount in (total, (total - pl.col("amount")).clip(0)))
        rows = rows.filter(total >= limit, now > before)
        fields = {"detail": pl.lit(name), "amount": total, "usual": peak}
        if kind == "arp-flood":
            for mac, ip in rows["mac", "ip"].iter_rows():
                remember(self.flooders, mac, observed.roles.addresses.get(mac) or self.flooders.get(mac, ip))
            rows = rows.with_columns(src_ip=pl.col("mac").replace(self.flooders), dst_ip="peer")
            return findings(rows, kind, mac="mac", **fields)
        if name == "writes":
            return command_findings(rows, kind, **fields)
        # A visitor has no habit to go by, and what it does outside is no harm, unless it carries off a plant's data.
        is_visiting = (
            (pl.col("client_zone") == LOCAL) & ~observed.is_device("client") & (pl.col("server_zone") != LOCAL)
        )
        is_harmless = is_visiting & (kind != "upload" or observed.roles.industrial.is_empty())
        return findings(rows, kind, service="service", is_change=is_harmless, **fields)

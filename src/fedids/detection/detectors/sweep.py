"""A sweep: a device tries hosts, or one host's ports, that it never did. It may take all day over that."""

from dataclasses import dataclass, field

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row
from fedids.detection.findings import MANY, Finding, as_frame, findings
from fedids.site.conversations import PING
from fedids.site.networks import LOCAL

SWEEP_HOSTS, SWEEP_S = 5, 86_400
_MOST_WATCHED = 20_000


@dataclass
class Sweeps:
    """`tried` has the probes so far, by target, of each device on a service and of each device on a host."""

    tried: dict[str, dict[str, Finding]] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        flows = observed.new_flows.filter(client_zone=LOCAL, server_zone=LOCAL, continued=False)
        is_asking = pl.col("src_flags").str.contains("S") | (pl.col("protocol") == "udp") & (
            pl.col("use") != "upkeep"
        ) & (pl.col("name").is_not_null() | (pl.col("dst_port") < 1024))
        # A master may take on more devices, which answer. And a flood's forged sources are no sweepers.
        is_expected = has_row(flows, observed.roles.work, "client", "service") & pl.col("is_established")
        probes = flows.filter(
            is_asking & ~is_expected | (pl.col("service") == PING),
            (pl.col("dst_peers_1m") < 10 * MANY) | (pl.col("src_flows_1m") > 1),
        )
        found = []
        rows = findings(probes, "sweep", service="service").iter_rows()
        for probe, is_established in zip(map(Finding._make, rows), probes["is_established"], strict=True):
            across = self._add(f"{probe.subject} {probe.service}", probe.peer, probe, "hosts", SWEEP_HOSTS)
            down = (
                []
                if is_established
                else self._add(f"{probe.subject} {probe.peer}", str(probe.dst_port), probe, "ports", MANY)
            )
            found += across or down
        return as_frame(found)

    def _add(self, key: str, target: str, probe: Finding, detail: str, enough: int) -> list[Finding]:
        """Nothing until there are enough targets; then every probe so far, and from then on each as it comes."""
        tried = self.tried.pop(key, {})
        tried = self.tried[key] = {name: old for name, old in tried.items() if abs(probe.time - old.time) < SWEEP_S}
        if len(self.tried) > _MOST_WATCHED:
            del self.tried[next(iter(self.tried))]
        was_enough = len(tried) >= enough
        tried[target] = probe
        if len(tried) < enough:
            return []
        told = [probe] if was_enough else list(tried.values())
        if len(tried) > enough:
            del tried[next(iter(tried))]
        return [old._replace(row=probe.row, time=probe.time, detail=detail) for old in told]

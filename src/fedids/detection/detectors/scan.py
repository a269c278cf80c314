"""A scan: one source tries many hosts or ports, and mostly fails or only pings them."""

import polars as pl

from fedids.detection.detectors.flagged import from_flagged, is_probe
from fedids.detection.findings import MANY
from fedids.features.windows import WINDOWS_S

_STANDS_OUT = 5


def find(flows: pl.DataFrame) -> pl.DataFrame:
    return from_flagged(flows.filter("is_flagged", "is_scanning"), "scan", "src_ip", "dst_ip", least=2 * is_probe())


def is_scanning(targets: int = MANY) -> pl.Expr:
    """Whether a flow's source has lately scanned so many hosts or ports.

    The sources of a flood may pick ports at random too, so one among many must stand out from the rest.
    """

    def within(window: str) -> pl.Expr:
        hosts, ports, flows, failed, sources, all_ports = (
            pl.col(f"{name}_{window}")
            for name in ("src_peers", "src_ports", "src_flows", "src_failed", "dst_peers", "dst_ports")
        )
        tries_ports = (ports >= targets) & ((sources < MANY) | (ports >= _STANDS_OUT * all_ports / sources))
        # Connections that stay open add to the hosts and ports, but not again to the flows.
        probes = pl.when(protocol="icmp").then(flows).otherwise(failed)
        return ((hosts >= targets) | tries_ports) & (2 * probes >= flows.clip(lower_bound=targets))

    return pl.any_horizontal(map(within, WINDOWS_S))

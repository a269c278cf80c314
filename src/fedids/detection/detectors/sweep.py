"""A sweep: a device tries hosts, or one host's ports, that it never did. It may take all day over that."""

from dataclasses import dataclass, field

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row, remember
from fedids.detection.findings import MANY, Finding, as_frame, each, findings
from fedids.site.conversations import PING, may_be_forged
from fedids.site.networks import LOCAL
from fedids.traffic.flows import has_sent

SWEEP_S = 86_400
_ENOUGH = {"hosts": 5, "ports": MANY, "arp": 2 * MANY}
_SERVER_PORTS = 1024


@dataclass
class Sweeps:
    """Finds the devices that try many new targets, however slowly.

    `tried` has a device's latest probes, by target: of hosts on one service, of ports on one host, and by ARP.
    """

    tried: dict[str, dict[str, Finding]] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        probes, found = _probes(observed), []
        rows = each(findings(probes, "sweep", service="service"))
        for probe, is_answered in zip(rows, probes["is_established"], strict=True):
            across = self._add(probe, "hosts", probe.service, probe.peer)
            down = [] if is_answered else self._add(probe, "ports", probe.peer, str(probe.dst_port))
            found += across or down
        # What a known device asks for by ARP is not learned, so only a newcomer is held to account for it.
        asked = observed.traffic.claims.filter(~observed.is_device("device"), via="arp-request")
        for probe in each(
            findings(asked.with_columns(src_ip="ip", dst_ip="peer"), "sweep", mac="mac", detail=pl.lit("arp"))
        ):
            found += self._add(probe, "arp", "", probe.peer)
        return as_frame(found)

    def _add(self, probe: Finding, sort: str, shared: str, target: str) -> list[Finding]:
        """Nothing until there are enough targets; then every probe so far, and from then on each as it comes."""
        key, enough = f"{probe.subject} {sort} {shared}", _ENOUGH[sort]
        tried = self.tried.get(key, {})
        if tried and abs(probe.time - next(iter(tried.values())).time) >= SWEEP_S:
            tried = {name: old for name, old in tried.items() if abs(probe.time - old.time) < SWEEP_S}
        was_enough = len(tried) >= enough
        remember(tried, target, probe, enough)
        remember(self.tried, key, tried)
        if was_enough:
            return [probe]
        return [old._replace(row=probe.row, time=probe.time) for old in tried.values()] if len(tried) == enough else []


def _probes(observed: Observed) -> pl.DataFrame:
    """Pings, SYNs and datagrams to a server's port. A master may take on more devices, if they answer."""
    flows = observed.new_flows.filter(client_zone=LOCAL, server_zone=LOCAL, continued=False)
    has_server_port = pl.col("name").is_not_null() | (pl.col("dst_port") < _SERVER_PORTS)
    is_datagram = (pl.col("protocol") == "udp") & (pl.col("use") != "upkeep") & has_server_port
    is_expected = has_row(flows, observed.roles.work, "client", "service") & pl.col("is_established")
    is_probe = (has_sent("src", "S") | is_datagram) & ~is_expected | (pl.col("service") == PING)
    return flows.filter(is_probe, observed.is_device("client") | ~may_be_forged())

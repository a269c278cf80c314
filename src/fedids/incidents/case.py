"""The evidence against one host, and what is remembered of its flagged flows."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Self

from fedids.detection.findings import Finding, Kind
from fedids.incidents.incident import Example, Incident, Severity, Tally

ENOUGH = math.log(1e9)
"""The evidence that opens an incident, as the logarithm of the odds against chance."""
BURST_S = 60.0

_MOST_SOURCES, _MOST_VALUES = 100_000, 5_000
_LEEWAY = 5
_TOP = 5
_MANY_FLOWS = 100
_PORTLESS = ("icmp", "other")


@dataclass(frozen=True)
class Odds:
    """What a flow adds to the evidence that half of a host's flows are flagged, and not the budget's share.

    A flow that passed on its way `elsewhere` than the most suspicious one says less, or chatter would hide a beacon.
    """

    flagged: float
    passed: float
    elsewhere: float

    @classmethod
    def at(cls, budget: float) -> Self:
        passed = math.log(1 / 2)
        return cls(math.log((1 + budget) / 2 / budget), passed, max(passed, -_LEEWAY * budget))


@dataclass(slots=True)
class Case:
    """A sequential test (Page's CUSUM) on a host's flows. Times are on the tracker's clock."""

    host: str
    kind: Kind
    began: float
    worst: Finding
    model_sha256: str
    evidence: float = 0.0
    supported: float = 0.0
    """When the case was last worth keeping: its latest flagged flow or, once proven, its latest proof."""
    proven: float | None = None
    id: str | None = None
    """Given when the case is first reported."""
    burst_began: float = -math.inf
    burst_flows: int = 0
    burst_flagged: int = 0
    burst_odds: float = 0.0
    peak_flows_1m: int = 0
    first: float = math.inf
    last: float = -math.inf
    flows: int = 0
    packets: int = 0
    ip_bytes: int = 0
    is_strong: bool = False
    peers: dict[str, int] = field(default_factory=dict)
    ports: dict[tuple[int, str], int] = field(default_factory=dict)
    classes: dict[str, int] = field(default_factory=dict)

    def weigh(self, odds: float, now: float, flows: int = 1) -> None:
        """Flows of one burst share their counts and so are flagged together: n of them weigh as much as √n."""
        if abs(now - self.burst_began) >= BURST_S:
            self.burst_began, self.burst_flows, self.burst_flagged, self.burst_odds = now, 0, 0, 0.0
        before = self.burst_odds / math.sqrt(self.burst_flows or 1)
        self.burst_flows += flows
        self.burst_flagged += flows * (odds > 0)
        self.burst_odds += flows * odds
        self.evidence = min(max(self.evidence + self.burst_odds / math.sqrt(self.burst_flows) - before, 0), ENOUGH)

    def note(self, finding: Finding, model_sha256: str) -> None:
        """Count a flagged flow."""
        self.flows += 1
        self.packets += finding.packets
        self.ip_bytes += finding.ip_bytes
        self.first, self.last = min(self.first, finding.start), max(self.last, finding.end)
        self.peak_flows_1m = max(self.peak_flows_1m, finding.dst_flows_1m)
        self.classes[finding.class_name] = self.classes.get(finding.class_name, 0) + 1
        if finding.peer in self.peers or len(self.peers) <= self._most_peers:
            self.peers[finding.peer] = self.peers.get(finding.peer, 0) + 1
        port = 0 if finding.protocol in _PORTLESS else finding.dst_port, finding.protocol
        if port in self.ports or len(self.ports) <= _MOST_VALUES:
            self.ports[port] = self.ports.get(port, 0) + 1
        if finding.score >= self.worst.score:
            self.worst, self.model_sha256 = finding, model_sha256
        if finding.is_strong:
            self.is_strong, self.evidence = True, ENOUGH

    def is_mostly_from(self, peer: str) -> bool:
        """A host that floods another alone is probably infected, and gets an incident of its own."""
        return 2 * self.peers.get(peer, 0) > self.flows

    def report(self, status: Literal["open", "closed"], now: float) -> Incident:
        self.id = self.id or hashlib.sha256(f"{self.kind} {self.host} {self.first:.3f}".encode()).hexdigest()[:12]
        worst = self.worst
        ports = {name if name in _PORTLESS else f"{port}/{name}": flows for (port, name), flows in self.ports.items()}
        return Incident(
            id=self.id,
            status=status,
            kind=self.kind,
            host=self.host,
            severity=self._severity(),
            reported=datetime.fromtimestamp(now, UTC),
            first=datetime.fromtimestamp(self.first, UTC),
            last=datetime.fromtimestamp(self.last, UTC),
            flows=self.flows,
            packets=self.packets,
            ip_bytes=self.ip_bytes,
            peers=_tally(self.peers, self._most_peers),
            ports=_tally(ports, _MOST_VALUES),
            classes=dict(Counter(self.classes).most_common()),
            score=worst.score,
            reasons=worst.reasons,
            example=Example(worst.src_ip, worst.src_port, worst.dst_ip, worst.dst_port, worst.protocol),
            model_sha256=self.model_sha256,
            tcpdump_filter=self._filter(),
        )

    @property
    def _most_peers(self) -> int:
        return _MOST_SOURCES if self.kind == "flood" else _MOST_VALUES

    def _severity(self) -> Severity:
        if self.kind == "flood" or self.is_strong:
            return "high"
        return "medium" if self.kind == "scan" or self.flows >= _MANY_FLOWS else "low"

    def _filter(self) -> str:
        """Matches every packet of the flows counted, and is as narrow as a few terms allow."""
        names = {"icmp": "icmp6" if ":" in self.host else "icmp"}
        protocols = sorted({names.get(protocol, protocol) for _, protocol in self.ports})
        terms = [[f"host {self.host}"], [f"host {peer}" for peer in self.peers]]
        if "other" not in protocols and len(self.ports) <= _MOST_VALUES:
            ports = [
                f"{protocol} port {port}" if port else names.get(protocol, protocol) for port, protocol in self.ports
            ]
            terms.append(ports if len(ports) <= _TOP else protocols)
        return " and ".join(
            term[0] if len(term) == 1 else f"({' or '.join(term)})" for term in terms if len(term) <= _TOP
        )


def _tally(flows: dict[str, int], most: int) -> Tally:
    return Tally(min(len(flows), most), len(flows) <= most, dict(Counter(flows).most_common(_TOP)))

"""The evidence of one kind against one host, and what is remembered of its findings."""

import math
from dataclasses import dataclass, field
from typing import Self

from fedids.detection.findings import MODEL_KINDS, Finding, Kind
from fedids.incidents.gravity import MEDIUM, Gravity, gravity

ENOUGH = math.log(1e9)
"""The evidence that opens an incident, as the logarithm of the odds against chance."""
BURST_S = 60.0
MOST_VALUES = 5_000
MANY_FLOWS = 100
"""So many unusual flows are of medium severity."""
_PORTLESS = ("icmp", "other")

_MOST_SOURCES = 100_000
_MOST_EVENTS = 10
_LEEWAY = 5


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
    """A sequential test (Page's CUSUM) on a host's findings of one kind. Times are on the tracker's clock."""

    host: str
    kind: Kind
    began: float
    worst: Finding
    model_sha256: str
    evidence: float = 0.0
    supported: float = 0.0
    """When the case was last worth keeping: its latest finding or, once proven, its latest proof."""
    proven: float | None = None
    is_open: bool = False
    """Whether it is part of an incident yet."""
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
    ports: dict[str, int] = field(default_factory=dict)
    classes: dict[str, int] = field(default_factory=dict)
    events: dict[str, Finding] = field(default_factory=dict)
    """For a site's findings, one of each sort, with the `records` of them all and the largest `amount`."""

    def weigh(self, odds: float, now: float, flows: int = 1) -> None:
        """Flows of one burst share their counts and so are flagged together: n of them weigh as much as √n."""
        if abs(now - self.burst_began) >= BURST_S:
            self.burst_began, self.burst_flows, self.burst_flagged, self.burst_odds = now, 0, 0, 0.0
        before = self.burst_odds / math.sqrt(self.burst_flows or 1)
        self.burst_flows += flows
        self.burst_flagged += flows * (odds > 0)
        self.burst_odds += flows * odds
        evidence = self.evidence + self.burst_odds / math.sqrt(self.burst_flows) - before
        self.evidence = 0 if evidence < 0 else ENOUGH if evidence > ENOUGH else evidence

    def note(self, finding: Finding, model_sha256: str) -> None:
        """Count a finding."""
        self.flows += finding.records
        self.packets += finding.packets
        self.ip_bytes += finding.ip_bytes
        if finding.start < self.first:
            self.first = finding.start
        if finding.end > self.last:
            self.last = finding.end
        if finding.peer in self.peers or len(self.peers) <= self.most_peers:
            self.peers[finding.peer] = self.peers.get(finding.peer, 0) + finding.records
        port = finding.protocol if finding.protocol in _PORTLESS else f"{finding.dst_port}/{finding.protocol}"
        if port in self.ports or len(self.ports) <= MOST_VALUES:
            self.ports[port] = self.ports.get(port, 0) + finding.records
        if finding.is_strong:
            self.is_strong, self.evidence = True, ENOUGH
        if self.kind in MODEL_KINDS:
            self.peak_flows_1m = max(self.peak_flows_1m, finding.dst_flows_1m)
            self.classes[finding.class_name] = self.classes.get(finding.class_name, 0) + 1
            if finding.score >= self.worst.score:
                self.worst, self.model_sha256 = finding, model_sha256
        elif self.kind != "sweep":
            self._note_event(finding)

    def is_mostly_from(self, peer: str) -> bool:
        """A host that floods another alone is probably infected, and gets an incident of its own."""
        return 2 * self.peers.get(peer, 0) > self.flows

    @property
    def gravity(self) -> Gravity:
        severity, kind, operation = gravity(self.worst._replace(kind=self.kind, is_strong=self.is_strong))
        return max(severity, MEDIUM * (self.kind == "anomaly" and self.flows >= MANY_FLOWS)), kind, operation

    @property
    def most_peers(self) -> int:
        return _MOST_SOURCES if self.kind == "flood" else MOST_VALUES

    def _note_event(self, finding: Finding) -> None:
        sort = f"{finding.detail} {finding.peer} {finding.service} {finding.function} {finding.operation}"
        is_worst = finding.operation != self.worst.operation and gravity(finding) > gravity(self.worst)
        if old := self.events.get(sort):
            self.events[sort] = old._replace(
                records=old.records + finding.records, amount=max(old.amount, finding.amount)
            )
        elif len(self.events) < _MOST_EVENTS or is_worst:
            self.events[sort] = finding
        if is_worst:
            self.worst = finding

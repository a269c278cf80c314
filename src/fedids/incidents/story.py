"""All the cases against one host, reported as one incident."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import reduce
from operator import attrgetter, or_
from typing import Self

from fedids.detection.findings import Kind
from fedids.incidents.case import MOST_VALUES, Case
from fedids.incidents.gravity import HIGH, SEVERITIES, Gravity, technique
from fedids.incidents.incident import Event, Example, Incident, Status, Tally
from fedids.incidents.wording import sentence

_TOP = 5
_MOST_PAST = 20
_INTRUSION_KINDS: set[Kind] = {"new-device", "new-conversation", "sweep", "scan", "internet"}


@dataclass
class Story:
    """An incident while it is open.

    `kinds` are those of its cases that are still open, and `past` holds those that have closed. `told` is the severity
    and the kind with which it was last reported.
    """

    id: str
    kinds: list[Kind] = field(default_factory=list)
    past: list[Case] = field(default_factory=list)
    told: tuple[int, int] = (-1, -1)

    @classmethod
    def opened_by(cls, case: Case) -> Self:
        """The same traffic gives the same id."""
        return cls(hashlib.sha256(f"{case.kind} {case.host} {case.first:.3f}".encode()).hexdigest()[:12])

    def close(self, case: Case) -> None:
        """Past the limit, a case is kept only if the incident's kinds, times or counts rest on it."""
        self.kinds.remove(case.kind)
        cases = sorted([*self.past, case], key=lambda case: case.gravity, reverse=True)
        needed = [
            *{case.kind: case for case in reversed(cases)}.values(),
            min(cases, key=attrgetter("first")),
            *(max(cases, key=attrgetter(name)) for name in ("last", "flows", "packets", "ip_bytes")),
        ]
        self.past = cases[:_MOST_PAST] + [case for case in cases[_MOST_PAST:] if any(case is own for own in needed)]

    def has_risen(self, cases: list[Case]) -> bool:
        return _gravity([*self.past, *cases])[:2] > self.told

    def report(self, cases: list[Case], status: Status, now: float, site: str | None) -> Incident:
        """`cases` are the open ones. A flow may stand in several, so a count is the largest that any has."""
        cases = sorted([*self.past, *cases], key=lambda case: case.gravity, reverse=True)
        gravest, worst, self.told = cases[0], cases[0].worst, _gravity(cases)[:2]
        peers, ports = (reduce(or_, (Counter(getattr(case, name)) for case in cases)) for name in ("peers", "ports"))
        telling = [case for case in cases if not _adds_nothing(case, cases)]
        timeline = sorted((event for case in telling for event in _events(case)), key=lambda event: event.time)
        return Incident(
            id=self.id,
            status=status,
            kind=gravest.kind,
            kinds=tuple(dict.fromkeys(case.kind for case in cases)),
            host=gravest.host,
            title=max(_events(gravest), key=lambda event: event.time == _moment(worst.start)).text,
            severity=SEVERITIES[self.told[0]],
            technique=technique(worst._replace(kind=gravest.kind)),
            site=site,
            reported=_moment(now),
            first=_moment(min(case.first for case in cases)),
            last=_moment(max(case.last for case in cases)),
            flows=max(case.flows for case in cases),
            packets=max(case.packets for case in cases),
            ip_bytes=max(case.ip_bytes for case in cases),
            peers=_tally(peers, gravest.most_peers),
            ports=_tally(ports, MOST_VALUES),
            classes=dict(sum((Counter(case.classes) for case in cases), Counter[str]()).most_common()),
            score=max(case.worst.score for case in cases),
            reasons=worst.reasons or sentence(worst).why,
            timeline=tuple(timeline),
            example=Example(worst.src_ip, worst.src_port, worst.dst_ip, worst.dst_port, worst.protocol),
            model_sha256=gravest.model_sha256,
            tcpdump_filter=f"ether host {worst.mac}" if worst.mac else _filter(gravest.host, peers, ports),
        )


def _gravity(cases: list[Case]) -> Gravity:
    """A write is as grave as a control command when it comes from a host that had no business with the device."""
    severity, kind, operation = max(case.gravity for case in cases)
    writes = any(case.kind == "command" and case.worst.operation == "write" for case in cases)
    return HIGH if writes and any(case.kind in _INTRUSION_KINDS for case in cases) else severity, kind, operation


def _adds_nothing(case: Case, cases: list[Case]) -> bool:
    """That traffic is also unusual adds nothing to what a host did, and nor does a sweep that its scan covers."""
    if case.kind == "sweep":
        scans = (other for other in cases if other.kind == "scan")
        return any(case.peers.keys() <= scan.peers.keys() and case.ports.keys() <= scan.ports.keys() for scan in scans)
    return case.kind == "anomaly" and cases[0].kind != "anomaly"


def _events(case: Case) -> list[Event]:
    """A model's flags, and a sweep's probes, are told by their totals."""
    peers, ports = _tally(case.peers, case.most_peers), _tally(case.ports, MOST_VALUES)
    swept = peers.named("host") if case.worst.mac else f"{ports.named('port')} on {peers.named('host')}"
    totals = {
        "flood": f"Flood on {case.host} from {peers.named('source')}",
        "scan": f"Scan by {case.host} of {ports.named('port')} on {peers.named('host')}",
        "sweep": f"Sweep by {case.host} of {swept}",
        "anomaly": f"Unusual traffic from {case.host} to {peers.named('host')}",
    }
    if case.kind in totals:
        return [Event(_moment(case.first), case.kind, totals[case.kind], case.flows)]
    return [Event(_moment(own.start), case.kind, sentence(own).what, own.records) for own in case.events.values()]


def _filter(host: str, peers: dict[str, int], ports: dict[str, int]) -> str:
    """Matches every packet of the flows counted, and is as narrow as a few terms allow."""
    names = {"icmp": "icmp6" if ":" in host else "icmp"}
    pairs = [(port, names.get(protocol, protocol)) for port, _, protocol in (text.rpartition("/") for text in ports)]
    protocols = sorted({protocol for _, protocol in pairs})
    terms = [[f"host {host}"], [f"host {peer}" for peer in peers if peer != host]]
    if "other" not in protocols and len(ports) <= MOST_VALUES:
        narrow = [protocol if port in ("", "0") else f"{protocol} port {port}" for port, protocol in pairs]
        terms.append(narrow if len(narrow) <= _TOP else protocols)
    return " and ".join(
        term[0] if len(term) == 1 else f"({' or '.join(term)})" for term in terms if 0 < len(term) <= _TOP
    )


def _tally(flows: dict[str, int], most: int) -> Tally:
    return Tally(min(len(flows), most), len(flows) <= most, dict(Counter(flows).most_common(_TOP)))


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)

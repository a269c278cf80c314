"""Incidents as alerts in Suricata's EVE format, which SIEMs already read."""

import base64
import hashlib
import json
import struct
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from ipaddress import ip_address
from math import inf
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from fedids.detection.findings import Kind
from fedids.errors import validating
from fedids.incidents.gravity import Severity
from fedids.incidents.incident import Example, Incident
from fedids.traffic.flows import ICMP6_REPLIES, ICMP_REPLIES

MOST_PER_MINUTE = 60

# Suricata leaves the ids from 1,000,000 to 1,999,999 for local use.
_SUMMARY_ID = 1_900_000
_SIGNATURES: dict[Kind, tuple[int, str, str]] = {
    "scan": (1_900_001, "fedids scan", "Detection of a Network Scan"),
    "flood": (1_900_002, "fedids flood", "Detection of a Denial of Service Attack"),
    "anomaly": (1_900_003, "fedids unusual traffic", "Potentially Bad Traffic"),
    "new-device": (1_900_004, "fedids new device", "Potentially Bad Traffic"),
    "new-conversation": (1_900_005, "fedids new conversation", "Potentially Bad Traffic"),
    "internet": (1_900_006, "fedids new contact with the internet", "Potentially Bad Traffic"),
    "command": (1_900_007, "fedids new industrial command", "Potentially Bad Traffic"),
    "spoofing": (1_900_008, "fedids address spoofing", "Misc Attack"),
    "arp-flood": (1_900_009, "fedids ARP flood", "Detection of a Denial of Service Attack"),
    "beacon": (1_900_010, "fedids beacon", "Malware Command and Control Activity Detected"),
    "upload": (1_900_011, "fedids unusual upload", "Attempted Information Leak"),
    "rate": (1_900_012, "fedids unusual rate", "Potentially Bad Traffic"),
    "silence": (1_900_013, "fedids silent device", "Misc activity"),
    "sweep": (1_900_014, "fedids sweep", "Detection of a Network Scan"),
}
_SEVERITIES: dict[Severity, int] = {"high": 1, "medium": 2, "low": 3}
_PROTOCOLS = {"TCP": 6, "UDP": 17, "ICMP": 1, "IPv6-ICMP": 58}
_MOST_LISTED = 100


class _Withheld(NamedTuple):
    severity: Severity
    reported: datetime
    text: str


@dataclass
class _Minute:
    began: float = 0.0
    written: int = 0
    withheld: dict[Kind, int] = field(default_factory=dict)
    listed: list[_Withheld] = field(default_factory=list)


class EveWriter:
    """Turns reports into lines: at most `MOST_PER_MINUTE` in a minute of the traffic's time, then one for the rest."""

    def __init__(self) -> None:
        self._minute = _Minute()

    def lines(self, incidents: Iterable[Incident], now: float, backlog_until: float = -inf) -> list[str]:
        """`now` is the traffic's clock. Give infinity at the end, for the last summary.

        The cap is for live traffic, and leaves out what is reported up to `backlog_until`: for a file, infinity.
        """
        events = []
        for incident in incidents:
            if (reported := incident.reported.timestamp()) <= backlog_until:
                events.append(alert(incident))
                continue
            events += self._end_minute(reported)
            minute = self._minute
            if not minute.written:
                minute.began = reported
            if minute.written < MOST_PER_MINUTE:
                minute.written += 1
                events.append(alert(incident))
            else:
                minute.withheld[incident.kind] = minute.withheld.get(incident.kind, 0) + 1
                text = f"{incident.id} {incident.status} {incident.kind} {incident.host}"
                minute.listed.append(_Withheld(incident.severity, incident.reported, text))
        self._minute.listed = _worst(self._minute.listed)
        return [json.dumps(event, separators=(",", ":")) for event in (*events, *self._end_minute(now))]

    def to_bytes(self) -> bytes:
        """What the summary of this minute is to say."""
        return _adapter().dump_json(self._minute)

    def restore(self, content: bytes) -> None:
        with validating("The saved alerts are damaged"):
            self._minute = _adapter().validate_json(content)

    def _end_minute(self, now: float) -> list[dict[str, Any]]:
        if abs(now - self._minute.began) < 60:
            return []
        minute, self._minute = self._minute, _Minute()
        return [_summary(Counter(minute.withheld), _worst(minute.listed))] if minute.listed else []


@cache
def _adapter() -> TypeAdapter[_Minute]:
    return TypeAdapter(_Minute)


def _worst(listed: list[_Withheld]) -> list[_Withheld]:
    return sorted(listed, key=lambda withheld: _SEVERITIES[withheld.severity])[:_MOST_LISTED]


def alert(incident: Incident) -> dict[str, Any]:
    """The addresses, ports and `community_id` are those of the incident's most suspicious flow."""
    metadata: dict[str, list[Any]] = {
        "incident_id": [incident.id],
        "status": [incident.status],
        "kind": [incident.kind],
        "host": [incident.host],
        "summary": [incident.title],
        "first_seen": [_time(incident.first)],
        "last_seen": [_time(incident.last)],
        "flows": [incident.flows],
        "packets": [incident.packets],
        "ip_bytes": [incident.ip_bytes],
        "peers": [incident.peers.distinct],
        "top_peers": list(incident.peers.top),
        "ports": [incident.ports.distinct],
        "top_ports": list(incident.ports.top),
        "classes": list(incident.classes),
        "score": [f"{incident.score:.3f}"],
        "reasons": [incident.reasons],
        "model_sha256": [incident.model_sha256],
        "tcpdump_filter": [incident.tcpdump_filter],
        "timeline": [f"{_time(event.time)} {event.text}" for event in incident.timeline],
    }
    if incident.site:
        metadata["site"] = [incident.site]
    if incident.technique:
        number, _, name = incident.technique.partition(" ")
        metadata |= {"mitre_technique_id": [number], "mitre_technique_name": [name]}
    return {
        "timestamp": _time(incident.reported),
        "event_type": "alert",
        **_endpoints(incident.example),
        "alert": _alert(*_SIGNATURES[incident.kind], incident.severity, metadata),
    }


def community_id(flow: Example) -> str:
    """The flow's Community ID, version 1 with seed 0, by which Zeek and Suricata know it too."""
    source, target = (ip_address(flow.src_ip).packed, flow.src_port), (ip_address(flow.dst_ip).packed, flow.dst_port)
    protocol = _protocol(flow)
    replies = {"ICMP": ICMP_REPLIES, "IPv6-ICMP": ICMP6_REPLIES}.get(protocol)
    if replies is None or flow.src_port in (*replies, *replies.values()):
        source, target = sorted((source, target))
    content = bytes(2) + source[0] + target[0] + struct.pack("!BxHH", _PROTOCOLS[protocol], source[1], target[1])
    return "1:" + base64.b64encode(hashlib.sha1(content, usedforsecurity=False).digest()).decode()


def _protocol(flow: Example) -> str:
    return "IPv6-ICMP" if flow.protocol == "icmp" and ":" in flow.src_ip else flow.protocol.upper()


def _endpoints(flow: Example) -> dict[str, Any]:
    hosts = {"src_ip": flow.src_ip, "dest_ip": flow.dst_ip}
    if flow.protocol == "other":  # The flow table does not keep the number of any other protocol.
        return hosts
    is_icmp = flow.protocol == "icmp"
    ports = {"icmp_type": flow.src_port} if is_icmp else {"src_port": flow.src_port, "dest_port": flow.dst_port}
    return {**hosts, **ports, "proto": _protocol(flow), "community_id": community_id(flow)}


def _summary(withheld: Counter[Kind], listed: list[_Withheld]) -> dict[str, Any]:
    metadata: dict[str, list[Any]] = {
        "status": ["summary"],
        "summary": [f"{withheld.total():,} more alerts in one minute"],
        "alerts": [withheld.total()],
        "kinds": [f"{kind} {alerts}" for kind, alerts in withheld.most_common()],
        "incidents": [incident.text for incident in listed],
    }
    return {
        "timestamp": _time(max(incident.reported for incident in listed)),
        "event_type": "alert",
        "alert": _alert(_SUMMARY_ID, "fedids alerts over the cap", "Misc activity", listed[0].severity, metadata),
    }


def _alert(
    number: int, signature: str, category: str, severity: Severity, metadata: Mapping[str, Iterable[object]]
) -> dict[str, Any]:
    return {
        "action": "allowed",
        "gid": 1,
        "signature_id": number,
        "rev": 1,
        "signature": signature,
        "category": category,
        "severity": _SEVERITIES[severity],
        # Suricata gives each key a list of strings, and SIEMs map them so.
        "metadata": {key: [str(value) for value in values] for key, values in metadata.items()},
    }


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")

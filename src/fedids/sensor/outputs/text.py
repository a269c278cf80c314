"""Incidents as text for people."""

from datetime import UTC, datetime

from fedids.detection.findings import Finding
from fedids.incidents.incident import Incident, Tally
from fedids.incidents.wording import sentence
from fedids.text import printable


def describe(incident: Incident) -> str:
    """A few lines, with no control characters in them."""
    same_day = incident.first.date() == incident.last.date()
    last = f"{incident.last:%H:%M:%S}" if same_day else f"{incident.last:%Y-%m-%d %H:%M:%S}"
    sizes = f"{incident.packets:,} packets, {incident.ip_bytes:,} bytes" if incident.packets else ""
    lines = {
        "when": f"{incident.first:%Y-%m-%d %H:%M:%S} to {last} UTC",
        "flows": "; ".join(filter(None, (_counted(incident.classes), sizes))),
        "sources" if incident.kind == "flood" else "targets": _top(incident.peers),
        "ports": _top(incident.ports) if list(incident.ports.top) != ["other"] or incident.packets else "",
        "why": incident.reasons,
        "ATT&CK": incident.technique,
        "filter": incident.tcpdump_filter,
        "id": f"{incident.id}, model {incident.model_sha256[:12]}"
        + (f", site {incident.site}" if incident.site else ""),
    }
    body = [f"  {name:<8} {text}" for name, text in lines.items() if text]
    if len(incident.timeline) > 1 or not incident.classes:
        body += (
            f"  {event.time:%H:%M:%S} {event.text}" + (f" ({event.records:,} times)" if event.records > 1 else "")
            for event in incident.timeline
        )
    return "\n".join(map(printable, (f"[{incident.severity}] {incident.title}", *body)))


def describe_change(change: Finding) -> str:
    return printable(f"{datetime.fromtimestamp(change.start, UTC):%Y-%m-%d %H:%M:%S} {sentence(change).what}")


def _counted(flows: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in flows.items())


def _top(tally: Tally) -> str:
    named = ", ".join(f"{name} ({count:,})" for name, count in tally.top.items())
    return named if tally.distinct == len(tally.top) else f"{named}; {tally} in all"

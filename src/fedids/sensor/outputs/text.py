"""Incidents as text for people."""

from fedids.incidents.incident import Incident, Tally
from fedids.text import printable


def describe(incident: Incident) -> str:
    """A few lines, with no control characters in them."""
    same_day = incident.first.date() == incident.last.date()
    last = f"{incident.last:%H:%M:%S}" if same_day else f"{incident.last:%Y-%m-%d %H:%M:%S}"
    lines = {
        "when": f"{incident.first:%Y-%m-%d %H:%M:%S} to {last} UTC",
        "flows": f"{_counted(incident.classes)}; {incident.packets:,} packets, {incident.ip_bytes:,} bytes",
        "sources" if incident.kind == "flood" else "targets": _top(incident.peers),
        "ports": _top(incident.ports),
        "why": incident.reasons,
        "filter": incident.tcpdump_filter,
        "id": f"{incident.id}, model {incident.model_sha256[:12]}",
    }
    body = (f"  {name:<8} {text}" for name, text in lines.items())
    return "\n".join(map(printable, (f"[{incident.severity}] {incident.title}", *body)))


def _counted(flows: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in flows.items())


def _top(tally: Tally) -> str:
    named = ", ".join(f"{name} ({count:,})" for name, count in tally.top.items())
    return named if tally.distinct == len(tally.top) else f"{named}; {tally} in all"

"""Times, sizes and kinds in words, for the templates."""

from datetime import UTC, datetime
from typing import Any

from fedids.detection.findings import Kind
from fedids.site.conversations import service_name
from fedids.text import counted, some

KINDS: dict[Kind, str] = {
    "command": "New command",
    "spoofing": "Spoofing",
    "new-device": "New device",
    "new-conversation": "New conversation",
    "internet": "Internet contact",
    "scan": "Scan",
    "sweep": "Sweep",
    "flood": "Flood",
    "arp-flood": "ARP flood",
    "beacon": "Beacon",
    "upload": "Upload",
    "rate": "High rate",
    "silence": "Silence",
    "anomaly": "Unusual traffic",
}
_UNITS_S = {"day": 86_400, "hour": 3600, "minute": 60}


def duration(seconds: float) -> str:
    """In the largest unit of which there are two."""
    unit, length = next((pair for pair in _UNITS_S.items() if seconds >= 2 * pair[1]), ("second", 1))
    return counted(seconds / length, unit) if seconds >= 1 else "under a second"


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


def moment(time: datetime | float) -> str:
    time = time if isinstance(time, datetime) else datetime.fromtimestamp(time, UTC)
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def size(amount: float) -> str:
    units = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3}
    return next((f"{amount / each:,.1f} {unit}" for unit, each in units.items() if amount >= each), f"{amount:.0f} B")


FILTERS: dict[str, Any] = {
    **{function.__name__: function for function in (counted, duration, ago, moment, size, some)},
    "kind": KINDS.__getitem__,
    "service": service_name,
    "flagged_as": lambda name: "unusual" if name == "unknown" else name,
}

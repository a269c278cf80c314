"""How grave a finding is, and what MITRE's ATT&CK for ICS calls it."""

from typing import Literal, get_args

from fedids.detection.findings import Finding, Kind
from fedids.traffic.records import Operation

Severity = Literal["low", "medium", "high"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
LOW, MEDIUM, HIGH = range(3)

Gravity = tuple[int, int, int]
"""Positions among the severities, the kinds and the operations."""

_KINDS = {kind: place for place, kind in enumerate(get_args(Kind))}
_OPERATIONS = {operation: place for place, operation in enumerate(("", *get_args(Operation)))}
_BY_KIND: dict[Kind, tuple[int, str | None]] = {
    "silence": (MEDIUM, "T0826 Loss of Availability"),
    "anomaly": (LOW, None),
    "new-conversation": (MEDIUM, "T0886 Remote Services"),
    "internet": (MEDIUM, "T0883 Internet Accessible Device"),
    "new-device": (MEDIUM, "T0864 Transient Cyber Asset"),
    "rate": (MEDIUM, "T0814 Denial of Service"),
    "sweep": (MEDIUM, "T0846 Remote System Discovery"),
    "scan": (MEDIUM, "T0846 Remote System Discovery"),
    "upload": (MEDIUM, "T0882 Theft of Operational Information"),
    "beacon": (MEDIUM, "T0869 Standard Application Layer Protocol"),
    "arp-flood": (MEDIUM, "T0814 Denial of Service"),
    "flood": (HIGH, "T0814 Denial of Service"),
    "spoofing": (HIGH, "T0830 Adversary-in-the-Middle"),
}
_BY_OPERATION = {
    "read": (LOW, "T0801 Monitor Process State"),
    "diagnostic": (LOW, "T0888 Remote System Information Discovery"),
    "other": (LOW, "T0855 Unauthorized Command Message"),
    "write": (MEDIUM, "T0836 Modify Parameter"),
    "control": (HIGH, "T0855 Unauthorized Command Message"),
    "program": (HIGH, "T0843 Program Download"),
}


def gravity(finding: Finding) -> Gravity:
    """A key by which findings are ranked. A classifier that is sure makes any finding of a model severe."""
    severity = HIGH if finding.is_strong and finding.class_name else _entry(finding)[0]
    return severity, _KINDS[finding.kind], _OPERATIONS[finding.operation]


def technique(finding: Finding) -> str | None:
    """Such as "T0836 Modify Parameter". Traffic that is merely unusual has none."""
    return _entry(finding)[1]


def _entry(finding: Finding) -> tuple[int, str | None]:
    return _BY_OPERATION[finding.operation] if finding.kind == "command" else _BY_KIND[finding.kind]

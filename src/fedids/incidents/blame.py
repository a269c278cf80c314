"""Telling an attacker from the bystanders whose flows are flagged only because of it."""

import math
from dataclasses import dataclass, field

from fedids.detection.findings import Finding
from fedids.features.windows import WINDOWS_S
from fedids.incidents.case import Case

_AFTERMATH_S = max(WINDOWS_S.values())
_FLOOD_END = 0.25
"""A flood is over once its victim's flows fall to this share of their peak."""
_MANY_SOURCES = ""


@dataclass
class Blame:
    """Remembers whose scan or flood still fills a host's windows, and so gets its ordinary peers flagged.

    `attacks` has for such a host the time and the attacker, and `forgeries` the same for an address that was forged.
    """

    attacks: dict[str, tuple[float, str]] = field(default_factory=dict)
    forgeries: dict[str, tuple[float, str]] = field(default_factory=dict)

    def culprit(self, finding: Finding, flood: Case | None) -> str | None:
        """Whom a finding counts against, if anyone. `flood` is the case, if any, on its flow's destination."""
        if finding.kind in ("anomaly", "flood") and not self._is_fair(finding, flood):
            return None
        if finding.is_heavy and finding.kind != "flood":
            self.attacks[finding.dst_ip] = finding.time, finding.src_ip
        if finding.kind == "spoofing":
            self.forgeries[finding.peer] = finding.time, finding.subject
        elif self.forgeries and finding.kind != "flood":
            return _recent(self.forgeries, finding.subject, finding.time) or finding.subject
        return finding.subject

    def forget(self, now: float) -> None:
        self.attacks, self.forgeries = (
            {host: entry for host, entry in table.items() if now - entry[0] <= _AFTERMATH_S}
            for table in (self.attacks, self.forgeries)
        )

    def _is_fair(self, finding: Finding, flood: Case | None) -> bool:
        """Whether a flag is the host's own doing, and does not just follow from an attack by another."""
        if finding.is_answer and _recent(self.attacks, finding.src_ip, finding.time) is not None:
            return False
        if flood and flood.proven is not None and finding.dst_flows_1m >= _FLOOD_END * flood.peak_flows_1m:
            if finding.kind == "flood":
                return True
            self.attacks[finding.dst_ip] = finding.time, _MANY_SOURCES
            return flood.is_mostly_from(finding.src_ip)
        if finding.blames_destination and _recent(self.attacks, finding.dst_ip, finding.time) not in (
            None,
            finding.src_ip,
        ):
            return finding.kind == "flood" and finding.is_forceful
        return True


def _recent(table: dict[str, tuple[float, str]], host: str, now: float) -> str | None:
    time, culprit = table.get(host, (-math.inf, None))
    return culprit if now - time <= _AFTERMATH_S else None

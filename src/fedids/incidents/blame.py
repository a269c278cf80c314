"""Telling an attacker from the bystanders whose flows are flagged only because of it."""

import math

from fedids.detection.findings import Finding
from fedids.features.windows import WINDOWS_S
from fedids.incidents.case import Case

_AFTERMATH_S = max(WINDOWS_S.values())
_FLOOD_END = 0.25
"""A flood is over once its victim's flows fall to this share of their peak."""
_MANY_SOURCES = ""


class Blame:
    """Remembers whose scan or flood still fills a host's windows, and so gets its ordinary peers flagged."""

    def __init__(self) -> None:
        self._attacks: dict[str, tuple[float, str]] = {}

    def is_fair(self, finding: Finding, flood: Case | None) -> bool:
        """Whether a finding counts against its subject. `flood` is the case, if any, on its flow's destination."""
        is_fair = finding.kind == "scan" or self._is_fair(finding, flood)
        if is_fair and finding.is_heavy and finding.kind != "flood":
            self._attacks[finding.dst_ip] = finding.time, finding.src_ip
        return is_fair

    def forget(self, now: float) -> None:
        self._attacks = {host: attack for host, attack in self._attacks.items() if now - attack[0] <= _AFTERMATH_S}

    def _is_fair(self, finding: Finding, flood: Case | None) -> bool:
        if finding.is_answer and self._attacker(finding.src_ip, finding.time) is not None:
            return False
        if flood and flood.proven is not None and finding.dst_flows_1m >= _FLOOD_END * flood.peak_flows_1m:
            if finding.kind == "flood":
                return True
            self._attacks[finding.dst_ip] = finding.time, _MANY_SOURCES
            return flood.is_mostly_from(finding.src_ip)
        if finding.blames_destination and self._attacker(finding.dst_ip, finding.time) not in (None, finding.src_ip):
            return finding.kind == "flood" and finding.is_forceful
        return True

    def _attacker(self, host: str, now: float) -> str | None:
        time, attacker = self._attacks.get(host, (-math.inf, None))
        return attacker if now - time <= _AFTERMATH_S else None

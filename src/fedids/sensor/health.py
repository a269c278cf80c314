"""Proof that the sensor is alive: a report each minute, and warnings when it looks blind or noisy."""

import logging
from collections import Counter, deque
from dataclasses import dataclass

from fedids.text import percent

REPORT_S = 60.0

_RECENT_REPORTS = 60
_TELLING_FLOWS = 50
"""So many flows more or fewer than expected are no accident."""
_LONGEST_SILENCE = 10
_TOO_NOISY, _TOO_QUIET = 5, 0.1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Vitals:
    """`counts` are totals since the start. `stale_files` are those that changed and could not be loaded."""

    counts: Counter[str]
    budget: float
    model_sha256: str
    model_age_s: float
    stale_files: int
    is_state_kept: bool = True


class Health:
    """Warns when a trouble begins and notes when it ends, so that the log does not fill with repeats."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._before: Counter[str] = Counter()
        self._minutes: deque[Counter[str]] = deque(maxlen=_RECENT_REPORTS)
        self._silent_minutes = 0
        self._is_silent = self._has_drifted = False

    def check(self, vitals: Vitals) -> None:
        """Report, and look for trouble. Call once a minute."""
        self._minutes.append(minute := self.report(vitals))
        recent = sum(self._minutes, Counter[str]())
        self._check_silence(_heard(minute), recent["flows"] / len(self._minutes))
        self._check_drift(recent["flows"] - recent["silenced"], recent["flagged"] - recent["silenced"], vitals.budget)

    def report(self, vitals: Vitals) -> Counter[str]:
        """Log and return the counts since the last report."""
        minute, self._before = vitals.counts - self._before, vitals.counts
        share = percent(minute["flagged"] / minute["flows"] if minute["flows"] else None)
        _log.info(
            f"Health: {minute['flows']:,} flows, {minute['flagged']:,} flagged ({share}), "
            f"{minute['silenced']:,} silenced, {minute['incidents']:,} new incidents, "
            f"{minute['drops']:,} kernel drops, {minute['evictions']:,} evictions, "
            f"{minute['unreadable']:,} unreadable; "
            f"model {vitals.model_sha256[:12]} is {vitals.model_age_s / 86_400:.1f} days old."
        )
        if minute["drops"]:
            _log.warning(f"The kernel dropped {minute['drops']:,} packets. Mirror less traffic, or follow Zeek's log.")
        if minute["unreadable"] > _heard(minute):
            _log.warning(f"Most of what comes from {self._source} is unreadable. Is it the right source?")
        return minute

    def _check_silence(self, heard: int, usual_flows: float) -> None:
        minutes = self._silent_minutes = 0 if heard else self._silent_minutes + 1
        if heard and self._is_silent:
            self._is_silent = False
            _log.info(f"Traffic from {self._source} is back.")
        elif not self._is_silent and (minutes >= _LONGEST_SILENCE or minutes * usual_flows >= _TELLING_FLOWS):
            self._is_silent = True
            _log.warning(f"No traffic from {self._source} for {minutes} min. Check the link, the mirror or the logger.")

    def _check_drift(self, flows: int, flagged: int, budget: float) -> None:
        expected = budget * flows
        is_far = not _TOO_QUIET * expected <= flagged <= _TOO_NOISY * expected
        has_drifted = is_far and abs(flagged - expected) >= _TELLING_FLOWS
        if has_drifted and not self._has_drifted:
            cause = "Unless incidents explain it" if flagged > expected else "The detector may be missing attacks"
            _log.warning(
                f"{percent(flagged / flows)} of recent flows are flagged, and the budget is {percent(budget)}. "
                f"{cause}: run `fedids calibrate` on recent traffic."
            )
        elif self._has_drifted and not has_drifted:
            _log.info("The flagged share is near the budget again.")
        self._has_drifted = has_drifted


def _heard(minute: Counter[str]) -> int:
    """A plant whose connections stay open logs commands all day, and hardly a flow."""
    return max(minute["flows"], minute["records"]) + minute["packets"]

"""Proof that the sensor is alive: a report each minute, and warnings when it looks blind or noisy."""

import logging
from collections import Counter, deque
from dataclasses import dataclass

from fedids.text import percent, printable

REPORT_S = 60.0

_RECENT_REPORTS = 60
_TELLING_FLOWS = 50
"""So many flows more or fewer than expected are no accident."""
_LONGEST_SILENCE = 10
_TOO_NOISY, _TOO_QUIET = 5, 0.1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Vitals:
    """A live sensor's health at one moment.

    `counts` are totals since the start. `stale_files` are those that changed and could not be loaded.
    """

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
        self.minutes: deque[Counter[str]] = deque(maxlen=_RECENT_REPORTS)
        self._silent_minutes = 0
        self._silence = self._drift = ""
        self._losses: list[str] = []

    def check(self, vitals: Vitals) -> None:
        """Report, and look for trouble. Call once a minute."""
        self.minutes.append(minute := self.report(vitals))
        recent = sum(self.minutes, Counter[str]())
        self._check_silence(_heard(minute), recent["flows"] / len(self.minutes))
        self._check_drift(recent["flows"] - recent["silenced"], recent["flagged"] - recent["silenced"], vitals.budget)

    def troubles(self, vitals: Vitals) -> list[str]:
        """The warnings that still hold."""
        stale = "A file has changed and cannot be loaded, so its last good version is in use. The log says which."
        unkept = "The sensor cannot keep its state, so a restart loses its evidence and may repeat alerts."
        texts = (
            self._silence,
            *self._losses,
            self._drift,
            stale * bool(vitals.stale_files),
            unkept * (not vitals.is_state_kept),
        )
        return [printable(text) for text in texts if text]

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
        self._losses = []
        if minute["drops"]:
            self._losses.append(
                f"The kernel dropped {minute['drops']:,} packets. Mirror less traffic, or follow Zeek's log."
            )
        if minute["unreadable"] > _heard(minute):
            self._losses.append(f"Most of what comes from {self._source} is unreadable. Is it the right source?")
        for loss in self._losses:
            _log.warning(loss)
        return minute

    def _check_silence(self, heard: int, usual_flows: float) -> None:
        minutes = self._silent_minutes = 0 if heard else self._silent_minutes + 1
        if heard and self._silence:
            self._silence = ""
            _log.info(f"Traffic from {self._source} is back.")
        elif not self._silence and (minutes >= _LONGEST_SILENCE or minutes * usual_flows >= _TELLING_FLOWS):
            self._silence = (
                f"No traffic from {self._source} for {minutes} min. Check the link, the mirror or the logger."
            )
            _log.warning(self._silence)

    def _check_drift(self, flows: int, flagged: int, budget: float) -> None:
        expected = budget * flows
        is_far = not _TOO_QUIET * expected <= flagged <= _TOO_NOISY * expected
        has_drifted = is_far and abs(flagged - expected) >= _TELLING_FLOWS
        if has_drifted and not self._drift:
            cause = "Unless incidents explain it" if flagged > expected else "The detector may be missing attacks"
            self._drift = (
                f"{percent(flagged / flows)} of recent flows are flagged, and the budget is {percent(budget)}. "
                f"{cause}: run `fedids calibrate` on recent traffic."
            )
            _log.warning(self._drift)
        elif self._drift and not has_drifted:
            self._drift = ""
            _log.info("The flagged share is near the budget again.")


def _heard(minute: Counter[str]) -> int:
    """A plant whose connections stay open logs commands all day, and hardly a flow."""
    return max(minute["flows"], minute["records"]) + minute["packets"]

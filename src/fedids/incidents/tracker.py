"""Groups findings by host and kind, and opens an incident when chance no longer explains them.

Flows are taken one at a time, so the incidents do not depend on where batches are cut.
"""

import heapq
import math
from itertools import count, groupby, islice

import polars as pl

from fedids.detection.detectors.flood import is_flood
from fedids.detection.findings import Finding, Kind
from fedids.incidents.blame import Blame
from fedids.incidents.case import BURST_S, ENOUGH, Case, Odds
from fedids.incidents.incident import Incident

Key = tuple[str, Kind]

QUIET_S = 1800.0
"""An incident closes after this long without fresh proof."""

_HOLD_S: dict[Kind, float] = {"scan": 1.0, "flood": 1.0, "anomaly": 30.0}
"""The wait between proof and report. The first flows of a scan or a flood look like anomalies."""
_MOST_CASES = 20_000


class Tracker:
    """Each method returns the incidents that it opened or closed, in that order."""

    def __init__(self) -> None:
        self._cases: dict[Key, Case] = {}
        self._held: list[tuple[float, int, Case]] = []
        self._turns = count()
        self._blame = Blame()
        self._reports: list[Incident] = []
        self._now = self._swept = -math.inf
        self._odds, self._model_sha256 = Odds(0, 0, 0), ""

    @property
    def now(self) -> float:
        """The traffic's clock, in epoch seconds."""
        return self._now

    def add(self, findings: pl.DataFrame, flows: pl.DataFrame, budget: float, model_sha256: str) -> list[Incident]:
        """Take a batch's findings, from a model with this false-alarm budget. Flows without one weigh against them."""
        self._odds, self._model_sha256 = Odds.at(budget), model_sha256
        by_row = {row: list(own) for row, own in groupby(map(Finding._make, findings.iter_rows()), lambda own: own.row)}
        for row, time, source, target, is_scanning in flows[
            "row", "time", "src_ip", "dst_ip", "is_scanning"
        ].iter_rows():
            if time != self._now:
                self._advance(time)
            if row in by_row:
                for finding in by_row[row]:
                    self._weigh(finding)
            else:
                self._weigh_passed((source, "scan" if is_scanning else "anomaly"), target)
                self._weigh_passed((target, "flood"), target)
        return self._take_reports()

    def wait(self, seconds: float) -> list[Incident]:
        """Let time pass without flows."""
        if self._now > -math.inf:
            self._advance(self._now + seconds)
        return self._take_reports()

    def flush(self) -> list[Incident]:
        """Close everything, as at the end of a file."""
        for _, _, case in sorted(self._held):
            self._open(case, self._now)
        for case in list(self._cases.values()):
            self._close(case, self._now)
        return self._take_reports()

    def _weigh(self, finding: Finding) -> None:
        if not self._blame.is_fair(finding, self._cases.get((finding.dst_ip, "flood"))) or finding.is_allowed:
            return
        case = self._cases.get((finding.subject, finding.kind)) or self._begin(finding)
        case.weigh(self._odds.flagged * finding.strength, self._now, finding.repeats)
        case.note(finding, self._model_sha256)
        if case.evidence >= ENOUGH and (case.kind != "flood" or is_flood(case.burst_flagged, len(case.peers))):
            self._prove(case)
        elif case.proven is None:
            case.supported = self._now

    def _weigh_passed(self, key: Key, target: str) -> None:
        if case := self._cases.get(key):
            case.weigh(self._odds.passed if target == case.worst.dst_ip else self._odds.elsewhere, self._now)
            if not case.evidence and case.proven is None:
                del self._cases[key]

    def _begin(self, finding: Finding) -> Case:
        host, kind = finding.subject, finding.kind
        early = self._cases.get((host, "anomaly"))
        if kind == "scan" and early and not early.id and self._now - early.supported <= BURST_S:
            case = self._cases.pop((host, "anomaly"))
            case.kind, case.proven, case.burst_began = kind, None, -math.inf
        else:
            if len(self._cases) >= _MOST_CASES:
                self._make_room()
            case = Case(host, kind, self._now, finding, self._model_sha256)
        self._cases[host, kind] = case
        return case

    def _prove(self, case: Case) -> None:
        case.supported = self._now
        if case.proven is None:
            case.proven = self._now
            heapq.heappush(self._held, (self._now + _HOLD_S[case.kind], next(self._turns), case))

    def _advance(self, now: float) -> None:
        while self._held and self._held[0][0] <= now:
            due, _, case = heapq.heappop(self._held)
            self._open(case, due)
        self._now = now
        if abs(now - self._swept) >= BURST_S:
            self._swept = now
            for case in sorted(self._cases.values(), key=lambda case: case.supported):
                if now - case.supported > QUIET_S:
                    self._close(case, case.supported + QUIET_S)
            self._blame.forget(now)

    def _open(self, case: Case, now: float) -> None:
        if case.id or case.proven is None or self._cases.get((case.host, case.kind)) is not case:
            return
        flood = self._cases.get((max(case.peers, key=case.peers.__getitem__), "flood"))
        is_part = flood and flood.proven is not None and flood.proven >= case.began
        if case.kind == "anomaly" and flood and is_part and not flood.is_mostly_from(case.host):
            del self._cases[case.host, case.kind]  # The flood has counted these flows too.
        else:
            self._reports.append(case.report("open", now))

    def _close(self, case: Case, now: float) -> None:
        self._open(case, now)
        self._cases.pop((case.host, case.kind), None)
        if case.id:
            self._reports.append(case.report("closed", now))

    def _make_room(self) -> None:
        """Drop the weaker half of the cases."""
        weakest = sorted(
            self._cases.values(), key=lambda case: (case.proven is not None, case.evidence, case.supported)
        )
        for case in islice(weakest, _MOST_CASES // 2):
            self._close(case, self._now)

    def _take_reports(self) -> list[Incident]:
        reports, self._reports = self._reports, []
        return reports

"""Groups findings by host and kind, and opens an incident for a strong one or when chance no longer explains weak ones.

Findings are taken one at a time, so the incidents do not depend on where batches are cut.
"""

import heapq
import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import get_args

import numpy as np
import polars as pl

from fedids.detection.detectors.flood import is_flood
from fedids.detection.findings import MODEL_KINDS, Finding, Kind, each
from fedids.incidents.blame import Blame
from fedids.incidents.case import BURST_S, ENOUGH, MANY_FLOWS, Case, Odds
from fedids.incidents.incident import Incident, Status
from fedids.incidents.story import Story

QUIET_S, SITE_QUIET_S = 1800.0, 86_400.0
"""A case closes after this long without fresh proof: one of a model's flags, and one of a site's findings."""

_HOLD_S, _ANOMALY_HOLD_S = 1.0, 30.0
"""The wait between proof and report. The first flows of a scan or a flood look like anomalies."""
_MOST_CASES = 20_000
_FLOODED = " flooded"


@dataclass
class Tracker:
    """Each method returns the incidents that it opened, updated or closed, in that order.

    `now` is the traffic's clock, in epoch seconds. A late flow turns it back, which erases nothing. `alarms` is a heap
    of the times at which to look at a case again.
    """

    site: str | None = None
    now: float = -math.inf
    cases: dict[Kind, dict[str, Case]] = field(default_factory=lambda: {kind: {} for kind in get_args(Kind)})
    stories: dict[str, Story] = field(default_factory=dict)
    alarms: list[tuple[float, Kind, str]] = field(default_factory=list)
    blame: Blame = field(default_factory=Blame)

    def add(self, findings: pl.DataFrame, flows: pl.DataFrame, budget: float, model_sha256: str) -> list[Incident]:
        """Take a batch's findings, from a model with this false-alarm budget. Other flows weigh against them."""
        odds, reports = Odds.at(budget), list[Incident]()
        passed = self._passed(flows, findings)
        before = np.searchsorted(passed["row"].to_numpy(), findings["row"].to_numpy())
        waiting = zip(*(column.to_list() for column in passed.drop("row")), strict=True)
        for finding, count in zip(each(findings), np.diff(before, prepend=0).tolist(), strict=True):
            if count:
                self._weigh_passed(islice(waiting, count), odds, reports)
            if finding.time != self.now:
                self._advance(finding.time, reports)
            self._weigh(finding, odds, model_sha256, reports)
        self._weigh_passed(waiting, odds, reports)
        if flows.height and not (findings.height and findings["row"][-1] >= flows.height - 1):
            self._advance(flows["time"][-1], reports)
        self.blame.forget(self.now)
        return reports

    def wait(self, seconds: float) -> list[Incident]:
        """Let time pass without traffic."""
        reports: list[Incident] = []
        self._advance(self.now + seconds, reports)
        return reports

    def open_proven(self) -> list[Incident]:
        """Report what is proven without waiting any longer."""
        reports: list[Incident] = []
        for case in sorted((case for case in self._all_cases() if case.proven is not None), key=_report_time):
            self._open(case, self.now, reports)
        return reports

    def flush(self) -> list[Incident]:
        """Close everything, as at the end of a file."""
        cases, reports = self._all_cases(), self.open_proven()
        for case in sorted(cases, key=lambda case: case.began):
            self._close(case, self.now, reports)
        self.alarms.clear()
        return reports

    def standing(self, hosts: Container[str]) -> list[Incident]:
        """The open incidents of these hosts as they stand now, which may be more than was last reported."""
        own = ((story, self._cases_of(key)) for key, story in self.stories.items())
        return [
            replace(story).report(cases, "open", self.now, self.site) for story, cases in own if cases[0].host in hosts
        ]

    def dismiss(self, ids: Container[str]) -> list[Incident]:
        """Close these incidents now, so that whatever their hosts do next opens new ones."""
        reports: list[Incident] = []
        for case in [case for key, story in self.stories.items() if story.id in ids for case in self._cases_of(key)]:
            self._close(case, self.now, reports)
        return reports

    def _cases_of(self, story_key: str) -> list[Case]:
        return [self.cases[kind][story_key.removesuffix(_FLOODED)] for kind in self.stories[story_key].kinds]

    def _passed(self, flows: pl.DataFrame, findings: pl.DataFrame) -> pl.DataFrame:
        """The flows without a flag that can matter: those of hosts that have a case, or get one in this batch."""

        def suspects(*kinds: Kind) -> pl.Series:
            known = pl.Series([host for kind in kinds for host in self.cases[kind]], dtype=pl.String)
            return known.append(findings["subject"].filter(findings["kind"].is_in(kinds))).implode()

        matters = pl.col("src_ip").is_in(suspects("scan", "anomaly")) | pl.col("dst_ip").is_in(suspects("flood"))
        kind = pl.when("is_scanning").then(pl.lit("scan")).otherwise(pl.lit("anomaly")).alias("kind")
        return flows.filter(~pl.col("is_flagged"), matters).select("row", "time", kind, "src_ip", "dst_ip")

    def _weigh(self, finding: Finding, odds: Odds, model_sha256: str, reports: list[Incident]) -> None:
        host = self.blame.culprit(finding, self.cases["flood"].get(finding.dst_ip))
        if host is None or finding.is_allowed:
            return
        case = self.cases[finding.kind].get(host) or self._begin(host, finding, model_sha256, reports)
        if finding.strength:
            case.weigh(odds.flagged * finding.strength, self.now, finding.repeats)
        worst, was_strong = case.worst, case.is_strong
        case.note(finding, model_sha256)
        is_proven = case.evidence >= ENOUGH and (case.kind != "flood" or is_flood(case.burst_flagged, len(case.peers)))
        if is_proven or case.proven is None:
            case.supported = max(case.supported, self.now)
        if is_proven and case.proven is None:
            case.proven = self.now
            heapq.heappush(self.alarms, (_report_time(case), case.kind, host))
        elif case.is_open and (
            case.worst.operation != worst.operation or case.is_strong != was_strong or case.flows == MANY_FLOWS
        ):
            self._report(case, "updated", self.now, reports)

    def _weigh_passed(self, flows: Iterable[tuple[float, Kind, str, str]], odds: Odds, reports: list[Incident]) -> None:
        floods = self.cases["flood"]
        for time, kind, source, target in flows:
            if source in self.cases[kind] or target in floods:
                self._advance(time, reports)
                for case in filter(None, (self.cases[kind].get(source), floods.get(target))):
                    case.weigh(odds.passed if target == case.worst.dst_ip else odds.elsewhere, time)
                    if not case.evidence and case.proven is None:
                        del self.cases[case.kind][case.host]

    def _begin(self, host: str, finding: Finding, model_sha256: str, reports: list[Incident]) -> Case:
        kind, early = finding.kind, self.cases["anomaly"].get(host)
        if kind == "scan" and early and not early.is_open and self.now - early.supported <= BURST_S:
            case = self.cases["anomaly"].pop(host)
            case.kind, case.proven, case.burst_began = kind, None, -math.inf
        else:
            if len(self.alarms) >= 2 * _MOST_CASES or sum(map(len, self.cases.values())) >= _MOST_CASES:
                self._make_room(reports)
            case = Case(host, kind, self.now, finding, model_sha256, supported=self.now)
        self.cases[kind][host] = case
        heapq.heappush(self.alarms, (_closing_time(case), kind, host))
        return case

    def _advance(self, now: float, reports: list[Incident]) -> None:
        """An alarm may be left over from a case that is gone, so it is the case that says whether its time has come."""
        while self.alarms and self.alarms[0][0] <= now:
            due, kind, host = heapq.heappop(self.alarms)
            if case := self.cases[kind].get(host):
                if _report_time(case) == due:
                    self._open(case, due, reports)
                elif _closing_time(case) <= due:
                    self._close(case, due, reports)
                elif due >= case.began + QUIET_S:
                    heapq.heappush(self.alarms, (_closing_time(case), kind, host))
        self.now = now

    def _open(self, case: Case, now: float, reports: list[Incident]) -> None:
        if case.is_open or case.proven is None or self.cases[case.kind].get(case.host) is not case:
            return
        flood = self.cases["flood"].get(max(case.peers, key=case.peers.__getitem__))
        is_part = flood and flood.proven is not None and flood.proven >= case.began
        if case.kind == "anomaly" and flood and is_part and not flood.is_mostly_from(case.host):
            del self.cases[case.kind][case.host]  # The flood has counted these flows too.
            return
        case.is_open, is_new = True, _story_key(case) not in self.stories
        self.stories.setdefault(_story_key(case), Story.opened_by(case)).kinds.append(case.kind)
        self._report(case, "open" if is_new else "updated", now, reports)

    def _close(self, case: Case, now: float, reports: list[Incident]) -> None:
        self._open(case, now, reports)
        self.cases[case.kind].pop(case.host, None)
        if case.is_open:
            story = self.stories[_story_key(case)]
            story.close(case)
            if not story.kinds:
                self._report(case, "closed", now, reports)
                del self.stories[_story_key(case)]

    def _report(self, case: Case, status: Status, now: float, reports: list[Incident]) -> None:
        story = self.stories[_story_key(case)]
        cases = self._cases_of(_story_key(case))
        if status != "updated" or story.has_risen(cases):
            reports.append(story.report(cases, status, now, self.site))

    def _make_room(self, reports: list[Incident]) -> None:
        """Drop the weakest cases until half the room is free, and with them every alarm that is left over."""
        cases = sorted(self._all_cases(), key=lambda case: (case.proven is not None, case.evidence, case.supported))
        for case in cases[: -_MOST_CASES // 2]:
            self._close(case, self.now, reports)
        cases = self._all_cases()
        self.alarms = sorted(
            [(_closing_time(case), case.kind, case.host) for case in cases]
            + [
                (_report_time(case), case.kind, case.host)
                for case in cases
                if case.proven is not None and not case.is_open
            ]
        )

    def _all_cases(self) -> list[Case]:
        return [case for cases in self.cases.values() for case in cases.values()]


def _story_key(case: Case) -> str:
    """What is done to a host is another story than what it does."""
    return case.host + _FLOODED if case.kind == "flood" else case.host


def _report_time(case: Case) -> float:
    return math.inf if case.proven is None else case.proven + (_ANOMALY_HOLD_S if case.kind == "anomaly" else _HOLD_S)


def _closing_time(case: Case) -> float:
    return case.supported + (QUIET_S if case.kind in MODEL_KINDS else SITE_QUIET_S)

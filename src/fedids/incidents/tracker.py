"""Groups flagged flows by host and kind, and opens an incident when chance no longer explains them.

Flows are taken one at a time, so the incidents do not depend on where batches are cut.
"""

import heapq
import math
from itertools import count, islice

import polars as pl

from fedids.features.windows import WINDOWS_S
from fedids.incidents.case import BURST_S, ENOUGH, Case, Odds
from fedids.incidents.clues import MANY, Clue, clues
from fedids.incidents.incident import Incident, Kind
from fedids.traffic.flows import LATENESS_S

Key = tuple[str, Kind]

QUIET_S = 1800.0
"""An incident closes after this long without fresh proof."""

_HOLD_S: dict[Kind, float] = {"scan": 1.0, "flood": 1.0, "anomaly": 30.0}
"""The wait between proof and report. The first flows of a scan or a flood look like anomalies."""
_CROWD_FLOWS, _TORRENT_FLOWS = 20, 600
"""A flood is this many flagged flows in a minute: from many sources, or from any."""
_EBB = 0.25
"""A flood is over once its victim's flows fall to this share of their peak."""
_AFTERMATH_S = max(WINDOWS_S.values())
_MOST_CASES = 20_000
_LATE_FLOWS = 20


class Tracker:
    """Each method returns the incidents that it opened or closed, in that order."""

    def __init__(self) -> None:
        self._cases: dict[Key, Case] = {}
        self._held: list[tuple[float, int, Case]] = []
        self._turns = count()
        self._besieged: dict[str, tuple[float, str]] = {}
        self._reports: list[Incident] = []
        self._now = self._next_sweep = -math.inf
        self._waiting: list[Clue] = []
        self._odds, self._model_sha256 = Odds(0, 0, 0), ""

    @property
    def now(self) -> float:
        """The traffic's clock, in epoch seconds."""
        return self._now

    def add(self, judged: pl.DataFrame, budget: float, model_sha256: str) -> list[Incident]:
        """Take flows in event order, as a model with this false-alarm budget judged them."""
        self._odds, self._model_sha256 = Odds.at(budget), model_sha256
        for clue in clues(judged):
            # A few late flows count as of now. Many in a row mean that the clock was set back, or had jumped ahead.
            self._waiting.append(clue)
            if clue.time >= self._now - LATENESS_S:
                self._weigh_waiting()
            elif len(self._waiting) > _LATE_FLOWS:
                self._close_all()
                self._weigh_waiting()
        return self._take_reports()

    def wait(self, seconds: float) -> list[Incident]:
        """Let time pass without flows."""
        self._weigh_waiting()
        if self._now > -math.inf:
            self._advance(self._now + seconds)
        return self._take_reports()

    def flush(self) -> list[Incident]:
        """Close everything, as at the end of a file."""
        self._weigh_waiting()
        self._close_all()
        return self._take_reports()

    def _weigh_waiting(self) -> None:
        for clue in self._waiting:
            if clue.time > self._now:
                self._advance(clue.time)
            if clue.is_flagged:
                self._accuse(clue)
            else:
                self._excuse((clue.src_ip, "scan" if clue.is_scanning else "anomaly"), clue)
                self._excuse((clue.dst_ip, "flood"), clue)
        self._waiting.clear()

    def _accuse(self, clue: Clue) -> None:
        for key in self._suspects(clue):
            if clue.is_heavy and key[1] != "flood":
                self._besieged[clue.dst_ip] = self._now, clue.src_ip
            if clue.is_allowed:
                continue
            case = self._cases.get(key) or self._begin(key, clue)
            case.weigh(self._odds.flagged * clue.strength, self._now, clue.volleys)
            case.note(clue, self._model_sha256)
            if case.evidence >= ENOUGH and (case.kind != "flood" or _is_flood(case)):
                self._prove(case)
            elif case.proven is None:
                case.supported = self._now

    def _suspects(self, clue: Clue) -> list[Key]:
        """The cases that a flagged flow counts in."""
        source: Key = clue.src_ip, "scan" if clue.is_scanning else "anomaly"
        victim: Key = clue.dst_ip, "flood"
        if clue.is_scanning:
            return [source]
        if clue.is_answer and self._besieger(clue.src_ip):
            return []
        flood = self._cases.get(victim)
        if flood and flood.proven is not None and clue.dst_flows_1m >= _EBB * flood.peak_flows_1m:
            self._besieged[clue.dst_ip] = self._now, "a crowd"
            return [source, victim] if _is_main_source(clue.src_ip, flood) else [victim]
        if clue.blames_destination and self._besieger(clue.dst_ip) not in (None, clue.src_ip):
            return [victim] if clue.is_forceful else []
        return [source, victim]

    def _excuse(self, key: Key, clue: Clue) -> None:
        if case := self._cases.get(key):
            case.weigh(self._odds.passed if clue.dst_ip == case.worst.dst_ip else self._odds.elsewhere, self._now)
            if not case.evidence and case.proven is None:
                del self._cases[key]

    def _besieger(self, host: str) -> str | None:
        """Whose scan or flood still fills this host's windows, and so gets its ordinary peers flagged."""
        time, attacker = self._besieged.get(host, (-math.inf, None))
        return attacker if self._now - time <= _AFTERMATH_S else None

    def _begin(self, key: Key, clue: Clue) -> Case:
        host, kind = key
        early = self._cases.get((host, "anomaly"))
        if kind == "scan" and early and not early.id and self._now - early.supported <= BURST_S:
            case = self._cases.pop((host, "anomaly"))
            case.kind, case.proven, case.burst_began = kind, None, -math.inf
        else:
            if len(self._cases) >= _MOST_CASES:
                self._make_room()
            case = Case(host, kind, self._now, clue, self._model_sha256)
        self._cases[key] = case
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
        if now >= self._next_sweep:
            self._next_sweep = now + BURST_S
            for case in sorted(self._cases.values(), key=lambda case: case.supported):
                if now - case.supported > QUIET_S:
                    self._close(case, case.supported + QUIET_S)
            self._besieged = {host: siege for host, siege in self._besieged.items() if now - siege[0] <= _AFTERMATH_S}

    def _open(self, case: Case, now: float) -> None:
        if case.id or case.proven is None or self._cases.get((case.host, case.kind)) is not case:
            return
        flood = self._cases.get((max(case.peers, key=case.peers.__getitem__), "flood"))
        is_part = flood and flood.proven is not None and flood.proven >= case.began
        if case.kind == "anomaly" and flood and is_part and not _is_main_source(case.host, flood):
            del self._cases[case.host, case.kind]  # The flood has counted these flows too.
        else:
            self._reports.append(case.report("open", now))

    def _close(self, case: Case, now: float) -> None:
        self._open(case, now)
        self._cases.pop((case.host, case.kind), None)
        if case.id:
            self._reports.append(case.report("closed", now))

    def _close_all(self) -> None:
        for _, _, case in sorted(self._held):
            self._open(case, self._now)
        for case in list(self._cases.values()):
            self._close(case, self._now)
        self._held.clear()
        self._besieged.clear()
        self._now = self._next_sweep = -math.inf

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


def _is_main_source(host: str, flood: Case) -> bool:
    """A host that floods another alone is probably infected, and gets an incident of its own."""
    return 2 * flood.peers.get(host, 0) > flood.flows


def _is_flood(case: Case) -> bool:
    return case.burst_flagged >= (_CROWD_FLOWS if len(case.peers) >= MANY else _TORRENT_FLOWS)

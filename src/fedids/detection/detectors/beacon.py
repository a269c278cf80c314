"""A beacon: a device calls a new peer on the internet again and again, at regular or jittered intervals."""

from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row, remember
from fedids.detection.findings import findings
from fedids.site.conversations import CONVERSATION
from fedids.site.networks import INTERNET, LOCAL, subnet_of


class Rhythm(NamedTuple):
    """So many `calls`, with a period in this range and nearly all gaps within the `jitter` of it."""

    calls: int
    periods_s: tuple[float, float]
    jitter: float


_QUICK, _SLOW = Rhythm(30, (0, 900), 0.8), Rhythm(12, (240, 3600), 0.3)
"""Fewer calls must be more regular and further apart. Any PC makes such calls, so for it they are a change."""
_SAME_CALL_S, _SHORTEST_RUN_S = 2, 600
_REGULAR_SHARE, _SAME_PACE = 0.8, 3
_CALL = (
    "client",
    "service",
    "dst_ip",
    "start",
    "duration_s",
    "continued",
    "is_learned",
    "usual_period",
    "is_industrial",
)


def period_of(times: list[float], rhythm: Rhythm = _QUICK) -> float | None:
    """The usual gap between the latest calls, if they keep the rhythm."""
    if len(times) < rhythm.calls:
        return None
    gaps = [after - before for before, after in pairwise(sorted(times)[-rhythm.calls :])]
    usual, (shortest_s, longest_s) = median(gaps), rhythm.periods_s
    is_regular = sum(abs(gap - usual) <= rhythm.jitter * usual for gap in gaps) >= _REGULAR_SHARE * len(gaps)
    return usual if is_regular and shortest_s <= usual <= longest_s else None


@dataclass
class Beacons:
    """Finds beacons, and remembers calls from batch to batch.

    `calls` has a device's first and latest calls to a new peer, and `usual` when it last used a learned one.

    `renamed` has since when DNS gives a new peer for a name that the site has learned: an old service that has moved.
    """

    calls: dict[str, list[float]] = field(default_factory=dict)
    usual: dict[str, float] = field(default_factory=dict)
    renamed: dict[str, float] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        habits, names = observed.habits, observed.traffic.names
        for ip, time in names.filter(has_row(names, habits["names"], "name"))["ip", "time"].iter_rows():
            remember(self.renamed, ip, self.renamed.get(ip, time))
        # Time servers come from pools, and are asked like clockwork.
        flows = observed.traffic.flows.filter(
            pl.col("name").ne_missing("ntp"), pl.col("service") != "icmp", client_zone=LOCAL, server_zone=INTERNET
        )
        if flows.is_empty():
            return findings(flows, "beacon")
        learned = [ip for ip in flows["dst_ip"].unique() if subnet_of(ip) in habits.internet_subnets]
        usual_period = (pl.col("last") - pl.col("first")) / (pl.col("connections") - 1)
        periods = (
            habits["conversations"]
            .filter(pl.col("connections") > 1, server=INTERNET)
            .select(*CONVERSATION, usual_period=usual_period)
        )
        flows = flows.join(periods, CONVERSATION, "left", maintain_order="left").with_columns(
            is_learned=pl.col("dst_ip").is_in(learned),
            is_industrial=pl.col("client").is_in(observed.roles.industrial.implode()),
        )
        beats = [(place, *beat) for place, call in enumerate(flows[_CALL].iter_rows()) if (beat := self._beat(*call))]
        schema = {"place": pl.UInt32, "began": pl.Float64, "period": pl.Float64, "is_change": pl.Boolean}
        flows = flows.with_row_index("place").join(
            pl.DataFrame(beats, schema, orient="row"), "place", maintain_order="left"
        )
        return findings(flows, "beacon", start="began", service="service", amount="period", is_change="is_change")

    def _beat(
        self,
        client: str,
        service: str,
        peer: str,
        time: float,
        duration_s: float,
        continued: bool,
        is_learned: bool,
        usual_period: float | None,
        is_industrial: bool,
    ) -> tuple[float, float, bool] | None:
        """If a flow is a call of a beacon: when that began, its period, and whether it looks harmless."""
        habit, key = f"{client} {service}", f"{client} {service} {peer}"
        if is_learned or self.renamed.get(peer, time + 1) <= time:
            remember(self.usual, habit, max(time + duration_s, self.usual.get(habit, 0)))
            return None
        began, *calls = self.calls.get(key, [time])
        if continued or (calls and abs(time - calls[-1]) < _SAME_CALL_S):
            return None
        if calls and time - calls[-1] > 2 * _SLOW.periods_s[1]:
            began, calls = time, []
        calls = [*calls[1 - _QUICK.calls :], time]
        remember(self.calls, key, [began, *calls])
        quick = period_of(calls)
        if time - began < _SHORTEST_RUN_S or not (period := quick or period_of(calls, _SLOW)):
            return None
        has_left_the_old_peer = self.usual.get(habit, 0) < calls[0]
        has_moved = has_left_the_old_peer and usual_period is not None and usual_period <= _SAME_PACE * period
        return began, period, has_moved or not (quick or is_industrial)

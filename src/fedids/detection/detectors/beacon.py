"""A beacon: a device calls a new peer on the internet again and again, at regular or jittered intervals."""

from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row, remember
from fedids.detection.findings import findings
from fedids.site.conversations import CONVERSATION
from fedids.site.networks import INTERNET, LOCAL, subnet_of

CALLS = 30
_SAME_CALL_S = 2
_SHORTEST_RUN_S, _LONGEST_PERIOD_S = 600, 900
_JITTER, _REGULAR_SHARE = 0.8, 0.8
_SAME_PACE = 3
_CALL = ("client", "service", "dst_ip", "start", "duration_s", "continued", "is_learned", "usual_period")


def period_of(times: list[float]) -> float | None:
    """The usual gap between calls, if nearly all gaps are within the jitter of it."""
    gaps = [after - before for before, after in pairwise(sorted(times))]
    usual = median(gaps)
    is_regular = sum(abs(gap - usual) <= _JITTER * usual for gap in gaps) >= _REGULAR_SHARE * len(gaps)
    return usual if is_regular and usual <= _LONGEST_PERIOD_S else None


@dataclass
class Beacons:
    """`calls` has a device's first and latest calls to a new peer, and `usual` when it last used a learned one.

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
            is_learned=pl.col("dst_ip").is_in(learned)
        )
        beats = [(place, *beat) for place, call in enumerate(flows[_CALL].iter_rows()) if (beat := self._beat(*call))]
        schema = {"place": pl.UInt32, "began": pl.Float64, "period": pl.Float64, "has_moved": pl.Boolean}
        flows = flows.with_row_index("place").join(
            pl.DataFrame(beats, schema, orient="row"), "place", maintain_order="left"
        )
        return findings(flows, "beacon", start="began", service="service", amount="period", is_change="has_moved")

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
    ) -> tuple[float, float, bool] | None:
        """If a flow is a call of a beacon: when that began, its period, and whether it is an old habit moved."""
        habit, key = f"{client} {service}", f"{client} {service} {peer}"
        if is_learned or self.renamed.get(peer, time + 1) <= time:
            remember(self.usual, habit, max(time + duration_s, self.usual.get(habit, 0)))
            return None
        began, *calls = self.calls.get(key, [time])
        if continued or (calls and abs(time - calls[-1]) < _SAME_CALL_S):
            return None
        if calls and time - calls[-1] > 2 * _LONGEST_PERIOD_S:
            began, calls = time, []
        calls = [*calls[1 - CALLS :], time]
        remember(self.calls, key, [began, *calls])
        if len(calls) < CALLS or time - began < _SHORTEST_RUN_S or not (period := period_of(calls)):
            return None
        has_left_the_old_peer = self.usual.get(habit, 0) < calls[0]
        return began, period, has_left_the_old_peer and usual_period is not None and usual_period <= _SAME_PACE * period

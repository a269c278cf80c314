"""A beacon: a device calls a new peer on the internet again and again, at regular or jittered intervals."""

from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import Any

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row
from fedids.detection.findings import findings
from fedids.site.networks import INTERNET, LOCAL, subnet_of

CALLS = 30
_SAME_CALL_S = 2
_SHORTEST_RUN_S, _LONGEST_PERIOD_S = 600, 900
_JITTER, _REGULAR_SHARE = 0.6, 0.8
_MOST_WATCHED = 20_000


def period_of(times: list[float]) -> float | None:
    """The usual gap between calls, if nearly all gaps are within the jitter of it."""
    gaps = [after - before for before, after in pairwise(sorted(times))]
    usual = median(gaps)
    is_regular = sum(abs(gap - usual) <= _JITTER * usual for gap in gaps) >= _REGULAR_SHARE * len(gaps)
    return usual if is_regular and usual <= _LONGEST_PERIOD_S else None


@dataclass
class Beacons:
    """`calls` has the latest calls of a device to a new peer, and `usual` when it last used a learned one on a service.

    `renamed` are new peers that DNS gave for a name that the site has learned: the same service at another address.
    """

    calls: dict[str, list[float]] = field(default_factory=dict)
    began: dict[str, float] = field(default_factory=dict)
    usual: dict[str, float] = field(default_factory=dict)
    renamed: dict[str, float] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        habits, names = observed.habits, observed.traffic.names
        for ip, time in names.filter(has_row(names, habits["names"], "name"))["ip", "time"].iter_rows():
            _remember(self.renamed, ip, self.renamed.get(ip, time))
        flows = observed.traffic.flows.with_columns(is_known=observed.is_known)
        flows = flows.filter(~pl.col("continued"), pl.col("use") != "upkeep", client_zone=LOCAL, server_zone=INTERNET)
        subnets = set(habits["internet_peers"]["subnet"])
        learned = [ip for ip in flows["dst_ip"].unique() if subnet_of(ip) in subnets]
        flows = flows.with_row_index("place").with_columns(is_learned=pl.col("dst_ip").is_in(learned))
        beats = []
        for place, client, service, peer, start, is_learned, is_known in flows[
            "place", "client", "service", "dst_ip", "start", "is_learned", "is_known"
        ].iter_rows():
            if is_learned or self.renamed.get(peer, start + 1) <= start:
                _remember(self.usual, f"{client} {service}", start)
            elif period := self._call(key := f"{client} {service} {peer}", start):
                # A device that has left its old peer for this one has only been sent to another address.
                has_moved = is_known and self.usual.get(f"{client} {service}", 0) < self.calls[key][0]
                beats.append((place, period, self.began[key], has_moved))
        schema = {"place": pl.UInt32, "period": pl.Float64, "began": pl.Float64, "has_moved": pl.Boolean}
        flows = flows.join(pl.DataFrame(beats, schema, orient="row"), "place", maintain_order="left")
        return findings(flows, "beacon", start="began", service="service", amount="period", is_change="has_moved")

    def _call(self, key: str, time: float) -> float | None:
        calls = self.calls.get(key, [])
        if calls and abs(time - calls[-1]) < _SAME_CALL_S:
            return None
        if not calls or time - calls[-1] > 2 * _LONGEST_PERIOD_S:
            calls = []
            _remember(self.began, key, time)
        _remember(self.calls, key, calls := [*calls[-CALLS + 1 :], time])
        return (
            period_of(calls)
            if len(calls) == CALLS and time - self.began.setdefault(key, time) >= _SHORTEST_RUN_S
            else None
        )


def _remember(table: dict[str, Any], key: str, value: Any) -> None:
    """Past the limit, forget the key that was touched longest ago."""
    table.pop(key, None)
    table[key] = value
    if len(table) > _MOST_WATCHED:
        del table[next(iter(table))]

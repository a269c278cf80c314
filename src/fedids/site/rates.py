"""What is counted of a device over time. Learning keeps each count's peak, and detection compares with that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from fedids.site.conversations import FLOOD_SOURCES, SiteTraffic, may_be_forged
from fedids.site.networks import INTERNET, LOCAL

FAR_BEYOND = 5
"""A total stands out at this many times its peak."""
_MOST_KEYS = 50_000


class Measure(NamedTuple):
    """`rows` gives records with a `key` and an `amount`, which are totalled over each `window_s` of the clock.

    A total is never remarked on below `floor`.
    """

    window_s: int
    floor: float
    rows: Callable[[SiteTraffic], pl.DataFrame]


def _share_in(window_s: int) -> pl.Expr:
    """A log has one row for a whole connection, of which only so much can fall in a window."""
    return window_s / pl.col("duration_s").clip(lower_bound=window_s)


def _flows(traffic: SiteTraffic) -> pl.DataFrame:
    """All but the lone packets of a flood from forged addresses, which add up to nothing for any one of them."""
    return traffic.flows.filter(~may_be_forged() | (pl.col("src_packets") != 1))


def _connections(traffic: SiteTraffic) -> pl.DataFrame:
    """A device's own by service, and those that reach it from a few peers on the internet. A flood has many."""
    is_own = (pl.col("client_zone") == LOCAL) & ((pl.col("src_packets") > 0) | pl.col("is_established"))
    is_few = pl.col("dst_peers_1m") < FLOOD_SOURCES
    is_inbound = (pl.col("client_zone") == INTERNET) & (pl.col("server_zone") == LOCAL) & is_few
    key = pl.when(is_own).then(pl.col("client") + " " + pl.col("service")).otherwise("server")
    return _flows(traffic).filter(is_own | is_inbound, continued=False).with_columns(key=key, amount=1)


def _packets(traffic: SiteTraffic) -> pl.DataFrame:
    flows = _flows(traffic).filter(use="industrial", client_zone=LOCAL)
    return flows.with_columns(
        key=pl.col("client") + " " + pl.col("service"), amount=pl.col("src_packets") * _share_in(600)
    )


def _bytes(traffic: SiteTraffic) -> pl.DataFrame:
    key = pl.col("client") + " " + pl.col("server_zone")
    return (
        _flows(traffic).filter(client_zone=LOCAL).with_columns(key=key, amount=pl.col("src_ip_bytes") * _share_in(3600))
    )


def _orders(traffic: SiteTraffic) -> pl.DataFrame:
    """Commands that change something."""
    orders = traffic.commands.filter(pl.col("operation").is_in(["write", "control", "program"]))
    return orders.with_columns(key="client", amount=1)


def _arp(traffic: SiteTraffic) -> pl.DataFrame:
    """Requests and announcements. A host that is flooded with requests answers them all, and is not to blame."""
    is_unasked = (pl.col("via") == "arp-request") | (pl.col("via") == "arp-reply") & (pl.col("ip") == pl.col("peer"))
    return traffic.claims.filter(is_unasked).with_columns(key="mac", amount=1)


def _replies(traffic: SiteTraffic) -> pl.DataFrame:
    """The ARP replies that a host gets, less its requests."""
    is_reply = pl.col("via") == "arp-reply"
    arp = traffic.claims.filter(is_reply | (pl.col("via") == "arp-request"), pl.col("ip") != pl.col("peer"))
    return arp.filter(~pl.col("ip").str.contains(":")).with_columns(
        key=pl.when(is_reply).then("peer").otherwise("ip"), amount=pl.when(is_reply).then(1).otherwise(-1)
    )


MEASURES = {
    "connections": Measure(600, 100, _connections),
    "packets": Measure(600, 3000, _packets),
    "bytes": Measure(3600, 10e6, _bytes),
    "writes": Measure(600, 600, _orders),
    "arp": Measure(60, 200, _arp),
    "replies": Measure(60, 200, _replies),
}


@dataclass
class Totals:
    """Running totals that carry over from batch to batch: for each measure and key, its latest window and total."""

    carried: dict[str, dict[str, tuple[int, float]]] = field(default_factory=dict)

    def add(self, name: str, traffic: SiteTraffic) -> pl.DataFrame:
        """A measure's rows, each with the `total` of its key in its window so far."""
        measure, carried = MEASURES[name], self.carried.setdefault(name, {})
        rows = measure.rows(traffic).with_columns(window=(pl.col("time") // measure.window_s).cast(pl.Int64))
        if rows.is_empty():
            return rows.with_columns(total=0.0)
        before = [(key, *carried[key]) for key in rows["key"].unique() if key in carried]
        earlier = pl.DataFrame(before, {"key": pl.String, "window": pl.Int64, "total": pl.Float64}, orient="row")
        rows = rows.join(earlier, ["key", "window"], "left", maintain_order="left").with_columns(
            total=pl.col("total").fill_null(0) + pl.col("amount").cum_sum().over("key", "window")
        )
        latest = rows["key", "window", "total"].sort("window", maintain_order=True).unique("key", keep="last")
        for key, window, total in latest.iter_rows():
            if key not in carried or carried[key][0] <= window:
                carried[key] = window, total
        if len(carried) > _MOST_KEYS:  # as in a flood from forged addresses, whose totals are the smallest
            self.carried[name] = dict(sorted(carried.items(), key=lambda item: item[1])[-_MOST_KEYS // 10 :])
        return rows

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
_IS_FROM_LOCAL = pl.col("client_zone") == LOCAL


class Measure(NamedTuple):
    """A total whose peak a site learns, such as the bytes that a device sends in an hour.

    `rows` gives records with a `key` and an `amount`, which are totalled over each `window_s` of the clock.

    A record without a key is not counted. A total is never remarked on below `floor`.
    """

    window_s: int
    floor: float
    rows: Callable[[SiteTraffic], pl.DataFrame]


def _client_and(column: str) -> pl.Expr:
    return pl.concat_str("client", column, separator=" ")


def _share_in(window_s: int) -> pl.Expr:
    """A log has one row for a whole connection, of which only so much can fall in a window."""
    return window_s / pl.col("duration_s").clip(lower_bound=window_s)


def _flows(traffic: SiteTraffic, is_counted: pl.Expr, key: pl.Expr, amount: pl.Expr | int) -> pl.DataFrame:
    """The lone packets of a flood from forged addresses add up to nothing for any one of them, and never count."""
    key = pl.when(is_counted, ~may_be_forged() | (pl.col("src_packets") != 1)).then(key)
    return traffic.flows.with_columns(key=key, amount=amount)


def _connections(traffic: SiteTraffic) -> pl.DataFrame:
    """A device's own by service, and those that reach it from a few peers on the internet. A flood has many."""
    is_own = _IS_FROM_LOCAL & ((pl.col("src_packets") > 0) | pl.col("is_established"))
    is_few = pl.col("dst_peers_1m") < FLOOD_SOURCES
    is_inbound = (pl.col("client_zone") == INTERNET) & (pl.col("server_zone") == LOCAL) & is_few
    key = pl.when(is_own).then(_client_and("service")).otherwise("server")
    return _flows(traffic, (is_own | is_inbound) & ~pl.col("continued"), key, 1)


def _packets(traffic: SiteTraffic) -> pl.DataFrame:
    is_counted = _IS_FROM_LOCAL & (pl.col("use") == "industrial")
    return _flows(traffic, is_counted, _client_and("service"), pl.col("src_packets") * _share_in(600))


def _bytes(traffic: SiteTraffic) -> pl.DataFrame:
    return _flows(traffic, _IS_FROM_LOCAL, _client_and("server_zone"), pl.col("src_ip_bytes") * _share_in(3600))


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

    def add(self, name: str, traffic: SiteTraffic, is_wanted: pl.Expr) -> pl.DataFrame:
        """Those of a measure's rows whose `total`, that of their key in their window so far, is wanted."""
        measure, carried = MEASURES[name], self.carried.setdefault(name, {})
        records = measure.rows(traffic)
        if not records["key"].count():
            return records.clear().with_columns(total=0.0)
        window = (pl.col("time") // measure.window_s).cast(pl.Int64)
        rows = records.select("key", "amount", window=window).with_row_index().drop_nulls("key")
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
        wanted = rows.filter(is_wanted)
        return records[wanted["index"]].with_columns(wanted["total"])

"""A site's habits, as a few small tables. Learning more merges rows into them, and each keeps to a limit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import polars as pl

from fedids.site.networks import INTERNET, PRIVATE

WHOLE_SITE = ""
"""In `presence`, the device that stands for all of them."""
MINUTE_S = 60
_PROXIED_ADDRESSES = 5


class Table(NamedTuple):
    """How one table of habits is merged and limited.

    Rows with equal `keys` are merged, and `values` names the function for each other column. Past `most` rows, those
    that are not `recurring` go first, so that a flood cannot push out what a site always does.
    """

    keys: Mapping[str, type[pl.DataType]]
    values: Mapping[str, tuple[type[pl.DataType], str]]
    most: int
    recurring: pl.Expr = pl.lit(True)

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(
            dict(self.keys) | {name: dtype for name, (dtype, _) in self.values.items()} | {"last": pl.Float64}
        )

    def merged(self, *parts: pl.DataFrame) -> pl.DataFrame:
        rows = pl.concat(part.select(self.schema.names()).cast(self.schema) for part in parts)
        values = (getattr(pl.col(name), how)() for name, (_, how) in self.values.items())
        rows = rows.sort("last", maintain_order=True).group_by(*self.keys).agg(*values, pl.max("last"))
        return (
            rows.with_columns(recurring=self.recurring)
            .sort("recurring", "last", *self.keys)
            .tail(self.most)
            .drop("recurring")
        )


def _texts(*names: str) -> dict[str, type[pl.DataType]]:
    return dict.fromkeys(names, pl.String)


_FIRST = {"first": (pl.Float64, "min")}
_RECURS = pl.col("last") - pl.col("first") > 10 * MINUTE_S
TABLES = {
    # A device is named after the first address that it had, and keeps that name when it gets another.
    "addresses": Table(_texts("ip"), {"device": (pl.String, "last"), **_FIRST}, 50_000, _RECURS),
    # A frame from any address on the internet stands under the address "internet".
    "macs": Table(_texts("mac", "ip", "via"), {}, 100_000, pl.col("via") != "frame"),
    "names": Table(_texts("ip", "name"), {}, 100_000),
    # A client or a server is a device, "internet" or "multicast".
    "conversations": Table(
        _texts("client", "server", "service"),
        {"answered": (pl.Int8, "max"), "connections": (pl.Int64, "sum"), **_FIRST},
        200_000,
        _RECURS,
    ),
    "internet_peers": Table(_texts("subnet"), {}, 50_000),
    "commands": Table(_texts("client", "server", "protocol", "operation") | {"function": pl.Int32}, _FIRST, 100_000),
    "peaks": Table(_texts("measure", "key"), {"peak": (pl.Float64, "max")}, 200_000),
    # In how many slots of time of each length a device was heard.
    "presence": Table(
        _texts("device") | {"slot_s": pl.Int32}, {"slots": (pl.Int64, "sum")}, 150_000, pl.col("slots") > 2
    ),
    # The stretches of traffic that were learned, so that none counts twice.
    "stretches": Table(_texts("fingerprint"), {}, 20_000),
}


@dataclass(frozen=True)
class Habits:
    """All that a site has learned.

    `networks` are the local ones, and are added to by learning unless the user has set them.

    `baseline` is the site's own novelty baseline, as `detection` packs it. A sensor goes on learning until the
    traffic's time is `learning_until`.
    """

    name: str = ""
    networks: tuple[str, ...] = PRIVATE
    networks_are_set: bool = False
    baseline: str = ""
    learning_until: float | None = None
    tables: Mapping[str, pl.DataFrame] = field(
        default_factory=lambda: {name: table.schema.to_frame() for name, table in TABLES.items()}, repr=False
    )

    def __getitem__(self, table: str) -> pl.DataFrame:
        return self.tables[table]

    def extended(self, **rows: pl.DataFrame) -> Self:
        """The same with more rows in some tables."""
        return replace(
            self, tables={**self.tables, **{name: TABLES[name].merged(self[name], rows[name]) for name in rows}}
        )

    @cached_property
    def hours(self) -> float:
        """How much traffic was learned: the minutes in which there was any."""
        return float(self["presence"].filter(device=WHOLE_SITE, slot_s=MINUTE_S)["slots"].sum()) / 60

    @cached_property
    def devices(self) -> pl.Series:
        return self["addresses"]["device"].unique()

    @cached_property
    def gateways(self) -> frozenset[str]:
        """The MACs that plainly speak for others: for the internet, or by proxy ARP."""
        is_proxy = (~pl.col("is_leased") & ~pl.col("is_forwarded")).sum() >= _PROXIED_ADDRESSES
        return self._macs_with(is_proxy | (pl.col("ip") == INTERNET).any())

    @cached_property
    def routers(self) -> frozenset[str]:
        """The gateways, and MACs that send for addresses which they never claim, such as a host of virtual machines."""
        is_forwarding = (pl.len() > 1) & pl.col("is_forwarded").any() & ~pl.col("is_leased").any()
        return self.gateways | self._macs_with(is_forwarding | ((~pl.col("is_leased")).sum() >= _PROXIED_ADDRESSES))

    def _macs_with(self, condition: pl.Expr) -> frozenset[str]:
        """The condition is on all of a MAC's IPv4 addresses."""
        ipv4 = self["macs"].filter(~pl.col("ip").str.contains(r":|^169\.254\."))
        addresses = ipv4.group_by("mac", "ip").agg(
            is_forwarded=(pl.col("via") == "frame").all(), is_leased=(pl.col("via") == "dhcp").any()
        )
        return frozenset(addresses.filter(condition.over("mac"))["mac"])

    @cached_property
    def device_at(self) -> dict[str, str]:
        return dict(self["addresses"]["ip", "device"].iter_rows())

    @cached_property
    def renamed(self) -> dict[str, str]:
        """The part of `device_at` for addresses that are not their device's name."""
        return {ip: device for ip, device in self.device_at.items() if ip != device}

    @cached_property
    def address_of(self) -> dict[str, str]:
        """Each device's latest address, IPv4 if it has one."""
        return dict(self["addresses"].sort(~pl.col("ip").str.contains(":"), "last")["device", "ip"].iter_rows())

    @cached_property
    def internet_subnets(self) -> frozenset[str]:
        return frozenset(self["internet_peers"]["subnet"])

    @cached_property
    def device_with(self) -> dict[str, str]:
        """The device of each MAC that was the last to use an IPv4 address. A lease outranks any other claim."""
        claims = self["macs"].filter(~pl.col("mac").is_in(self.routers), ~pl.col("ip").str.contains(":"))
        claims = claims.filter(pl.col("last") == pl.max("last").over("ip")).sort(pl.col("via") == "dhcp", "last")
        return {mac: self.device_at[ip] for mac, ip in claims["mac", "ip"].iter_rows() if ip in self.device_at}

    @cached_property
    def dhcp_clients(self) -> frozenset[str]:
        return frozenset(self["macs"].filter(via="dhcp")["mac"])

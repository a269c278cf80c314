"""What each device is to the others, as far as its habits show."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from fedids.site.conversations import use_of_service
from fedids.site.habits import MINUTE_S, WHOLE_SITE, Habits
from fedids.site.networks import INTERNET, MULTICAST

_STEADY_SHARE, _STEADY_SLOTS = 0.98, 24


@dataclass(frozen=True)
class Roles:
    """Each device's roles, worked out from a site's habits.

    Upkeep, such as DNS, NTP and announcements, is what every device does, and makes none a client or a server.
    """

    habits: Habits

    @cached_property
    def conversations(self) -> pl.DataFrame:
        return self.habits["conversations"].with_columns(use=use_of_service(pl.col("service")))

    @cached_property
    def work(self) -> pl.DataFrame:
        """The conversations that are not upkeep."""
        return self.conversations.filter(pl.col("use") != "upkeep", pl.col("server") != MULTICAST)

    @cached_property
    def clients(self) -> pl.Series:
        return self.work["client"].unique()

    @cached_property
    def servers(self) -> pl.Series:
        return self.work.filter(answered=1)["server"].unique()

    @cached_property
    def only_servers(self) -> pl.Series:
        return self.servers.filter(~self.servers.is_in(self.clients.implode()))

    @cached_property
    def industrial(self) -> pl.Series:
        """The devices at either end of an industrial protocol."""
        talks = self.work.filter(use="industrial", answered=1)
        return pl.concat([talks["client"], talks["server"]]).unique()

    @cached_property
    def online(self) -> pl.Series:
        """The devices that contact the internet."""
        return self.conversations.filter(server=INTERNET)["client"].unique()

    @cached_property
    def steady(self) -> dict[str, int]:
        """The devices that are heard in nearly every slot of time, each with the shortest such slot in minutes."""
        presence = self.habits["presence"]
        whole = presence.filter(device=WHOLE_SITE).select("slot_s", whole="slots")
        steady = presence.join(whole, "slot_s").filter(
            pl.col("device") != WHOLE_SITE,
            pl.col("slots") >= _STEADY_SLOTS,
            pl.col("slots") >= _STEADY_SHARE * pl.col("whole"),
        )
        return dict(steady.group_by("device").agg(pl.min("slot_s") // MINUTE_S).sort("device").iter_rows())

    @cached_property
    def owners(self) -> dict[str, str]:
        """The MAC of each address: the latest to claim it, or else to send from it, and a router only if no other."""
        macs, is_router = self.habits["macs"], pl.col("mac").is_in(self.habits.routers)
        macs = macs.filter(~is_router | (pl.col("via") != "frame")).sort(~is_router, pl.col("via") != "frame", "last")
        return dict(macs["ip", "mac"].iter_rows())

    @cached_property
    def addresses(self) -> dict[str, str]:
        """The latest address of each MAC that is a device's own."""
        return {mac: self.habits.address_of[device] for mac, device in self.habits.device_with.items()}

    @cached_property
    def on_link(self) -> frozenset[str]:
        """The addresses that are claimed on the sensor's own link, and not only heard through some router."""
        return frozenset(self.habits["macs"].filter(pl.col("via") != "frame")["ip"])

    @cached_property
    def fixed_addresses(self) -> frozenset[str]:
        """Those that pass to no other device: all where there is no DHCP, and else routers' and industrial devices'."""
        habits, industrial = self.habits, set(self.industrial)
        return frozenset(
            ip
            for ip, mac in self.owners.items()
            if not habits.dhcp_clients or mac in habits.routers or habits.device_at.get(ip) in industrial
        )

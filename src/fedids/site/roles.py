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
    """Upkeep, such as DNS, NTP and announcements, is what every device does, and makes none a client or a server."""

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

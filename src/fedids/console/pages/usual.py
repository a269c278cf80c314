"""What a site has learned of one device, as its page and its incidents' pages show it."""

from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from fedids.console.sites import Site
from fedids.site.inventory import Device

_MOST_PEERS = 4
_COMMAND = "protocol", "function", "operation"


@dataclass(frozen=True)
class Usual:
    """One device's habits.

    `device` is None if it was never learned.

    Each of `talks` stands for the peers with which it has one service and the same commands. Work comes before upkeep.
    """

    device: Device | None
    talks: list[dict[str, Any]]

    @classmethod
    def of(cls, site: Site, address: str) -> Self:
        key = site.inventory.device_at(address)
        commands = (
            site.inventory.habits["commands"]
            .filter(involves(key))
            .sort(_COMMAND)
            .group_by("client", "server")
            .agg(commands=pl.struct(_COMMAND), use=pl.lit("industrial"))
        )
        talks = (
            site.inventory.conversations.filter(involves(key))
            .join(commands, ["client", "server", "use"], "left")
            .with_columns(peer=pl.when(client=key).then("server").otherwise("client"))
            .sort(-pl.col("connections"), "peer")
            .group_by("service", "use", "commands", "answered", is_client=pl.col("client") == key, maintain_order=True)
            .agg(pl.sum("connections"), peers=pl.col("peer").head(_MOST_PEERS), peer_count=pl.len())
            .sort(pl.col("use") == "upkeep", -pl.col("connections"), "service", maintain_order=True)
        )
        return cls(site.device_at(address), talks.rows(named=True))


def involves(device: str) -> pl.Expr:
    return (pl.col("client") == device) | (pl.col("server") == device)

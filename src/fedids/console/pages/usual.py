"""What a site has learned of one device, as its page and its incidents' pages show it."""

from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from fedids.console.sites import Site
from fedids.site.inventory import Device

_MOST_CONVERSATIONS = 50


@dataclass(frozen=True)
class Usual:
    """`device` is None if it was never learned. `conversations` are the busiest, work before upkeep, of `total`."""

    device: Device | None
    conversations: list[dict[str, Any]]
    total: int

    @classmethod
    def of(cls, site: Site, address: str) -> Self:
        inventory = site.inventory
        key = inventory.device_at(address)
        own = inventory.conversations.filter(involves(key))
        commands = inventory.habits["commands"].filter(involves(key)).sort("function")
        shown = own.sort(pl.col("use") == "upkeep", -pl.col("connections"), "client", "server", "service")
        commands = commands.group_by("client", "server").agg(commands=pl.struct("protocol", "function", "operation"))
        shown = shown.head(_MOST_CONVERSATIONS).join(commands, ["client", "server"], "left", maintain_order="left")
        shown = shown.with_columns(
            pl.when(use="industrial").then("commands"),
            peer=pl.when(client=key).then("server").otherwise("client"),
            is_client=pl.col("client") == key,
        )
        return cls(inventory.devices.get(key), shown.rows(named=True), own.height)


def involves(device: str) -> pl.Expr:
    return (pl.col("client") == device) | (pl.col("server") == device)

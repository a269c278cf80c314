"""A site's habits as the pages use them, kept in memory until they or the user's decisions change."""

from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from threading import Lock, Timer
from typing import Self

import polars as pl

from fedids.site.database import Revisions, revisions
from fedids.site.file import load_to_show
from fedids.site.habits import TABLES, Habits
from fedids.site.inventory import Device, devices_of
from fedids.site.networks import LOCAL, MULTICAST, subnet_of, zones
from fedids.site.roles import Roles

_MOST_ROWS_AT_ONCE, _DELAY_S = 5000, 0.2


@dataclass(frozen=True)
class Inventory:
    """A site's devices and conversations, ready for the pages.

    `devices` are in order of address, by the name that the habits have for each. `words` are what a search finds.
    """

    habits: Habits
    devices: dict[str, Device]
    words: dict[str, str]
    places: pl.DataFrame
    conversations: pl.DataFrame

    @classmethod
    def of(cls, habits: Habits) -> Self:
        devices = {habits.device_at[device.address]: device for device in devices_of(habits)}
        words = {
            key: " ".join((*own.addresses, *own.macs, *own.names, *own.services, *own.uses)).casefold()
            for key, own in devices.items()
        }
        subnets = [(key, subnet_of(device.address)) for key, device in devices.items()]
        places = pl.DataFrame(subnets, {"device": pl.String, "subnet": pl.String}, orient="row")
        return cls(habits, devices, words, places, Roles(habits).conversations.filter(pl.col("server") != MULTICAST))

    def device_at(self, address: str) -> str:
        """An address that was not learned is a device of its own."""
        return self.habits.device_at.get(address, address)

    def ends(self, addresses: set[str]) -> dict[str, str]:
        """What each address is in a conversation: a device, "internet" or "multicast". A MAC stands for itself."""
        ips = pl.Series([address for address in addresses if is_ip(address)], dtype=pl.String)
        outside = {ip: zone for ip, zone in zip(ips, zones(ips, self.habits.networks), strict=True) if zone != LOCAL}
        return {address: outside.get(address) or self.device_at(address) for address in addresses}


class LatestInventory:
    """A large site takes long to load. That is left until its page is out, and pages meanwhile show the one before."""

    def __init__(self, path: Path) -> None:
        self._path, self._loading = path, Lock()
        self._revision = self._revision_now()
        self._inventory = Inventory.of(load_to_show(path))

    def get(self) -> Inventory:
        is_small = sum(table.height for table in self._inventory.habits.tables.values()) <= _MOST_ROWS_AT_ONCE
        if self._revision_now() != self._revision and self._loading.acquire(blocking=is_small):
            if is_small:
                self._load()
            else:
                Timer(_DELAY_S, self._load).start()
        return self._inventory

    def _load(self) -> None:
        try:
            revision, habits, before = self._revision_now(), load_to_show(self._path), self._inventory.habits
            is_same = habits.networks == before.networks and all(habits[name].equals(before[name]) for name in TABLES)
            self._inventory, self._revision = self._inventory if is_same else Inventory.of(habits), revision
        finally:
            self._loading.release()

    def _revision_now(self) -> Revisions:
        """A sensor's own writes leave it as it is."""
        return revisions(self._path)._replace(any="")


def is_ip(text: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(text))
    return False

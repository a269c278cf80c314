"""A site's habits as the pages use them, kept in memory until the habits change."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from threading import Lock
from typing import Self

import polars as pl

from fedids.site.database import revisions
from fedids.site.file import load
from fedids.site.habits import Habits
from fedids.site.inventory import Device, devices_of
from fedids.site.networks import LOCAL, MULTICAST, subnet_of, zones
from fedids.site.roles import Roles

_PATIENCE_S = 0.08


@dataclass(frozen=True)
class Inventory:
    """`devices` are in order of address, by the name that the habits have for each. `words` are what a search finds."""

    habits: Habits
    devices: dict[str, Device]
    words: dict[str, str]
    places: pl.DataFrame
    conversations: pl.DataFrame

    @classmethod
    def load(cls, path: Path) -> Self:
        habits = load(path)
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
    """A large site takes long to load, so that is done in the background, and pages meanwhile show the one before."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._loader = path, Lock(), ThreadPoolExecutor(1)
        self._revision = self._awaited = revisions(path).habits
        self._inventory = Inventory.load(path)
        self._loading: Future[Inventory] | None = None

    def get(self) -> Inventory:
        with self._lock:
            if self._loading is None and (revision := revisions(self._path).habits) != self._revision:
                self._loading, self._awaited = self._loader.submit(Inventory.load, self._path), revision
                wait([self._loading], _PATIENCE_S)
            if self._loading and self._loading.done():
                loaded, self._loading = self._loading, None
                self._inventory, self._revision = loaded.result(), self._awaited
            return self._inventory


def is_ip(text: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(text))
    return False

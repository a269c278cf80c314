"""Which device is behind an address, as DHCP moves devices about."""

from dataclasses import dataclass, field

import polars as pl

from fedids.site.habits import Habits

_MOST_MOVED = 50_000


@dataclass
class Leases:
    """The addresses that have moved since the habits were learned.

    `devices` gives the device at each such address, and `macs` the device of each MAC that moved. A device keeps its
    habits at an address that DHCP gave it. It also keeps them at an unused address that it took by itself, if it is a
    DHCP client or the address is IPv6. An address that DHCP gives to another MAC is another device, which is named
    after that MAC.
    """

    devices: dict[str, str] = field(default_factory=dict)
    macs: dict[str, str] = field(default_factory=dict)

    def follow(self, claims: pl.DataFrame, habits: Habits) -> "Directory":
        """Take in a batch's claims of local addresses, and give the directory for that batch."""
        before, moves = habits.renamed | self.devices, []
        claims = claims.filter((pl.col("via") != "frame") | pl.col("ip").str.contains(":"))
        claims = claims.filter(pl.struct("mac", "via").rle_id().over("ip").diff().over("ip").fill_null(1) != 0)
        for time, mac, ip, via in claims["time", "mac", "ip", "via"].iter_rows():
            holder = self.devices.get(ip) or habits.device_at.get(ip)
            device = self._device(mac, ip, via, holder, habits)
            if device and device != holder and len(self.devices) < _MOST_MOVED:
                self.devices[ip] = self.macs[mac] = device
                moves.append((time, ip, device))
        return Directory(
            before, pl.DataFrame(moves, {"time": pl.Float64, "ip": pl.String, "device": pl.String}, orient="row")
        )

    def _device(self, mac: str, ip: str, via: str, holder: str | None, habits: Habits) -> str | None:
        """The device that has an address after a claim, if the claim settles that."""
        if mac in habits.routers:
            return None
        own = habits.device_with.get(mac) or self.macs.get(mac)
        if via == "dhcp":
            has_other_mac = holder in habits.device_with.values() or holder in self.macs.values()
            return own or (mac if holder and has_other_mac else holder or ip)
        if holder:
            return None
        if ":" in ip:
            return own
        return own if mac in habits.dhcp_clients else None if own else ip


@dataclass(frozen=True)
class Directory:
    """The device of each address as a batch began, and the `moves` within it."""

    devices: dict[str, str]
    moves: pl.DataFrame

    def look_up(self, addresses: pl.Series, times: pl.Series) -> pl.Series:
        """An address that is not known is a device of its own."""
        renamed = {ip: device for ip, device in self.devices.items() if ip != device}
        devices = addresses.replace(renamed) if renamed else addresses
        if self.moves.is_empty():
            return devices
        asked = pl.DataFrame({"ip": addresses, "time": times}).with_row_index().sort("time")
        moved = asked.join_asof(self.moves.sort("time"), on="time", by="ip", check_sortedness=False).sort("index")
        return moved["device"].fill_null(devices)

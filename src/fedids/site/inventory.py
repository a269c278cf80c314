"""A site's devices, as an engineer would list them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address

import polars as pl

from fedids.site.conversations import service_name
from fedids.site.habits import Habits
from fedids.site.networks import MULTICAST
from fedids.site.roles import Roles


@dataclass(frozen=True)
class Device:
    """One device of a site.

    `address` is the latest of its `addresses`. `role` is "client", "server", "both", or "none" if it only does upkeep,
    such as DNS. `services` are those that it offers and `uses` those that it is a client of. `peers` are addresses, or
    "internet". `names` come from the traffic, and `given_name` and `importance` from the user.
    """

    address: str
    addresses: list[str]
    macs: list[str]
    names: list[str]
    role: str
    services: list[str]
    uses: list[str]
    peers: list[str]
    commands: list[str]
    first_seen: datetime
    last_seen: datetime
    given_name: str = ""
    importance: str = "normal"


def devices_of(habits: Habits) -> list[Device]:
    """In the order of their addresses."""
    addresses, roles, latest = habits["addresses"], Roles(habits), habits.address_of
    talks = habits["conversations"].filter(pl.col("server") != MULTICAST, pl.col("service") != "icmp")
    own_macs = habits["macs"].filter(~pl.col("mac").is_in(habits.routers) | (pl.col("via") != "frame"))
    commands = habits["commands"].with_columns(command=pl.col("protocol") + " " + pl.col("operation"))
    lists = {
        "addresses": _by(addresses, "device", "ip"),
        "macs": _by(own_macs.join(addresses, "ip"), "device", "mac"),
        "names": _by(habits["names"].join(addresses, "ip"), "device", "name"),
        "services": _by(talks.filter(pl.col("service").str.contains("/"), answered=1), "server", "service"),
        "uses": _by(talks, "client", "service"),
        "peers": _by(
            pl.concat([talks["client", "server"], talks.select(client="server", server="client")]), "client", "server"
        ),
        "commands": _by(commands, "client", "command"),
    }
    clients, servers, devices = set(roles.clients), set(roles.servers), []
    for device, first, last in addresses.group_by("device").agg(pl.min("first"), pl.max("last")).iter_rows():
        own = {name: by_device.get(device, []) for name, by_device in lists.items()}
        own |= {name: list(map(service_name, own[name])) for name in ("services", "uses")}
        own["peers"] = [latest.get(peer, peer) for peer in own["peers"]]
        role = ("none", "client", "server", "both")[(device in clients) + 2 * (device in servers)]
        times = {"first_seen": datetime.fromtimestamp(first, UTC), "last_seen": datetime.fromtimestamp(last, UTC)}
        devices.append(Device(latest[device], role=role, **own, **times))  # type: ignore[arg-type]
    return sorted(devices, key=lambda device: (":" in device.address, int(ip_address(device.address))))


def _by(rows: pl.DataFrame, key: str, value: str) -> dict[str, list[str]]:
    return dict(rows.group_by(key).agg(pl.col(value).unique().sort()).iter_rows())

"""Traffic in a site's own terms: which device talks to which, in what zone, on what service."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from fedids.site.habits import Habits
from fedids.site.leases import Directory, Leases
from fedids.site.networks import INTERNET, LOCAL, MULTICAST, zones
from fedids.traffic.flows import due_ms, is_established
from fedids.traffic.records import Records
from fedids.traffic.services import SERVICES

CONVERSATION = ("client", "server", "service")
PING = "ping"
FLOOD_SOURCES = 10
_EPHEMERAL_PORTS, _UNPRIVILEGED_PORTS = 32768, 1024
_NO_ENDS = pl.DataFrame(schema=dict.fromkeys(("client_zone", "client", "server_zone", "server"), pl.String))
_ECHO_REQUESTS = (8, 128)
_HAS_PORTS = pl.col("protocol").is_in(["tcp", "udp"])
_NAMES = {port: service.name for service in SERVICES for port in service.ports}
_INDUSTRIAL = """modbus s7 dnp3 iec-104 ethernet-ip bacnet opc-ua ads fins melsec profinet ethercat hart-ip fieldbus-hse
    ge-srtp codesys pcworx dlms knx niagara-fox"""
_LOGIN = "ssh telnet desktop winrm windows"
_UPKEEP = "dns dhcp ntp ptp discovery"
_NETBIOS = (137, 138, 139)
_USE_BY_NAME = {
    name: use
    for use, names in {"industrial": _INDUSTRIAL, "login": _LOGIN, "upkeep": _UPKEEP}.items()
    for name in names.split()
}
_USES = {port: _USE_BY_NAME.get(name, "other") for port, name in _NAMES.items()} | dict.fromkeys(_NETBIOS, "upkeep")
"""A "login" gives control of a host, and "upkeep" is what any host does to find its way about a network."""


@dataclass(frozen=True)
class SiteTraffic:
    """Records with a `client` and a `server`, each a device, "internet" or "multicast", and the zone of each.

    Flows have a `service` such as "tcp/502", with its `name` and `use` from the table of services. Claims are those of
    local addresses, and have their `device`; `outside_macs` are the MACs that sent for the internet.
    """

    flows: pl.DataFrame
    commands: pl.DataFrame
    tunnels: pl.DataFrame
    claims: pl.DataFrame
    outside_macs: pl.DataFrame
    names: pl.DataFrame

    @classmethod
    def of(cls, records: Records, habits: Habits, leases: Leases) -> Self:
        claims = records.claims.with_columns(zone=zones(records.claims["ip"], habits.networks))
        outside = claims.filter(zone=INTERNET, via="frame").unique("mac", keep="last")
        claims = _without_proxy_replies(claims.filter(zone=LOCAL), habits)
        directory = leases.follow(claims, habits)
        flows = records.flows if "time" in records.flows else records.flows.with_columns(time=due_ms() / 1000)
        return cls(
            _with_services(_with_ends(flows, "start", habits, directory)),
            _with_ends(records.commands, "time", habits, directory),
            _with_ends(records.tunnels, "time", habits, directory),
            claims.with_columns(device=directory.look_up(claims["ip"], claims["time"])),
            outside,
            records.names,
        )


def _without_proxy_replies(claims: pl.DataFrame, habits: Habits) -> pl.DataFrame:
    """A reply on behalf of another MAC counts, as its sender's claim, only if the site knows that it is untrue."""
    if not claims["named"].count():
        return claims
    ip, macs = pl.col("ip"), habits["macs"]
    is_true = (pl.col("named") + ip).is_in((macs["mac"] + macs["ip"]).implode())
    return claims.filter(pl.col("named").is_null() | ip.is_in(macs["ip"].implode()) & ~is_true)


def _with_ends(rows: pl.DataFrame, time: str, habits: Habits, directory: Directory) -> pl.DataFrame:
    if rows.is_empty():
        return rows.hstack(_NO_ENDS)
    ends: dict[str, pl.Series] = {}
    for end, address in (("client", "src_ip"), ("server", "dst_ip")):
        zone = zones(rows[address], habits.networks)
        if end == "server" and (may_be_broadcast := rows[address].str.ends_with(".255")).any():
            # A subnet's broadcast address is known by its look and its silence, since masks are not on the wire.
            is_unanswered = rows["dst_packets"] == 0 if "dst_packets" in rows else True
            is_datagram = rows["protocol"].is_in(["udp", "icmp", "bacnet"]) if "protocol" in rows else False
            zone = zone.set(may_be_broadcast & (zone == LOCAL) & is_unanswered & is_datagram, MULTICAST)
        ends |= {f"{end}_zone": zone, end: directory.look_up(rows[address], rows[time]).zip_with(zone == LOCAL, zone)}
    return rows.with_columns(**ends)


def _with_services(flows: pl.DataFrame) -> pl.DataFrame:
    use = use_of(pl.col("protocol"), pl.col("dst_port"))
    return flows.with_columns(service=service_of(), name=_name(), is_established=is_established(), use=use)


def service_of() -> pl.Expr:
    """Ports that are picked anew for each connection count as one, or every call and stream would be a new service."""
    protocol, port = pl.col("protocol"), pl.col("dst_port")
    is_ping = (protocol == "icmp") & pl.col("src_port").is_in(_ECHO_REQUESTS)
    is_passing = _name().is_null() & (
        port >= pl.when(protocol == "udp").then(_UNPRIVILEGED_PORTS).otherwise(_EPHEMERAL_PORTS)
    )
    number = pl.when(is_passing).then(pl.lit("high")).otherwise(port.cast(pl.String))
    return pl.when(_HAS_PORTS).then(protocol + "/" + number).when(is_ping).then(pl.lit(PING)).otherwise(protocol)


def _name() -> pl.Expr:
    return pl.when(_HAS_PORTS).then(pl.col("dst_port").replace_strict(_NAMES, default=None))


def may_be_forged() -> pl.Expr:
    """A flow that is all that its source has sent lately, to a host that many send to, as in a flood of SYNs."""
    return (pl.col("src_flows_10m") == 1) & (pl.col("dst_peers_1m") >= FLOOD_SOURCES)


def service_name(service: str) -> str:
    """For people: "modbus (tcp/502)" for "tcp/502"."""
    port = service.partition("/")[2]
    return f"{_NAMES[int(port)]} ({service})" if port.isdecimal() and int(port) in _NAMES else service


def name_of_service(service: pl.Expr) -> pl.Expr:
    """ "modbus" for "tcp/502", and null for a port that the table of services lacks."""
    return _port_of(service).replace_strict(_NAMES, default=None)


def use_of_service(service: pl.Expr) -> pl.Expr:
    return use_of(service.str.head(len("tcp")), _port_of(service))


def use_of(protocol: pl.Expr, port: pl.Expr) -> pl.Expr:
    use = port.replace_strict(_USES, default="other")
    return (
        pl.when(~protocol.is_in(["tcp", "udp"]))
        .then(pl.lit("upkeep"))
        .when(protocol == "udp", use == "login")
        .then(pl.lit("other"))
        .otherwise(use)
    )


def _port_of(service: pl.Expr) -> pl.Expr:
    return service.str.slice(len("tcp/")).cast(pl.Int32, strict=False)

"""Which addresses are a site's own, which are groups of hosts, and which are on the internet."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_network

import numpy as np
import polars as pl

from fedids.errors import FedidsError
from fedids.traffic.addresses import Networks, are_within, pack
from fedids.traffic.flows import is_established
from fedids.traffic.records import Records

LOCAL, MULTICAST, INTERNET = "local", "multicast", "internet"

PRIVATE = ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")
"""Local, unless the user says which networks are."""
_ON_LINK = ("127.0.0.0/8", "169.254.0.0/16", "::1/128", "fe80::/10")
_NO_HOST = ("0.0.0.0/8", "224.0.0.0/3", "::/128", "ff00::/8")
_MOST_INFERRED, _SERVED_PACKETS = 256, 20
_ZONES = pl.Series([INTERNET, LOCAL, MULTICAST])


def zones(addresses: pl.Series, networks: Iterable[str]) -> pl.Series:
    """`LOCAL`, `MULTICAST` or `INTERNET` for each address, given the local networks."""
    distinct = addresses.unique()
    packed = pack(distinct)
    is_local, is_group = (are_within(packed, _parsed(among)) for among in ((*networks, *_ON_LINK), _NO_HOST))
    zone = _ZONES[np.where(is_group, 2, is_local).astype(np.uint32)]
    if len(zone) and (zone == zone[0]).all():
        return zone.new_from_index(0, len(addresses))
    return addresses.replace_strict(distinct, zone, return_dtype=pl.String)


@lru_cache
def _parsed(networks: tuple[str, ...]) -> Networks:
    return tuple(map(ip_network, networks))


@lru_cache(maxsize=10_000)
def subnet_of(address: str) -> str:
    """The usual subnet around an address: a /24, or for IPv6 a /64."""
    return str(ip_network(f"{address}/{64 if ':' in address else 24}", strict=False))


def parse_networks(texts: Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(str(ip_network(part.strip())) for text in texts for part in text.split(","))
    except ValueError as error:
        raise FedidsError(f"Give a local network in a form such as 192.0.2.0/24: {error}.") from error


def infer_networks(records: Records, known: Iterable[str], is_industrial: pl.Expr) -> list[str]:
    """The subnets, beyond the known ones, that this traffic shows to be local.

    They are those whose hosts use ARP, send to a group, answer each other, or keep serving an industrial protocol.
    Where most connections still have no local end, so is the subnet that opens the most.
    """
    flows = records.flows.group_by("src_ip", "dst_ip").agg(answered=(pl.col("dst_packets") > 0).sum())
    flows = flows.with_columns(src=zones(flows["src_ip"], known), dst=zones(flows["dst_ip"], known))
    strangers = flows.filter(pl.col("src") == INTERNET, (pl.col("answered") > 0) | (pl.col("dst") == MULTICAST))
    strangers = strangers.filter(pl.col("dst") != LOCAL).with_columns(
        pl.col("src_ip", "dst_ip").map_elements(subnet_of, pl.String)
    )
    served = records.flows.filter(is_industrial, is_established(), protocol="tcp")
    plcs = served.filter(pl.sum("dst_packets").over("dst_ip") >= _SERVED_PACKETS)["dst_ip"]
    inside = pl.concat([records.claims.filter(pl.col("via") != "frame")["ip"], plcs]).unique()
    found = {
        *map(subnet_of, inside.filter(zones(inside, known) == INTERNET)),
        *strangers.filter((pl.col("dst") == MULTICAST) | (pl.col("src_ip") == pl.col("dst_ip")))["src_ip"],
    }
    unexplained = strangers.filter(~pl.col("src_ip").is_in(found), ~pl.col("dst_ip").is_in(found))
    if 2 * unexplained["answered"].sum() > flows["answered"].sum():
        found.add(unexplained.group_by("src_ip").agg(pl.sum("answered")).sort("answered", "src_ip")["src_ip"][-1])
    return sorted(found)[:_MOST_INFERRED]

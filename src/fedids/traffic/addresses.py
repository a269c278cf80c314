"""One spelling for each IP address, and matching addresses against networks."""

from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_network
from socket import AF_INET6, inet_aton, inet_ntop, inet_pton
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BeforeValidator

IPV4_PREFIX = bytes(10) + b"\xff\xff"
"""What precedes an IPv4 address where all addresses take 16 bytes."""

_IPV4_MARK = b"4" + IPV4_PREFIX
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_OCTETS = pl.Series([str(octet) for octet in range(256)])
_DOTTED = _OCTETS + "."


def spell(packed: NDArray[np.uint8]) -> pl.Series:
    """Text for (n, 16) bytes: dotted IPv4, or IPv6 in its shortest form."""
    # Indexing and `+` work on the spot, where `gather` and expressions would start Polars' engine for each few rows.
    first, second, third, last = packed[:, 12:].T.astype(np.uint32, order="C")
    text: pl.Series = _DOTTED[first] + _DOTTED[second] + _DOTTED[third] + _OCTETS[last]
    words = np.ascontiguousarray(packed).view(np.uint32)
    prefix = np.frombuffer(IPV4_PREFIX, np.uint32)
    if not len(ipv6 := np.flatnonzero((words[:, 0] | words[:, 1] != 0) | (words[:, 2] != prefix[2]))):
        return text
    addresses = packed[ipv6].view("V16").ravel().tolist()
    spelt = {address: inet_ntop(AF_INET6, address) for address in set(addresses)}
    rows = np.arange(len(text), dtype=np.uint32)
    rows[ipv6] = len(text) + np.arange(len(ipv6))
    return text.append(pl.Series([spelt[address] for address in addresses]))[rows]


def pack_ipv4(octets: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """(n, 4) bytes as the (n, 16) that `spell` takes."""
    return np.hstack([np.broadcast_to(np.frombuffer(IPV4_PREFIX, np.uint8), (len(octets), 12)), octets])


def spell_macs(packed: NDArray[np.uint8]) -> pl.Series:
    """Text for (n, 6) bytes, as 00:00:5e:00:53:01."""
    text = np.frombuffer((packed.tobytes().hex(":") + ":").encode(), np.uint8)[: packed.size * 3].reshape(-1, 18)
    return pl.Series(text[:, :17].copy().view("S17")[:, 0]).cast(pl.String)


def respell(text: pl.Series) -> pl.Series:
    """Addresses as `spell` writes them; null for what is no address."""
    others = text.filter(~text.str.contains(rf"^({_OCTET}\.){{3}}{_OCTET}$")).unique()
    return text.replace(others, pl.Series([_respell_ipv6(other) for other in others], dtype=pl.String))


def _respell_ipv6(text: str) -> str | None:
    try:
        address = IPv6Address(text)
    except ValueError:
        return None
    return str(address.ipv4_mapped or inet_ntop(AF_INET6, address.packed))


def _parse_networks(given: object) -> list[IPv4Network | IPv6Network]:
    texts = given if isinstance(given, list | tuple) else [given]
    return [ip_network(str(text).strip()) for text in texts]


Networks = Annotated[tuple[IPv4Network | IPv6Network, ...], BeforeValidator(_parse_networks)]
"""A setting that takes an address, a network in CIDR form, or a list of them."""


def in_networks(addresses: pl.Series, networks: Networks) -> pl.Series:
    """Whether each address of a flow table lies in any of the networks."""
    distinct = addresses.unique() if networks else addresses.clear()
    return addresses.is_in(distinct.filter(are_within(pack(distinct), networks)).implode())


def pack(addresses: pl.Series) -> NDArray[np.bytes_]:
    """Addresses as 17 bytes that sort in their order: a mark for the version, then the address as IPv6 has it."""
    packed = (
        b"6" + inet_pton(AF_INET6, text) if ":" in text else _IPV4_MARK + inet_aton(text)
        for text in addresses.to_list()
    )
    return np.frombuffer(b"".join(packed), "S17")


def are_within(packed: NDArray[np.bytes_], networks: Networks) -> NDArray[np.bool_]:
    inside = np.zeros(len(packed), bool)
    for network in networks:
        mark = _IPV4_MARK if network.version == 4 else b"6"
        inside |= (packed >= mark + network.network_address.packed) & (
            packed <= mark + network.broadcast_address.packed
        )
    return inside

"""What packets tell of hosts: which MAC claims an address, what an address is called, and who tunnels to whom."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.addresses import pack_ipv4, spell, spell_macs
from fedids.traffic.packets import dns
from fedids.traffic.packets.decoder import ARP_BYTES, Decoded
from fedids.traffic.packets.dhcp import Binding, Dhcp
from fedids.traffic.packets.frames import Integers, Octets, runs, u16
from fedids.traffic.packets.ip import ICMP6
from fedids.traffic.packets.links import Macs
from fedids.traffic.packets.repeats import OnceAMinute, Times
from fedids.traffic.packets.tunnels import KINDS
from fedids.traffic.records import CLAIM_COLUMNS, NAME_COLUMNS, TUNNEL_COLUMNS, Records

_IPV4_OVER_ETHERNET = np.frombuffer(b"\x08\x00\x06\x04\x00", np.uint8)
_ARP_REQUEST, _ARP_REPLY = 1, 2
_ADVERTISEMENT, _TARGET_MAC_OPTION = 136, 0x0201
_NO_IPV4 = pack_ipv4(np.zeros((1, 4), np.uint8))


class Hosts:
    """Makes the `claims`, `names` and `tunnels` of one network's packets."""

    def __init__(self) -> None:
        self._dhcp = Dhcp()
        self._senders, self._answers, self._tunnels = OnceAMinute(), OnceAMinute(), OnceAMinute()

    def read(self, decoded: Decoded, with_copies: Decoded) -> Records:
        """Senders are taken from all copies of a packet, since whoever relays it sends it under a MAC of its own."""
        bindings = list(self._dhcp.bindings(decoded))
        claims = [_arp(decoded), _advertisements(decoded), _leases(decoded, bindings), self._frames(with_copies)]
        names = [_host_names(decoded, bindings), self._dns_names(decoded)]
        tables = {"claims": claims, "names": names, "tunnels": [self._tunnel_ends(decoded.tunnelled)]}
        # Most batches have no rows of most kinds, and an empty table for each would cost more than the reading.
        found = {name: [part for part in parts if part is not None] for name, parts in tables.items()}
        return Records(**{name: _by_time(parts) for name, parts in found.items() if parts})

    def _frames(self, decoded: Decoded) -> pl.DataFrame | None:
        rows = self._senders.rows(decoded.packets["time"], decoded.mac, decoded.packets["src"]["ip"])
        first = decoded.packets.take(rows)
        return _claims(first["time"], _mac_octets(decoded.mac[rows]), first["src"]["ip"], "frame", first["dst"]["ip"])

    def _dns_names(self, decoded: Decoded) -> pl.DataFrame | None:
        found = dns.answers(decoded)
        times = decoded.packets["time"][found.rows]
        rows = self._answers.rows(times, found.addresses, found.names)
        names = found.names[rows].view(f"S{found.names.shape[1]}")[:, 0].tolist()
        return _names(times[rows], found.addresses[rows], names, "dns")

    def _tunnel_ends(self, tunnelled: NDArray[np.void]) -> pl.DataFrame | None:
        pairs = tunnelled["addresses"]
        first = tunnelled.take(self._tunnels.rows(tunnelled["time"], pairs[:, 0], pairs[:, 1], tunnelled["kind"]))
        if not len(first):
            return None
        src, dst = (spell(first["addresses"][:, side]) for side in (0, 1))
        return pl.DataFrame([first["time"].copy(), src, dst, pl.Series(KINDS).gather(first["kind"])], TUNNEL_COLUMNS)


def _arp(decoded: Decoded) -> pl.DataFrame | None:
    messages = runs(decoded.data, decoded.arp["at"], ARP_BYTES)
    keep = (messages[:, 2:7] == _IPV4_OVER_ETHERNET).all(axis=1) & np.isin(messages[:, 7], (_ARP_REQUEST, _ARP_REPLY))
    arp, messages = decoded.arp[keep], messages[keep]
    macs, is_reply = _mac_octets(arp["mac"]), messages[:, 7] == _ARP_REPLY
    ips, peers = pack_ipv4(messages[:, 14:18]), pack_ipv4(messages[:, 24:28])
    via, named = np.where(is_reply, "arp-reply", "arp-request"), np.where(is_reply[:, None], messages[:, 8:14], macs)
    return _claims(arp["time"], macs, ips, via, peers, named)


def _advertisements(decoded: Decoded) -> pl.DataFrame | None:
    """IPv6's neighbour advertisements, which do the job of ARP replies."""
    data, packets = decoded.data, decoded.packets
    rows = np.flatnonzero(packets["protocol"] == ICMP6)
    is_whole = decoded.transport[rows] + 24 <= decoded.captured_end[rows]
    rows = rows[(packets["src"]["port"][rows] == _ADVERTISEMENT) & is_whole]
    at, macs = decoded.transport[rows], _mac_octets(decoded.mac[rows])
    names_mac = (at + 32 <= decoded.captured_end[rows]) & (u16(data, at + 24) == _TARGET_MAC_OPTION)
    sent, named = packets.take(rows), np.where(names_mac[:, None], runs(data, at + 26, 6), macs)
    return _claims(sent["time"], macs, runs(data, at + 8, 16), "arp-reply", sent["dst"]["ip"], named)


def _leases(decoded: Decoded, bindings: list[Binding]) -> pl.DataFrame | None:
    leases = [binding for binding in bindings if binding.is_lease]
    acks, macs = decoded.packets.take(_rows(leases)), _octets([lease.mac for lease in leases], 6)
    return _claims(acks["time"], macs, _ips(leases), "dhcp", acks["dst"]["ip"])


def _host_names(decoded: Decoded, bindings: list[Binding]) -> pl.DataFrame | None:
    named = [binding for binding in bindings if binding.name]
    return _names(decoded.packets["time"][_rows(named)], _ips(named), [binding.name for binding in named], "dhcp")


def _rows(bindings: list[Binding]) -> Integers:
    return np.array([binding.row for binding in bindings], np.int64)


def _ips(bindings: list[Binding]) -> Octets:
    return pack_ipv4(_octets([binding.ip for binding in bindings], 4))


def _mac_octets(macs: Macs) -> Octets:
    return macs.copy().view(np.uint8).reshape(-1, 8)[:, :6]


def _octets(values: list[bytes], length: int) -> Octets:
    return np.frombuffer(b"".join(values), np.uint8).reshape(-1, length)


def _claims(
    times: Times, macs: Octets, ips: Octets, via: str | NDArray[np.str_], peers: Octets, named: Octets | None = None
) -> pl.DataFrame | None:
    """Nothing is claimed by a host that has no address yet, or on a link without MACs."""
    keep = macs.any(axis=1) & ips.any(axis=1) & (ips != _NO_IPV4).any(axis=1)
    if not keep.any():
        return None
    vias = np.broadcast_to(via, len(keep))[keep].tolist()
    senders = spell_macs(macs[keep])
    others = senders if named is None else spell_macs(named[keep])
    columns = [times[keep], senders, spell(ips[keep]), vias, spell(peers[keep]), others.set(others == senders, None)]
    return pl.DataFrame(columns, CLAIM_COLUMNS, orient="col")


def _names(times: Times, ips: Octets, names: list[bytes], via: str) -> pl.DataFrame | None:
    if not names:
        return None
    texts = [name.decode(errors="replace") for name in names]
    return pl.DataFrame([times, spell(ips), texts, [via] * len(texts)], NAME_COLUMNS, orient="col")


def _by_time(parts: list[pl.DataFrame]) -> pl.DataFrame:
    table = pl.concat(parts)
    return table[table["time"].to_numpy().argsort(kind="stable")]

"""Link, IP and transport headers to a table of packets, a whole batch at a time."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedids.traffic.flows import ACK, ICMP6_REPLIES, ICMP_REPLIES, LAST_TIME
from fedids.traffic.packets.frames import Frames, Integers, Mask, among, joined, runs, u8, u16
from fedids.traffic.packets.ip import ICMP, ICMP6, TCP, UDP, Fragments, Headers, read_headers
from fedids.traffic.packets.links import ARP, IPV4, IPV6, UNSUPPORTED, Macs, Payloads, payloads, read_macs
from fedids.traffic.packets.tunnels import OVERHEAD, Tunnels

Packets = NDArray[np.void]

END = np.dtype([("ip", "u1", 16), ("port", ">u2")])
PACKET = np.dtype(
    [("time", "f8"), ("ip_bytes", "i8"), ("src", END), ("dst", END), ("protocol", "u1"), ("tcp_flags", "u1")],
    align=True,
)
ARP_FRAME = np.dtype([("time", "f8"), ("mac", "u8"), ("at", "i8")])
"""The sender's MAC, as in `Decoded`, and the place of a whole ARP message."""
ARP_BYTES = 28
TUNNELLED = np.dtype([("time", "f8"), ("addresses", "u1", (2, 16)), ("kind", "i8")])
"""The two ends of a tunnel that a frame came through, and its place in `tunnels.KINDS`."""

MOST_TUNNELS = 4
"""How many tunnels, one inside another, are opened. A deeper one counts as a flow between its ends."""
NOT_IP, TUNNEL_OVERHEAD = "not IP", "keepalives or later fragments of a tunnel"
HARMLESS = frozenset({NOT_IP, TUNNEL_OVERHEAD})
"""The causes for skipping a frame that lose no IP packet."""

_OPPOSITE_TYPES = {
    protocol: np.array(
        [(replies | {reply: request for request, reply in replies.items()}).get(kind, -1) for kind in range(256)]
    )
    for protocol, replies in ((ICMP, ICMP_REPLIES), (ICMP6, ICMP6_REPLIES))
}
_NEEDED_BYTES = np.zeros(256, np.int64)
_NEEDED_BYTES[[TCP, UDP, ICMP, ICMP6]] = 4, 4, 2, 2


@dataclass(frozen=True)
class Decoded:
    """IP packets, and where in `data` each one's transport header begins and the packet ends.

    `captured_end` comes before `end` where a snap length or a tunnel cut the packet. A later fragment has no transport
    header, and its `transport` is its `end`. `mac` is the sender's, in the first six bytes of a number, and 0 where
    the link has none. `identification` is IP's, with a fragment's offset. `arp` and `tunnelled` have rows of their
    own, of `ARP_FRAME` and `TUNNELLED`.
    """

    packets: Packets
    data: bytes
    transport: Integers
    captured_end: Integers
    end: Integers
    mac: Macs
    identification: Integers
    arp: NDArray[np.void]
    tunnelled: NDArray[np.void]

    def take(self, rows: Integers) -> Self:
        """These rows of the IP packets."""
        names = ("packets", "transport", "captured_end", "end", "mac", "identification")
        return replace(self, **{name: getattr(self, name).take(rows) for name in names})


class Decoder:
    """Turns frames into `PACKET` rows, and counts in `skipped` the frames that give none, by cause.

    `without_flags` counts the TCP packets that were cut off before their flags. Those pass for plain ACKs.
    """

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self.without_flags = 0
        self._tunnels, self._ports = Tunnels(), Fragments()

    def decode(self, frames: Frames) -> Decoded:
        data, has_time = frames.data, (frames.time >= 0) & (frames.time < LAST_TIME)
        found, headers, tunnelled = self._innermost(frames, has_time)
        is_later, end = headers.is_later_fragment, headers.end
        protocol = np.where(is_later, 0, headers.protocol)
        keep = self._usable(found, headers, headers.transport + _NEEDED_BYTES.take(protocol), has_time)
        ports = _ports(data, headers.transport, protocol)
        self._ports.share(headers, keep, ports)
        captured_end, is_tcp = np.minimum(found.captured_end, end), protocol == TCP
        has_flags = is_tcp & (headers.transport + 14 <= captured_end)
        self.without_flags += int((keep & is_tcp & ~has_flags & (headers.transport + 14 <= end)).sum())

        packets = np.zeros(len(keep), PACKET)
        packets["time"], packets["protocol"], packets["ip_bytes"] = frames.time, headers.protocol, end - found.at
        for side, name in enumerate(("src", "dst")):
            packets[name]["ip"].view("V16")[:] = headers.addresses[:, side].view("V16")
        packets["src"]["port"], packets["dst"]["port"] = ports >> 16, ports
        packets["tcp_flags"] = np.where(has_flags, u8(data, headers.transport + 13), ACK * (headers.protocol == TCP))
        macs = read_macs(data, found.mac)
        decoded = Decoded(
            packets,
            data,
            transport=np.where(is_later, end, headers.transport),
            captured_end=captured_end,
            end=end,
            mac=macs,
            identification=headers.datagram << 16 | headers.fragment,
            arp=_arp_frames(frames, found, macs, has_time),
            tunnelled=tunnelled,
        )
        return decoded if keep.all() else decoded.take(np.flatnonzero(keep))

    def _innermost(self, frames: Frames, has_time: Mask) -> tuple[Payloads, Headers, NDArray[np.void]]:
        found, tunnelled = payloads(frames), [np.zeros(0, TUNNELLED)]
        headers = read_headers(frames.data, found)
        for _ in range(MOST_TUNNELS):
            kinds = self._tunnels.open(frames.data, found, headers)
            if not kinds.any():
                break
            rows = np.flatnonzero((kinds != 0) & has_time)
            ends = np.empty(len(rows), TUNNELLED)
            ends["time"], ends["addresses"], ends["kind"] = frames.time[rows], headers.addresses[rows], kinds[rows]
            tunnelled.append(ends)
            headers = read_headers(frames.data, found)
        return found, headers, joined(tunnelled)

    def _usable(self, found: Payloads, headers: Headers, ports_end: Integers, has_time: Mask) -> Mask:
        keep = np.ones(len(has_time), bool)
        for cause, fails in {
            "on an unsupported link type": found.ether_type == UNSUPPORTED,
            TUNNEL_OVERHEAD: found.ether_type == OVERHEAD,
            NOT_IP: ~among(found.ether_type, IPV4, IPV6) & (found.at <= found.captured_end),
            "cut off before the ports": np.maximum(ports_end, found.at + 20) > found.captured_end,
            "with a broken IP header": ~headers.is_sound | (ports_end > headers.end),
            "with an impossible time": ~has_time,
        }.items():
            self.skipped += Counter({cause: int(np.count_nonzero(keep & fails))})
            keep &= ~fails
        return keep


def _ports(data: bytes, transport: Integers, protocol: Integers) -> Integers:
    """Both ports in one number, the source's in its high half."""
    ports: Integers = runs(data, transport, 4).view(">u4")[:, 0].astype(np.int64) * among(protocol, TCP, UDP)
    for number, opposite in _OPPOSITE_TYPES.items():
        rows = np.flatnonzero(protocol == number)
        kind, code = np.divmod(u16(data, transport[rows]), 256)
        ports[rows] = kind << 16 | np.where(opposite[kind] < 0, code, opposite[kind])
    return ports


def _arp_frames(frames: Frames, found: Payloads, macs: Macs, has_time: Mask) -> NDArray[np.void]:
    rows = np.flatnonzero((found.ether_type == ARP) & has_time)
    rows = rows[found.at[rows] + ARP_BYTES <= found.captured_end[rows]]
    arp = np.empty(len(rows), ARP_FRAME)
    arp["time"], arp["mac"], arp["at"] = frames.time[rows], macs[rows], found.at[rows]
    return arp

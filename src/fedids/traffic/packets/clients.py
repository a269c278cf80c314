"""The client of each connection in the meter: by the rule that all sources share, or by an earlier handshake."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fedids.traffic.direction import Openings, is_group, is_ipv4, server_spoke_first
from fedids.traffic.flows import ACK, RST, SYN
from fedids.traffic.packets.flow_cache import Entries, by_side, is_two_way
from fedids.traffic.packets.frames import among
from fedids.traffic.packets.ip import ICMP, ICMP6, TCP, UDP

Sides = NDArray[np.uint8]

_MOST_HANDSHAKES = 100_000


class Clients:
    """A TCP connection that goes on after the meter has ended it keeps the client of its handshake."""

    def __init__(self) -> None:
        self._by_key: dict[int, int] = {}

    def sides(self, beginnings: Entries) -> Sides:
        """The client's side in flows that begin a connection. Those of one key lie together, the earliest first."""
        sides, keys, first_flags = _by_rule(beginnings), beginnings["key"], beginnings["first_flags"]
        # Only answered attempts are remembered, so that a flood cannot push them out.
        is_handshake = (first_flags & SYN != 0) & is_two_way(beginnings["flags"])
        resumed = np.flatnonzero((first_flags & SYN == 0) & (first_flags & (ACK | RST) != 0))
        guesses = zip(keys[resumed].tolist(), sides[resumed].tolist(), strict=True)
        sides[resumed] = [self._by_key.get(key, guess) for key, guess in guesses]
        last = np.maximum.accumulate(np.where(is_handshake, np.arange(len(keys)), 0))[resumed]
        is_own = is_handshake[last] & (keys[last] == keys[resumed]) & (last < resumed)
        sides[resumed[is_own]] = sides[last[is_own]]

        handshakes = np.flatnonzero(is_handshake)
        handshakes = handshakes[beginnings["start_us"][handshakes].argsort(kind="stable")]
        self._by_key.update(zip(keys[handshakes].tolist(), sides[handshakes].tolist(), strict=True))
        if len(self._by_key) > _MOST_HANDSHAKES:
            self._by_key = dict(islice(self._by_key.items(), len(self._by_key) - _MOST_HANDSHAKES // 2, None))
        return sides


def _by_rule(beginnings: Entries) -> Sides:
    protocol, side, ends = beginnings["protocol"].astype(np.int64), beginnings["first_side"].copy(), beginnings["ends"]
    openings = Openings(
        is_tcp=protocol == TCP,
        is_udp=protocol == UDP,
        is_icmp=among(protocol, ICMP, ICMP6),
        is_ipv6=~is_ipv4(ends["ip"][:, 0]),
        to_group=is_group(ends["ip"][:, 1]),
        flags=beginnings["first_flags"].copy(),
        ports=(ends["port"][:, 0].astype(np.int32), ends["port"][:, 1].astype(np.int32)),
        packets=by_side(beginnings["packets"], side),
    )
    return np.asarray(side ^ server_spoke_first(openings))

"""Telling what was seen before: the copies that a mirror makes of a packet, and what is worth a record only once."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.packets.decoder import ARP_BYTES, Decoded
from fedids.traffic.packets.digests import Digests, digest, grouped
from fedids.traffic.packets.frames import Integers, Octets, runs

Times = NDArray[np.float64]

COPY_S = 0.005
"""A packet that equals one this shortly before it is a copy. TCP waits longer than that to send again."""
MOST_COPIES, FLOOD_GAP_S = 6, 0.02
"""More equal packets than a mirror makes, each this shortly after the last, are a flood, and all of them count."""

_REMEMBERED = 1 << 15
_HEADER_BYTES, _COMPARED_BYTES = 20, 256


class Duplicates:
    """Takes out the copies that a SPAN port, PRP or a capture on several interfaces makes, and keeps their `count`.

    Link headers and the TTL are not compared, since a routed copy has others. The outcome for a packet depends only on
    those before it, so batches may be cut anywhere.
    """

    def __init__(self) -> None:
        self.count = 0
        self._packets, self._arp = _Recent(), _Recent()

    def drop(self, decoded: Decoded) -> Decoded:
        data, arp = decoded.data, decoded.arp
        senders = _leading(data, arp["mac"].clip(0), np.where(arp["mac"] < 0, 0, 6), 8)
        arp_rows = self._arp.distinct(digest(senders, runs(data, arp["at"], ARP_BYTES)), arp["time"])
        rows = self._packets.distinct(_packet_digests(decoded), decoded.packets["time"])
        if arp_rows is not None:
            decoded = replace(decoded, arp=arp.take(arp_rows))
        if rows is None:
            return decoded
        self.count += len(decoded.packets) - len(rows)
        return decoded.take(rows)


def _packet_digests(decoded: Decoded) -> Digests:
    data, at, identification = decoded.data, decoded.transport, decoded.identification
    after_time = decoded.packets.view(np.uint32).reshape(-1, decoded.packets.itemsize // 4)[:, 2:]
    captured = decoded.captured_end - at
    digests = digest(after_time, identification, _leading(data, at, captured, _HEADER_BYTES))
    # Without an identification, and where the network card adds the checksum later, only the payload tells packets
    # apart. It is no use in a packet that was cut, since a tag more on one copy moves the cut.
    is_whole = decoded.captured_end == decoded.end
    if len(rows := np.flatnonzero((identification == 0) & is_whole & (captured > _HEADER_BYTES))):
        rest = captured[rows] - _HEADER_BYTES
        width = min(int(rest.max() + 3) // 4 * 4, _COMPARED_BYTES)
        digests[rows] = digest(digests[rows], _leading(data, at[rows] + _HEADER_BYTES, rest, width))
    return digests


def _leading(data: bytes, at: Integers, length: Integers, width: int) -> Octets:
    """As `runs`, with zeros after each one's `length`."""
    found = runs(data, at, width)
    if (length < width).any():
        found *= np.tri(width + 1, width, -1, np.uint8).take(length, axis=0, mode="clip")
    return found


class _Recent:
    def __init__(self) -> None:
        self._digests, self._times = np.zeros(0, np.uint64), np.zeros(0)

    def distinct(self, new_digests: Digests, new_times: Times) -> Integers | None:
        """The rows that count, or None for all. A row that shows a flood comes again for each one taken for a copy."""
        if not len(new_digests):
            return None
        known = len(self._digests)
        digests, times = np.concatenate([self._digests, new_digests]), np.concatenate([self._times, new_times])
        self._digests, self._times = digests[-_REMEMBERED:], times[-_REMEMBERED:]
        order, is_first = grouped(digests)
        repeats = np.flatnonzero(~is_first)
        row, previous = order[repeats], order[repeats - 1]
        gap_s = np.abs(times[row] - times[previous])
        is_near = (gap_s <= FLOOD_GAP_S) & (times[row] != 0)
        if not is_near.any():
            return None
        row, previous, is_soon = row[is_near], previous[is_near], gap_s[is_near] <= COPY_S
        places = np.arange(len(row))
        first = np.maximum.accumulate(np.where(previous != np.roll(row, 1), places, 0))
        earlier = places - first + 1
        is_copy = is_soon & (earlier < MOST_COPIES)
        copies = np.append(0, is_copy.cumsum())
        weights = np.ones(len(digests), np.int64)
        weights[row] = np.where(earlier == MOST_COPIES, 1 + copies[places] - copies[first], ~is_copy)
        return np.repeat(np.arange(len(new_digests)), weights[known:]) if (weights[known:] != 1).any() else None


class OnceAMinute:
    """Picks the first row of each key in each epoch minute. After very many other keys, one may be picked again."""

    def __init__(self) -> None:
        self._seen = np.zeros(0, np.uint64)

    def rows(self, times: Times, *key: NDArray[np.generic]) -> Integers:
        if not len(times):
            return np.zeros(0, np.int64)
        digests = np.concatenate([self._seen, digest((times / 60).astype(np.uint32), *key)])
        firsts = np.flatnonzero(pl.Series(digests).is_first_distinct().to_numpy())
        known, self._seen = len(self._seen), digests[firsts[-_REMEMBERED:]]
        return firsts[known:] - known

"""Telling what was seen before: the copies that a mirror makes of a packet, and what is worth a record only once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.packets.decoder import ARP_BYTES, Decoded
from fedids.traffic.packets.digests import Digests, digest, grouped
from fedids.traffic.packets.frames import Integers, Mask, Octets, runs
from fedids.traffic.packets.links import Macs

Times = NDArray[np.float64]

COPY_S = 0.005
"""A packet that equals one this shortly before it is a copy. TCP waits longer than that to send again."""
MOST_COPIES, FLOOD_GAP_S = 6, 0.02
"""More equal packets than a mirror makes, each this shortly after the last, are a flood, and all of them count."""

EVIDENCE_PACKETS = 1000
"""How far back to look for whether the link makes copies."""

_REMEMBERED = 1 << 14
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
        arp, is_numbered = decoded.arp, decoded.identification != 0
        digests = digest(arp["mac"], runs(decoded.data, arp["at"], ARP_BYTES))
        arp_rows = self._arp.distinct(_Seen(digests, arp["time"], arp["mac"], np.zeros(len(arp), bool)))
        rows = self._packets.distinct(
            _Seen(_packet_digests(decoded), decoded.packets["time"], decoded.mac, is_numbered)
        )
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


class _Seen(NamedTuple):
    digests: Digests
    times: Times
    macs: Macs
    is_numbered: Mask


class _Recent:
    def __init__(self) -> None:
        self._seen = _Seen(np.zeros(0, np.uint64), np.zeros(0), np.zeros(0, np.uint64), np.zeros(0, bool))

    def distinct(self, new: _Seen) -> Integers | None:
        """The rows that count, or None for all. A row that shows a flood comes again for each one taken for a copy."""
        if not len(new.digests):
            return None
        known, seen = len(self._seen.digests), _Seen._make(map(np.concatenate, zip(self._seen, new, strict=True)))
        self._seen, digests, times = _Seen._make(column[-_REMEMBERED:] for column in seen), seen.digests, seen.times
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
        is_copy = _are_copies(seen, row, previous, is_soon & (earlier < MOST_COPIES))
        copies = np.append(0, is_copy.cumsum())
        weights = np.ones(len(digests), np.int64)
        weights[row] = np.where(earlier == MOST_COPIES, 1 + copies[places] - copies[first], ~is_copy)
        return np.repeat(np.arange(len(new.digests)), weights[known:]) if (weights[known:] != 1).any() else None


def _are_copies(seen: _Seen, row: Integers, previous: Integers, is_suspect: Mask) -> Mask:
    """A host gives each packet a new IP identification, if it gives any. Without one, it may just have sent the same
    thing twice, and is believed if its link has lately carried numbered packets and copied none."""
    is_proven = is_suspect & (seen.is_numbered[row] | (seen.macs[row] != seen.macs[previous]))

    def lately(rows: Integers) -> Mask:
        return np.asarray(np.searchsorted(rows, row, "right") > np.searchsorted(rows, row - EVIDENCE_PACKETS))

    return is_suspect & (lately(np.sort(row[is_proven])) | ~lately(np.flatnonzero(seen.is_numbered)))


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

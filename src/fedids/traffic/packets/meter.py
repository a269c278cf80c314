"""The flow meter: packets and a clock in, flows out, with Zeek's timeouts.

It has no loop over packets. Open connections and new packets are sorted together by key; for every entry it is worked
out where a connection that began there would end; and following those pointers takes at most one step a flow.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.flows import FIN, LINGER_S, REPORT_EVERY_S, RST, SYN
from fedids.traffic.packets.decoder import Packets
from fedids.traffic.packets.flow_cache import ENTRY, KEY_WORDS, Entries, from_packets, to_flows
from fedids.traffic.packets.frames import Integers, Mask, joined

_LINGER_US, _REPORT_US = int(LINGER_S * 1e6), int(REPORT_EVERY_S * 1e6)


class Meter:
    """Keeps at most `capacity` connections open. Beyond that it ends some early, and counts them in `evictions`."""

    def __init__(self, capacity: int = 50_000) -> None:
        self.evictions = 0
        self._capacity = capacity
        self._open = np.zeros(0, ENTRY)

    def feed(self, packets: Packets, now: float) -> pl.DataFrame:
        """Count the packets, if any, and return the flows that have ended or been open for a minute by `now`.

        Each packet is counted in exactly one row. `EventOrder` puts the rows in order.
        """
        if not len(packets) and not len(self._open):
            return self.flush()
        new = from_packets(packets.take(packets["time"].argsort(kind="stable")))
        flows, is_latest = _merge(joined([self._open, new]))
        now_us = round(now * 1e6)
        is_open = self._within_capacity(flows, is_latest & ~_is_over(flows, now_us))
        is_due = ~is_open | (now_us >= flows["start_us"] + _REPORT_US)

        self._open, is_reported = flows.compress(is_open), is_due[is_open]
        self._open["packets"][is_reported] = self._open["ip_bytes"][is_reported] = 0
        return to_flows(flows.compress(is_due))

    def flush(self) -> pl.DataFrame:
        """End every flow, as at the end of a capture."""
        flows, self._open = self._open, np.zeros(0, ENTRY)
        return to_flows(flows)

    def _within_capacity(self, flows: Entries, is_open: Mask) -> Mask:
        """Drop one-way flows first, the longest idle among them first, so that a flood cannot push connections out."""
        rows = np.flatnonzero(is_open)
        if (excess := len(rows) - self._capacity) > 0:
            flags = flows["flags"][rows]
            is_two_way = (flags & 15 != 0) & (flags >> 4 != 0)
            is_open[rows[np.lexsort((flows["last_us"][rows], is_two_way))[:excess]]] = False
            self.evictions += excess
        return is_open


def _is_attempt(flags: NDArray[np.uint8]) -> Mask:
    return np.asarray((flags == SYN) | (flags == SYN << 4))


def _is_over(flows: Entries, now_us: int) -> Mask:
    """Timed out, or left behind by a clock that jumped back."""
    flags, idle_us = flows["flags"], now_us - flows["last_us"]
    is_closed = ((flags | flags >> 4) & RST | flags & flags >> 4 & FIN) != 0
    is_unanswered = _is_attempt(flags) & (now_us >= flows["start_us"] + _LINGER_US)
    is_idle = idle_us > np.where(is_closed, _LINGER_US, flows["idle_us"])
    return np.asarray(is_unanswered | is_idle | (idle_us < -_REPORT_US))


def _merge(entries: Entries) -> tuple[Entries, Mask]:
    """Join entries into flows of at most a minute. The mask marks each key's latest flow, which may go on."""
    entries, is_new_key = _by_key(entries)
    start_us, flags = entries["start_us"].copy(), entries["flags"].copy()
    gap_us = start_us - np.roll(entries["last_us"], 1)
    is_apart = is_new_key | (gap_us > entries["idle_us"]) | (gap_us < -_REPORT_US)
    # One rising clock for all keys, so that one search finds "a minute later" for every entry.
    clock_us = np.diff(start_us, prepend=0).clip(0, _REPORT_US).cumsum()

    connections = _follow(_connection_ends(flags, gap_us, is_apart, clock_us))
    connection_end = np.repeat(np.append(connections[1:], len(entries)), np.diff(connections, append=len(entries)))
    minute_end = np.searchsorted(clock_us, clock_us + _REPORT_US)
    was_reported = np.flatnonzero((entries["packets"][:, 0] | entries["packets"][:, 1]) == 0)
    minute_end[was_reported] = was_reported + 1
    firsts = _follow(np.minimum(connection_end, minute_end))

    flows = entries.take(firsts)
    for field in ("packets", "ip_bytes"):
        flows[field] = np.add.reduceat(entries[field], firsts)
    flows["last_us"] = np.maximum.reduceat(entries["last_us"], firsts)
    opener = connections[np.searchsorted(connections, firsts, "right") - 1]
    flows["source"] = entries["source"][opener]
    flows["continued"] |= firsts != opener
    flows["flags"] = _flags_so_far(np.bitwise_or.reduceat(flags, firsts), np.searchsorted(firsts, opener))
    return flows, np.append(is_new_key[firsts[1:]], True)


def _by_key(entries: Entries) -> tuple[Entries, Mask]:
    """Bring each key's entries together, keeping their order, and mark the first of each."""
    words = pl.from_numpy(entries.view(np.uint64).reshape(len(entries), -1)[:, :KEY_WORDS], orient="row")
    first_row = words.with_row_index().select(pl.col("index").first().over(words.columns))["index"]
    packed = np.sort(first_row.to_numpy().astype(np.int64) << 32 | np.arange(len(entries)))
    return entries.take(packed & 0xFFFFFFFF), np.diff(packed >> 32, prepend=-1) != 0


def _connection_ends(flags: NDArray[np.uint8], gap_us: Integers, is_apart: Mask, clock_us: Integers) -> Integers:
    """For each entry, the place where the next connection begins if one begins at this entry."""
    is_attempt = _is_attempt(flags)
    both_fins = np.maximum(_next(flags & FIN != 0), _next(flags & FIN << 4 != 0))
    closed_at = np.minimum(_next(flags & (RST | RST << 4) != 0), both_fins)[:-1]
    reopened = _next(is_attempt | (gap_us > _LINGER_US)).take(closed_at + 1, mode="clip")
    ends = np.minimum(_next(is_apart)[1:], reopened)

    attempts = np.flatnonzero(is_attempt)
    answered = _next(flags != np.roll(flags, 1))[attempts + 1]
    given_up = np.searchsorted(clock_us, clock_us[attempts] + _LINGER_US)
    ends[attempts] = np.where(given_up <= answered, np.minimum(given_up, ends[attempts]), ends[attempts])
    return ends


def _next(marks: Mask) -> Integers:
    """For each place and the one past the end, the first marked place from there on, or else the length."""
    places = np.append(np.flatnonzero(marks), len(marks))
    return np.repeat(places, np.diff(places, prepend=-1))


def _follow(ends: Integers) -> Integers:
    """The places that are visited by going from 0 to `ends[0]`, and so on."""
    # Only leaps take a turn of the loop, and a flood of one-packet flows has none.
    size, leaps = len(ends), []
    next_leap, pointers = _next(ends != np.arange(1, size + 1)).data, ends.data
    place = next_leap[0]
    while place < size:
        leaps.append(place)
        place = next_leap[pointers[place]]
    passed_over, starts = np.zeros(size + 1, np.int8), np.array(leaps, np.int64)
    passed_over[starts + 1], passed_over[ends[starts]] = 1, -1
    return np.flatnonzero(passed_over[:-1].cumsum(dtype=np.int8) == 0)


def _flags_so_far(flags: NDArray[np.uint8], first: Integers) -> NDArray[np.uint8]:
    """Add to each flow's flags those of its connection's earlier flows, which begin at `first`."""
    if (first != np.arange(len(flags))).any():
        for bit in 1 << np.arange(8, dtype=np.uint8):
            flags |= (_next(flags & bit != 0)[first] <= np.arange(len(flags))) * bit
    return flags

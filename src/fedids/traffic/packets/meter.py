"""The flow meter: packets and a clock in, flows out, with Zeek's timeouts.

It has no loop over packets. Open connections and new packets are sorted together by key; for every place it is worked
out where a connection that began there would end; and following those pointers takes at most one step a flow.
"""

from bisect import bisect_left
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.flows import DNS_IDLE_S, FIN, LINGER_S, REPORT_EVERY_S, RST, SYN
from fedids.traffic.packets.chain import follow, next_marked
from fedids.traffic.packets.clients import Clients
from fedids.traffic.packets.decoder import Packets
from fedids.traffic.packets.digests import grouped
from fedids.traffic.packets.flow_cache import (
    ENTRY,
    Entries,
    Keyed,
    begun_by,
    has_packets,
    idle_us,
    is_two_way,
    keyed,
    to_flows,
)
from fedids.traffic.packets.frames import Integers, Mask, joined

_LINGER_US, _REPORT_US, _LEAST_IDLE_US = (int(seconds * 1e6) for seconds in (LINGER_S, REPORT_EVERY_S, DNS_IDLE_S))


class Meter:
    """Keeps at most `capacity` connections open. Beyond that it ends some early, and counts them in `evictions`."""

    def __init__(self, capacity: int = 50_000) -> None:
        self.evictions = 0
        self._capacity = capacity
        self._open = np.zeros(0, ENTRY)
        self._clients = Clients()

    def feed(self, packets: Packets, now: float) -> pl.DataFrame:
        """Count the packets, if any, and return the flows that have ended or been open for a minute by `now`.

        Each packet is counted in exactly one row. `EventOrder` puts the rows in order.
        """
        if not len(packets) and not len(self._open):
            return self.flush()
        if (np.diff(packets["time"]) < 0).any():
            packets = packets.take(packets["time"].argsort(kind="stable"))
        flows, is_latest = _merge(self._open, packets, self._clients)
        now_us = round(now * 1e6)
        is_open = self._within_capacity(flows, is_latest & ~_is_over(flows, now_us))
        is_due = ~is_open | (now_us >= flows["start_us"] + _REPORT_US)

        self._open, is_reported = flows.compress(is_open), is_due[is_open]
        self._open["packets"][is_reported] = self._open["ip_bytes"][is_reported] = 0
        return to_flows(flows.compress(is_due & has_packets(flows)))

    def flush(self) -> pl.DataFrame:
        """End every flow, as at the end of a capture."""
        flows, self._open = self._open, np.zeros(0, ENTRY)
        return to_flows(flows.compress(has_packets(flows)))

    def _within_capacity(self, flows: Entries, is_open: Mask) -> Mask:
        """Drop one-way flows first, the longest idle among them first, so that a flood cannot push connections out."""
        rows = np.flatnonzero(is_open)
        if (excess := len(rows) - self._capacity) > 0:
            order = np.lexsort((flows["last_us"][rows], is_two_way(flows["flags"][rows])))
            is_open[rows[order[:excess]]] = False
            self.evictions += excess
        return is_open


def _is_attempt(flags: NDArray[np.uint8]) -> Mask:
    return np.asarray((flags == SYN) | (flags == SYN << 4))


def _is_over(flows: Entries, now_us: int) -> Mask:
    """Timed out, or left behind by a clock that jumped back."""
    flags, silent_us = flows["flags"], now_us - flows["last_us"]
    is_closed = ((flags | flags >> 4) & RST | flags & flags >> 4 & FIN) != 0
    is_unanswered = _is_attempt(flags) & (now_us >= flows["start_us"] + _LINGER_US)
    is_idle = silent_us > np.where(is_closed, _LINGER_US, flows["idle_us"])
    return np.asarray(is_unanswered | is_idle | (silent_us < -_REPORT_US))


def _merge(waiting: Entries, packets: Packets, clients: Clients) -> tuple[Entries, Mask]:
    """Join open entries and packets into flows of at most a minute. The mask marks each key's latest, which may go on.

    `order` lists the entries, and after them the packets, by key. An entry therefore comes first among its key's.
    """
    new, known = keyed(packets), len(waiting)
    order, is_new_key = grouped(np.concatenate([waiting["key"], new.key]))

    def by_key(of_entries: NDArray[Any], of_packets: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([of_entries, of_packets]).take(order)

    start_us, last_us = by_key(waiting["start_us"], new.time_us), by_key(waiting["last_us"], new.time_us)
    flags, gap_us = by_key(waiting["flags"], new.flags), start_us - np.roll(last_us, 1)
    is_apart = is_new_key | (gap_us < -_REPORT_US)
    late = np.flatnonzero((gap_us > _LEAST_IDLE_US) & ~is_apart)
    is_apart[late] = gap_us[late] > idle_us(packets.take(order[late] - known))
    # One rising clock for all keys, so that "a minute later" can be searched for.
    clock_us = np.diff(start_us, prepend=0).clip(0, _REPORT_US).cumsum()
    connections = _connections(flags, gap_us, is_apart, clock_us)
    was_reported = by_key(~has_packets(waiting), np.zeros(len(packets), bool))
    firsts = _minutes(connections, clock_us, was_reported)

    flows = _entries(waiting, packets, new, order[firsts])
    nothing = np.zeros(known, np.uint8)
    side, ip_bytes = by_key(nothing, new.side), by_key(nothing, packets["ip_bytes"])
    for field, amount in (("packets", order >= known), ("ip_bytes", ip_bytes)):
        total, on_side_1 = (np.add.reduceat(part, firsts, dtype=np.int64) for part in (amount, amount * side))
        flows[field][:, 0] += total - on_side_1
        flows[field][:, 1] += on_side_1
    flows["last_us"] = np.maximum.reduceat(last_us, firsts)
    is_opener = np.zeros(len(order), bool)
    is_opener[connections] = True
    _carry_on(flows, is_opener[firsts], np.bitwise_or.reduceat(flags, firsts), clients)
    # Keys sort differently in every process, and the flows must not.
    arrival = order[firsts].argsort()
    return flows.take(arrival), np.append(is_new_key[firsts[1:]], True)[arrival]


def _entries(waiting: Entries, packets: Packets, new: Keyed, rows: Integers) -> Entries:
    """The entry in each row, or a new one where the row is a packet's."""
    is_packet = rows >= len(waiting)
    beginning = rows[is_packet] - len(waiting)
    begun = begun_by(packets.take(beginning), Keyed._make(column[beginning] for column in new))
    return joined([waiting, begun]).take(np.where(is_packet, len(waiting) + is_packet.cumsum() - 1, rows))


def _minutes(connections: Integers, clock_us: Integers, was_reported: Mask) -> Integers:
    """The places where flows begin: with each connection, after what was reported, and a minute after the last one."""
    is_first = np.append(False, was_reported)
    is_first[connections] = is_first[-1] = True
    bounds = np.flatnonzero(is_first)
    is_long = clock_us[bounds[1:] - 1] >= clock_us[bounds[:-1]] + _REPORT_US
    clock = clock_us.data
    for at, end in zip(bounds[:-1][is_long].tolist(), bounds[1:][is_long].tolist(), strict=True):
        while at < end:
            is_first[at] = True
            at = bisect_left(clock, clock[at] + _REPORT_US, at, end)
    return np.flatnonzero(is_first[:-1])


def _carry_on(flows: Entries, is_opener: Mask, flags: NDArray[np.uint8], clients: Clients) -> None:
    """Give a connection's later flows its client and its flags so far, in place. Its first flow decides the client."""
    opener = np.flatnonzero(is_opener)[is_opener.cumsum() - 1]
    flows["continued"] |= ~is_opener
    flows["flags"] = _flags_so_far(flags, opener)
    beginnings = np.flatnonzero(~flows["continued"] & has_packets(flows))
    flows["client_side"][beginnings] = clients.sides(flows if len(beginnings) == len(flows) else flows.take(beginnings))
    flows["client_side"] = flows["client_side"][opener]


def _connections(flags: NDArray[np.uint8], gap_us: Integers, is_apart: Mask, clock_us: Integers) -> Integers:
    """The places where connections begin."""
    # Most packets are plain ones that soon follow another such. They neither begin nor end anything.
    is_plain = flags & 0x77 == 0
    rows = np.flatnonzero(~(is_plain & np.roll(is_plain, 1)) | is_apart | (gap_us > _LINGER_US))
    return rows[follow(_connection_ends(flags[rows], gap_us[rows], is_apart[rows], clock_us[rows]))]


def _connection_ends(flags: NDArray[np.uint8], gap_us: Integers, is_apart: Mask, clock_us: Integers) -> Integers:
    """For each place, the one where the next connection begins if one begins here."""
    is_attempt = _is_attempt(flags)
    both_fins = np.maximum(next_marked(flags & FIN != 0), next_marked(flags & FIN << 4 != 0))
    closed_at = np.minimum(next_marked(flags & (RST | RST << 4) != 0), both_fins)[:-1]
    reopened = next_marked(is_attempt | (gap_us > _LINGER_US)).take(closed_at + 1, mode="clip")
    ends = np.minimum(next_marked(is_apart)[1:], reopened)

    attempts = np.flatnonzero(is_attempt)
    answered = next_marked(flags != np.roll(flags, 1))[attempts + 1]
    given_up = np.searchsorted(clock_us, clock_us[attempts] + _LINGER_US)
    ends[attempts] = np.where(given_up <= answered, np.minimum(given_up, ends[attempts]), ends[attempts])
    return ends


def _flags_so_far(flags: NDArray[np.uint8], first: Integers) -> NDArray[np.uint8]:
    """Add to each flow's flags those of its connection's earlier flows, which begin at `first`."""
    if (first != np.arange(len(flags))).any():
        for bit in 1 << np.arange(8, dtype=np.uint8):
            flags |= (next_marked(flags & bit != 0)[first] <= np.arange(len(flags))) * bit
    return flags

"""TCP reassembly for a whole batch at a time: each byte counts once, as it first arrived, in whatever order.

Nothing waits behind a lost segment. A stream, which is one direction of a connection, remembers the ranges that were
read, and holds the bytes that gave no message yet. Both join the next batch as its earliest segments.
"""

import numpy as np
from numpy.typing import NDArray

from fedids.traffic.flows import TCP_IDLE_S
from fedids.traffic.packets.decoder import END
from fedids.traffic.packets.digests import digest, grouped
from fedids.traffic.packets.frames import Integers, Mask, joined
from fedids.traffic.protocols.framing import Found, Pieces, find_messages, gather, spread
from fedids.traffic.protocols.protocol import Protocol

Segments = NDArray[np.void]
SEGMENT = np.dtype(
    [
        ("ends", END, 2),
        ("is_syn", "?"),
        ("is_final", "?"),
        ("is_read", "?"),
        ("time", "f8"),
        ("sequence", "i8"),
        ("length", "i8"),
        ("offset", "i8"),
    ],
    align=True,
)
"""`length` bytes at `offset`. It `is_final` if the capture cut it short. A range that `is_read` has no bytes."""

MOST_OF_A_STREAM, MOST_KEPT, MOST_BYTES = 64, 20_000, 1 << 20
"""The most ranges that a stream keeps, read and held each; the most ranges and bytes that a protocol keeps."""
STREAM_BITS = 40
"""All streams lie on one axis, this many bits apart, so that nothing wraps. The low 32 are the sequence number."""
_WINDOW, _LONGEST_MESSAGE = 1 << 20, 1 << 18


class Reassembler:
    """The streams of one protocol."""

    def __init__(self, protocol: Protocol) -> None:
        self.kept = np.zeros(0, SEGMENT)
        self.held = b""
        self._protocol = protocol

    def feed(self, new: Segments, data: bytes) -> tuple[Segments, Found]:
        """The messages that the segments complete, and the segments that their rows refer to."""
        segments, data = joined([self.kept, new]), self.held + data
        segments["offset"][len(self.kept) :] += len(self.held)
        row, is_new_ends = _by_ends(segments)
        time, sequence = segments["time"][row], segments["sequence"][row]
        is_first = is_new_ends | segments["is_syn"][row] | (np.abs(np.diff(time, prepend=0)) > TCP_IDLE_S)
        firsts = np.flatnonzero(is_first)
        stream = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(row)))
        origin = sequence[firsts][stream]
        start = (stream << STREAM_BITS) + (1 << 32) + origin + (sequence - origin).astype(np.int32)
        end, is_read = start + segments["length"][row], segments["is_read"][row]

        owner, piece_start, piece_end = _first_arrived(start, end, is_read)
        offset = segments["offset"][row[owner]] + piece_start - start[owner]
        is_final = segments["is_final"][row[owner]] & (piece_end == end[owner])
        pieces = Pieces(piece_start, piece_end, offset, is_final, row[owner])
        found = find_messages(self._protocol, pieces, data)

        lasts = np.append(firsts[1:], len(row)) - 1
        goes_on = np.append(is_new_ends, True)[lasts + 1] & (np.abs(time[lasts] - new["time"][-1]) <= TCP_IDLE_S)
        read = _union(np.append(start[is_read], found.start), np.append(end[is_read], found.end))
        self._keep(_ranges(*read, pieces), segments.take(row[lasts]), start[lasts], goes_on, data)
        return segments, found

    def _keep(self, ranges: Integers, latest: Segments, position: Integers, goes_on: Mask, data: bytes) -> None:
        """Keep the ranges near each stream's `latest` segment and, if those are too many, of the latest streams."""
        start, end, offset = ranges
        stream, is_read = start >> STREAM_BITS, offset < 0
        group = stream + len(latest) * ~is_read
        is_among_last = np.searchsorted(group, group, "right") - np.arange(len(group)) <= MOST_OF_A_STREAM
        start = np.where(is_read, np.maximum(start, position[stream] - _WINDOW), start)
        rows = np.flatnonzero(
            goes_on[stream] & is_among_last & (start < end) & (np.abs(start - position[stream]) <= _WINDOW)
        )
        held_bytes = np.where(is_read, 0, end - start)
        if len(rows) > MOST_KEPT or held_bytes[rows].sum() > MOST_BYTES:
            rows = rows[np.argsort(-latest["time"][stream[rows]], kind="stable")]
            rows = np.sort(rows[is_read[rows] | (held_bytes[rows].cumsum() <= MOST_BYTES)][:MOST_KEPT])
        kept, held_bytes = latest.take(stream[rows]), held_bytes[rows]
        kept["is_syn"], kept["is_final"], kept["is_read"] = False, False, is_read[rows]
        kept["sequence"], kept["length"] = start[rows] & 0xFFFFFFFF, (end - start)[rows]
        kept["offset"] = held_bytes.cumsum() - held_bytes
        self.kept, self.held = kept, gather(data, offset[rows], held_bytes).tobytes()


def read_datagrams(protocol: Protocol, datagrams: Segments, data: bytes) -> Found:
    """The messages in UDP datagrams, each of which stands alone."""
    row, is_new_ends = _by_ends(datagrams)
    length = datagrams["length"][row]
    start = (is_new_ends.cumsum() << STREAM_BITS) + row * _LONGEST_MESSAGE
    used = np.flatnonzero(length)
    pieces = Pieces(start, start + length, datagrams["offset"][row], np.ones(len(row), bool), row)
    return find_messages(protocol, Pieces._make(field[used] for field in pieces), data)


def _by_ends(segments: Segments) -> tuple[Integers, Mask]:
    """An order that brings together what one end sent to another, as it arrived, and the first of each such group."""
    return grouped(digest(segments.view(np.uint8).reshape(len(segments), -1)[:, : 2 * END.itemsize]))


def _first_arrived(start: Integers, end: Integers, is_read: Mask) -> tuple[Integers, Integers, Integers]:
    """Cut ranges so that each byte belongs to the first that has it. Gives unread pieces' owners, starts and ends."""
    if (start[1:] >= end[:-1]).all():
        owner = np.flatnonzero(~is_read & (start < end))
        return owner, start[owner], end[owner]
    cuts = np.sort(np.append(start, end))
    cuts = cuts[np.diff(cuts, prepend=-1) != 0]
    first = np.searchsorted(cuts, start)
    count = np.searchsorted(cuts, end) - first
    owner = np.full(len(cuts), len(start))
    np.minimum.at(owner, spread(first, count), np.repeat(np.arange(len(start)), count))
    unread = np.flatnonzero(~np.append(is_read, True)[owner])
    return owner[unread], cuts[unread], cuts[unread + 1]


def _union(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    start, end = np.sort(start, kind="stable"), np.sort(end, kind="stable")
    gaps = np.flatnonzero(start[1:] > end[:-1])
    return np.append(start[:1], start[gaps + 1]), np.append(end[gaps], end[-1:])


def _ranges(read_start: Integers, read_end: Integers, pieces: Pieces) -> Integers:
    """Starts, ends and offsets, as (3, n): first what was read, at offset -1, then what is left of the pieces."""
    start = np.maximum(pieces.start, np.append(0, read_end)[np.searchsorted(read_start, pieces.start, "right")])
    left = np.flatnonzero((start < pieces.end) & ~pieces.is_final)
    offset = pieces.offset[left] + start[left] - pieces.start[left]
    read = np.stack([read_start, read_end, np.full_like(read_end, -1)])
    return np.hstack([read, np.stack([start[left], pieces.end[left], offset])])

"""Finding a protocol's messages in stretches of bytes, with no loop over packets.

Every place that could begin a message is found at once, and points to where the next would then begin. Following the
pointers gives the messages. Where no message follows, the pointer leads on to the next segment that begins with one:
inside a segment, a header cannot be told from data that looks like one.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedids.traffic.packets.chain import follow, next_marked
from fedids.traffic.packets.frames import Integers, Mask, Octets, runs
from fedids.traffic.protocols.protocol import Protocol

_BLOCK = 32


class Pieces(NamedTuple):
    """Bytes at `offset` in some buffer that belong from `start` to `end` on one axis, in order and not overlapping.

    Pieces that touch are one stretch. Nothing will be added to a piece that `is_final`. A later `row` arrived later.
    """

    start: Integers
    end: Integers
    offset: Integers
    is_final: Mask
    row: Integers


class Found(NamedTuple):
    """Messages from `start` to `end` on the pieces' axis, of which `data` holds a part from `at` to `seen_end`.

    `row` is that of the piece which completed that part.
    """

    start: Integers
    end: Integers
    data: Octets
    at: Integers
    seen_end: Integers
    row: Integers


def spread(first: Integers, count: Integers) -> Integers:
    """The ranges of `count` numbers from each `first`, one after another."""
    places = np.repeat(first - count.cumsum() + count, count)
    places += np.arange(len(places))
    return places


def gather(buffer: bytes, offset: Integers, size: Integers, spare: int = 0) -> Octets:
    """The `size` bytes from each `offset`, one after another, and then `spare` bytes of nonsense."""
    # Whole blocks are copied in order, so what one writes beyond its piece is overwritten by the next piece.
    total, blocks = int(size.sum()), -(-size // _BLOCK)
    source, target = offset, size.cumsum() - size
    if (blocks != 1).any():
        within = spread(np.zeros_like(blocks), blocks) * _BLOCK
        source, target = np.repeat(source, blocks) + within, np.repeat(target, blocks) + within
    data = np.zeros(total + _BLOCK + spare, np.uint8)
    copied = runs(buffer, source, _BLOCK).view(f"V{_BLOCK}")[:, 0]
    np.ndarray(total + 1, copied.dtype, data, strides=(1,))[target] = copied
    return data[: total + spare]


def find_messages(protocol: Protocol, pieces: Pieces, buffer: bytes) -> Found:
    """The messages of which all is there that the protocol needs, or all that ever will be."""
    size = pieces.end - pieces.start
    piece_end = size.cumsum()
    data = gather(buffer, pieces.offset, size, spare=protocol.header_bytes)
    headers, at = sliding_window_view(data, protocol.header_bytes), piece_end - size
    if (size >= protocol.header_bytes).all() and (protocol.lengths(headers[at]) == size).all():
        # Most polling sends one message to a segment, which leaves nothing to look for.
        return Found(pieces.start, pieces.end, data, at, at + np.minimum(size, protocol.needed_bytes), pieces.row)
    lasts = np.flatnonzero(np.append(pieces.start[1:], -1)[: len(size)] != pieces.end)
    stretch_last = np.repeat(lasts, np.diff(lasts, prepend=-1))

    lengths = protocol.lengths(headers)[:-1]
    at = np.flatnonzero(lengths != 0)
    piece_of = np.repeat(np.arange(len(size), dtype=np.int32), size)
    piece = piece_of.take(at).astype(np.int64)
    has_header = np.flatnonzero(at + protocol.header_bytes <= piece_end[stretch_last][piece])
    at, piece = at[has_header], piece[has_header]
    start = at + (pieces.end - piece_end)[piece]
    end = start + lengths[at]
    chosen = _chain(start, end, may_resume=start == pieces.start[piece])
    at, piece, start, end = at[chosen], piece[chosen], start[chosen], end[chosen]

    needed_end, last = at + np.minimum(end - start, protocol.needed_bytes), stretch_last[piece]
    seen_end = np.minimum(needed_end, piece_end[last])
    row = np.maximum(pieces.row[piece], pieces.row.take(piece_of[seen_end - 1]))
    ready = np.flatnonzero((seen_end == needed_end) | pieces.is_final[last])
    return Found(start[ready], end[ready], data, at[ready], seen_end[ready], row[ready])


def _chain(start: Integers, end: Integers, may_resume: Mask) -> Integers:
    """Which of the possible messages are real."""
    next_resume = next_marked(may_resume)
    after = np.arange(1, len(start) + 1)
    overlapping = np.flatnonzero(start[1:] < end[:-1])
    after[overlapping] = np.searchsorted(start, end[overlapping])
    after = np.where(start.take(after, mode="clip") == end, after, next_resume[after])
    # Most lookalikes have nothing that leads to them, and each would cost the walk a step.
    is_reached = np.append(may_resume, False)
    is_reached[after] = True
    is_reached[: next_resume[0]] = False
    reached = np.flatnonzero(is_reached[:-1])
    return reached[follow((is_reached.cumsum() - 1)[after[reached]])]

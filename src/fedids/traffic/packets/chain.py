"""Following chains, such as records in a buffer, in which each link tells only where the next one is."""

import struct
from collections.abc import Callable

import numpy as np

from fedids.traffic.packets.frames import Integers, Mask

_BYTES_BEFORE_GUESSING, _LEAST_STRETCH = 1 << 14, 16
_LONG_RECORD = 200
"""Guessing reads every byte, so it saves no time where records are longer than this on average."""


def record_starts(
    data: bytes, at: int, header: struct.Struct, extra: int, likely: Callable[[int], tuple[Integers, Integers]]
) -> Integers:
    """The place of each record from `at` on, and the end of the last, which may lie beyond the buffer.

    A record is `extra` bytes longer than the number in its `header`, and one of no length is the last. `likely` gives
    the places after some record where others probably begin, and their lengths. Guesses only save time: a stretch in
    which each ends where the next begins is taken in one step, if a true record leads to its first.
    """
    parts: list[list[int] | Integers] = []
    stretches: dict[int, tuple[Integers, int]] = {}
    read_length, last_start = header.unpack_from, len(data) - header.size
    guess_at, length = at + _BYTES_BEFORE_GUESSING, 1
    while length and at <= last_start:
        if at in stretches:
            places, at = stretches[at]
            parts.append(places)
            continue
        # This loop is the only code that may run once a packet.
        steps: list[int] = []
        stop = min(guess_at, last_start)
        while length and at <= stop and at not in stretches:
            steps.append(at)
            length = extra + read_length(data, at)[0]
            at += length
        parts.append(steps)
        if guess_at < at <= last_start:
            guess_at = last_start
            if len(steps) * _LONG_RECORD > _BYTES_BEFORE_GUESSING:
                stretches = _stretches(*likely(at), last_start)
    return np.concatenate([np.asarray(part, np.int64) for part in (*parts, [at])])


def _stretches(starts: Integers, lengths: Integers, last_start: int) -> dict[int, tuple[Integers, int]]:
    """By its first place, the places in each stretch of several records, and its end."""
    count = np.searchsorted(starts, last_start, "right")
    starts, ends = starts[:count], (starts + lengths)[:count]
    bounds = np.append(0, np.flatnonzero(ends != np.append(starts[1:], -1)) + 1)
    is_long = np.diff(bounds) >= _LEAST_STRETCH
    pairs = zip(bounds[:-1][is_long].tolist(), bounds[1:][is_long].tolist(), strict=True)
    return {int(starts[first]): (starts[first:stop], int(ends[stop - 1])) for first, stop in pairs}


def next_marked(marks: Mask) -> Integers:
    """For each place and the one past the end, the first marked place from there on, or else the length."""
    places = np.append(np.flatnonzero(marks), len(marks))
    return np.repeat(places, np.diff(places, prepend=-1))


def follow(ends: Integers) -> Integers:
    """The places that are visited by going from 0 to `ends[0]`, and so on."""
    # Only leaps take a turn of the loop, and a flood of one-packet flows has none.
    size, leaps = len(ends), []
    next_leap, pointers = next_marked(ends != np.arange(1, size + 1)).data, ends.data
    place = next_leap[0]
    while place < size:
        leaps.append(place)
        place = next_leap[pointers[place]]
    passed_over, starts = np.zeros(size + 1, np.int8), np.array(leaps, np.int64)
    passed_over[starts + 1], passed_over[ends[starts]] = 1, -1
    return np.flatnonzero(passed_over[:-1].cumsum(dtype=np.int8) == 0)

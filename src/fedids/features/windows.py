"""What a flow's source and destination did lately: the counts that make scans, floods and guessing visible.

Flows are taken in the order given, which `EventOrder` sets. A flow's windows hold itself and earlier flows of the same
protocol, so its counts never change afterwards and do not depend on where batches are cut.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.flows import LATENESS_S, as_sent, due_ms, is_failed

Integers = NDArray[np.int64]

WINDOWS_S = {"1m": 60, "10m": 600}
MEMORY = 100_000
"""No window reaches back over more flows than this."""

_COUNTS = {
    "src": ("flows", "failed", "peers", "ports"),
    "dst": ("flows", "failed", "peers", "ports"),
    "service": ("flows",),
}
COUNT_COLUMNS = tuple(
    f"{group}_{count}_{window}" for group, counts in _COUNTS.items() for window in WINDOWS_S for count in counts
)

_TIME_BITS, _TIMELINE_BITS = 44, 19
_ROW_BITS = (2 * MEMORY).bit_length()
_LONGEST_MS, _LATENESS_MS = max(WINDOWS_S.values()) * 1000, int(LATENESS_S * 1000)
_MOST_TIMELINES = 8


@dataclass(slots=True)
class _Timeline:
    """A stretch of flows without a jump in time. Windows never span two."""

    number: int
    now_ms: int
    last_row: int


class Windows:
    """Adds `COUNT_COLUMNS` to the flows of one network. `late` counts the times that the clock fell too far back."""

    def __init__(self) -> None:
        self.late = 0
        self._rows = 0
        self._timelines: list[_Timeline] = []
        self._timelines_begun = 0
        self._past = pl.DataFrame()

    def add(self, flows: pl.DataFrame) -> pl.DataFrame:
        """The same rows in the same order, with their counts."""
        if flows.is_empty():
            return flows.with_columns(pl.lit(0, pl.Int32).alias(name) for name in COUNT_COLUMNS)
        return flows.hstack(pl.concat(self._count(part) for part in flows.iter_slices(MEMORY)))

    def _count(self, flows: pl.DataFrame) -> pl.DataFrame:
        src, dst, port, protocol = (
            pl.col(name).hash(seed) for seed, name in enumerate(("src_ip", "dst_ip", "dst_port", "protocol"))
        )
        new = as_sent(flows).select(
            src=src ^ protocol,
            dst=dst ^ protocol,
            service=src ^ dst ^ port ^ protocol,
            pair=src ^ dst ^ protocol,
            port=port,
            # A log has one row for a connection however long it lasts, so later reports must not count again.
            flows=~pl.col("continued"),
            failed=~pl.col("continued") & is_failed(),
            row=pl.int_range(self._rows, self._rows + flows.height),
            tick=pl.Series(self._ticks(flows.select(due_ms()).to_series().to_list()), dtype=pl.Int64),
        )
        known = pl.concat([self._past, new]) if self._past.height else new
        counts = _window_counts(known.sort("tick", maintain_order=True), first_row=self._rows)
        self._rows += flows.height
        in_reach = (
            pl.col("tick").is_between(now - _LONGEST_MS, now)
            for now in (line.number << _TIME_BITS | line.now_ms for line in self._timelines)
        )
        self._past = known.tail(MEMORY).filter(pl.any_horizontal(in_reach))
        return counts

    def _ticks(self, times_ms: list[int]) -> list[int]:
        """Each flow's timeline and that timeline's clock, in one number.

        A flow that is a little late counts as of now. One that is far off, either way, goes on a timeline of its own,
        so neither a wild time nor a clock that was set back empties or freezes the windows.
        """
        ticks = []
        for row, time in enumerate(times_ms, self._rows):
            for line in self._timelines:
                if -_LATENESS_MS <= time - line.now_ms <= _LONGEST_MS:
                    break
            else:
                line = self._begin_timeline(time, row)
            if time > line.now_ms:
                line.now_ms = time
            line.last_row = row
            ticks.append(line.number << _TIME_BITS | line.now_ms)
        return ticks

    def _begin_timeline(self, time_ms: int, row: int) -> _Timeline:
        recent = sorted(self._timelines, key=lambda line: -line.last_row)[: _MOST_TIMELINES - 1]
        self.late += bool(recent) and time_ms < recent[0].now_ms
        self._timelines_begun += 1
        line = _Timeline(self._timelines_begun % 2**_TIMELINE_BITS, time_ms, row)
        self._timelines = sorted([*recent, line], key=lambda line: -line.now_ms)
        return line


def _window_counts(known: pl.DataFrame, first_row: int) -> pl.DataFrame:
    """The counts of the rows from `first_row` on. `known` is sorted by tick, so that each window is a run of rows."""
    column = {name: known[name].to_numpy() for name in known.columns}
    tick, row = column["tick"], column["row"]
    arrival = (tick >> _TIME_BITS << _TIME_BITS) + row
    remembered = np.searchsorted(arrival, arrival - MEMORY)
    firsts = {
        window: np.maximum(remembered, np.searchsorted(tick, tick - seconds * 1000, "right"))
        for window, seconds in WINDOWS_S.items()
    }
    counts = {}
    for group, names in _COUNTS.items():
        order, packed = _grouped(column[group])
        values = {"peers": column["pair"], "ports": column[group] ^ column["port"]}
        totals = {name: np.append(0, column[name][order].cumsum()) for name in names if name not in values}
        repeats = {name: _repeats(values[name][order]) for name in names if name in values}
        wanted = np.empty((row >= first_row).sum(), np.int64)
        places = np.flatnonzero(row[order] >= first_row)
        wanted[row[order[places]] - first_row] = places
        for window, first in firsts.items():
            left = np.searchsorted(packed, packed - order + first[order])
            for name in names:
                count = totals[name][1:] - totals[name][left] if name in totals else _distinct(left, *repeats[name])
                counts[f"{group}_{name}_{window}"] = count[wanted].astype(np.int32)
    return pl.DataFrame(counts)


def _grouped(hashes: NDArray[np.uint64]) -> tuple[Integers, Integers]:
    """The stable order that brings equal hashes together, and the sorted hashes with each one's place in the low bits.

    Sorting such packed numbers is many times faster than a stable argsort.
    """
    packed = np.sort(hashes.view(np.int64) >> _ROW_BITS << _ROW_BITS | np.arange(len(hashes)))
    return packed & (1 << _ROW_BITS) - 1, packed


def _repeats(hashes: NDArray[np.uint64]) -> tuple[Integers, Integers]:
    """The places whose value occurred before, and where it last did."""
    order, packed = _grouped(hashes)
    same = np.flatnonzero(packed[1:] >> _ROW_BITS == packed[:-1] >> _ROW_BITS)
    return order[same + 1], order[same]


def _distinct(left: Integers, repeat: Integers, previous: Integers) -> Integers:
    """The number of distinct values in each window `left[i]` to `i`, where `left` never falls.

    A repeat is a duplicate in every window from its own until the first that has left its previous occurrence behind.
    """
    size = len(left)
    left_behind = np.bincount(left, minlength=size).cumsum()[previous]
    change = np.bincount(repeat, minlength=size + 1) - np.bincount(np.maximum(repeat, left_behind), minlength=size + 1)
    duplicates: Integers = change.cumsum()[:size]
    return np.arange(1, size + 1) - left - duplicates

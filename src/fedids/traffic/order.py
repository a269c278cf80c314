"""The one order in which records are taken, and the one clock that says what time it is for each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.flows import due_ms
from fedids.traffic.records import Records

LATENESS_S, LEAP_S = 300, 600
"""A flow fits a timeline if it is at most so far behind its clock, or ahead of it."""
TIME_BITS = 44
_TIMELINE_BITS = 19
_MOST_TIMELINES = 8
_BLOCK_ROWS = 1024
_DUE_MS = due_ms()
_FLOW_WEIGHT = 8
"""A flow, with its features, takes the room of so many other records."""


class EventOrder:
    """A buffer that lets records out in the order in which they fall due, and has room for `capacity` flows.

    A flow falls due when a live meter would report it, and any other record at its own time.
    """

    def __init__(self, capacity: int = 100_000) -> None:
        self._room = capacity * _FLOW_WEIGHT
        self.waiting = Records()

    def push(self, records: Records, now: float | None = None, present: float | None = None) -> Records:
        """Take records in. Return those for which there is no room and, given a clock, those due before `now`.

        `present` is the true time, where `now` is kept behind it so that late records can find their place.
        """
        self.waiting = Records.concat([self.waiting, records])
        excess = _weight(self.waiting) - self._room
        if now is None and excess < self._room / 2:
            return Records()
        self.waiting = self.waiting.map(_sorted)
        crowded_out, self.waiting = _cut(self.waiting, _earliest(self.waiting, excess))
        if now is None:
            return crowded_out
        # A record from the far future has a wrong time, and would wait for ever.
        window = now * 1000, ((present or now) + LEAP_S) * 1000
        due = self.waiting.map(lambda table: table.filter(~_due_ms(table).is_between(*window)))
        self.waiting = self.waiting.map(lambda table: table.filter(_due_ms(table).is_between(*window)))
        return Records.concat([crowded_out, due])

    def flush(self) -> Records:
        waiting, self.waiting = self.waiting, Records()
        return waiting.map(_sorted)


def in_batches(records: Records, flows: int) -> Iterator[Records]:
    """Records that are in order, cut into consecutive stretches of time with the room of so many flows each."""
    while records.height:
        counts = _earliest(records.map(lambda table: table.head(flows * _FLOW_WEIGHT)), flows * _FLOW_WEIGHT)
        batch, records = _cut(records, counts)
        yield batch


def time_span(records: Records) -> tuple[float, float]:
    """When the first and the last of some records fall due."""
    dues = pl.concat(table.select(due=_due_ms(table)) for table in records)["due"].to_numpy() / 1000
    return float(dues.min()), float(dues.max())


def split_at(records: Records, time: float) -> tuple[Records, Records]:
    """The records that fall due before a time, and the others."""
    before = records.map(lambda table: table.filter(_due_ms(table) < 1000 * time))
    return before, records.map(lambda table: table.filter(_due_ms(table) >= 1000 * time))


def _due_ms(table: pl.DataFrame) -> pl.Expr:
    return due_ms() if "start" in table else (pl.col("time") * 1000).cast(pl.Int64)


def _sorted(table: pl.DataFrame) -> pl.DataFrame:
    if "start" not in table:
        return table if table["time"].is_sorted() else table.sort("time", maintain_order=True)
    keys = pl.arg_sort_by(due_ms(), "start", "src_port", "dst_port", "src_ip", "dst_ip", maintain_order=True)
    return table[table.select(keys).to_series()]


def _cut(records: Records, counts: list[int]) -> tuple[Records, Records]:
    """So many of each table's first rows, and the rest. Nothing is copied."""
    pairs = [(table.head(count), table.slice(count)) for table, count in zip(records, counts, strict=True)]
    return Records(*(first for first, _ in pairs)), Records(*(rest for _, rest in pairs))


def _weight(records: Records) -> int:
    return records.height + (_FLOW_WEIGHT - 1) * records.flows.height


def _earliest(records: Records, weight: int) -> list[int]:
    """How many of each sorted table's rows are among the earliest records that take so much room."""
    if weight <= 0:
        return [0 for _ in records]
    if records.height == records.flows.height:
        return [min(table.height, weight // _FLOW_WEIGHT) for table in records]
    dues = [table.select(_due_ms(table)).to_series().to_numpy() for table in records]
    tables = np.repeat(np.arange(len(dues)), [len(due) for due in dues])[np.concatenate(dues).argsort(kind="stable")]
    taken = tables[np.where(tables == 0, _FLOW_WEIGHT, 1).cumsum() <= weight]
    return list(np.bincount(taken, minlength=len(dues)).tolist())


@dataclass
class Continuity:
    """Tells an input that follows the one before, as a rotated file does, from one that covers the same time.

    It goes by when flows ended, since a log has a connection where it ends. `first` and `last` are the last input's.
    """

    first: float = math.inf
    last: float = -math.inf

    def is_broken_by(self, flows: pl.DataFrame, *, is_new_input: bool) -> bool:
        """Take each batch in turn. True if it begins an input that does not follow the last."""
        ends = (flows["start"] + flows["duration_s"]).to_numpy()
        if not len(ends):
            return False
        # A logger writes an idle connection some minutes after its end, and so in the next file.
        is_broken = is_new_input and ends.min() < max(self.last - LEAP_S, (self.first + self.last) / 2)
        if is_new_input:
            self.first, self.last = math.inf, -math.inf
        self.first, self.last = min(self.first, ends.min()), max(self.last, ends.max())
        return bool(is_broken)


def _fits(lead_ms: int | NDArray[np.int64]) -> bool | NDArray[np.bool_]:
    return (lead_ms >= -LATENESS_S * 1000) & (lead_ms <= LEAP_S * 1000)


@dataclass(slots=True)
class Timeline:
    """A stretch of flows without a jump in time."""

    number: int
    now_ms: int
    last_row: int

    @property
    def tick(self) -> int:
        """The timeline and its clock in one number."""
        return self.number << TIME_BITS | self.now_ms


@dataclass
class Clock:
    """A flow that is a little late counts as of now. One that is far off, either way, goes on a timeline of its own.

    So neither a wild time nor a clock that was set back disturbs what is known of the present. `rows` counts the
    flows so far, and `begun` the timelines.
    """

    timelines: list[Timeline] = field(default_factory=list)
    rows: int = 0
    begun: int = 0

    def ticks(self, flows: pl.DataFrame) -> NDArray[np.int64]:
        """Each flow's `Timeline.tick`."""
        times = flows.select(_DUE_MS).to_series().to_numpy()
        blocks = (times[top : top + _BLOCK_ROWS] for top in range(0, len(times), _BLOCK_ROWS))
        return np.concatenate([np.zeros(0, np.int64), *map(self._advance, blocks)])

    def _advance(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        first_row, self.rows = self.rows, self.rows + len(times)
        for line in self.timelines[:1]:  # Mostly, all of them fit the timeline that each would try first.
            now = np.maximum.accumulate(np.append(line.now_ms, times))
            if np.all(_fits(times - now[:-1])):
                line.now_ms, line.last_row = int(now[-1]), self.rows - 1
                return line.number << TIME_BITS | now[1:]
        return np.array([self._tick(time, row) for row, time in enumerate(times.tolist(), first_row)], np.int64)

    def _tick(self, time_ms: int, row: int) -> int:
        for line in self.timelines:
            if _fits(time_ms - line.now_ms):
                break
        else:
            line = self._begin(time_ms, row)
        line.now_ms, line.last_row = max(line.now_ms, time_ms), row
        return line.tick

    def _begin(self, time_ms: int, row: int) -> Timeline:
        recent = sorted(self.timelines, key=lambda line: -line.last_row)[: _MOST_TIMELINES - 1]
        self.begun += 1
        line = Timeline(self.begun % 2**_TIMELINE_BITS, time_ms, row)
        self.timelines = sorted([*recent, line], key=lambda line: -line.now_ms)
        return line

"""The one order in which flows are taken, and the one clock that says what time it is for each."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.flows import due_ms, no_flows

LATENESS_S, LEAP_S = 300, 600
"""A flow fits a timeline if it is at most so far behind its clock, or ahead of it."""
TIME_BITS = 44
_TIMELINE_BITS = 19
_MOST_TIMELINES = 8


class EventOrder:
    """A buffer that lets flows out in the order in which they fall due, and holds at most `capacity`."""

    def __init__(self, capacity: int = 100_000) -> None:
        self._capacity = capacity
        self._waiting = no_flows().with_columns(due=due_ms())

    def push(self, flows: pl.DataFrame, now: float | None = None) -> pl.DataFrame:
        """Take flows in. Return those for which there is no room and, given a clock, those that are due."""
        self._waiting = pl.concat([self._waiting, flows.with_columns(due=due_ms())])
        leaves = pl.int_range(pl.len()) < self._waiting.height - self._capacity
        if now is not None:
            # A flow from the far future has a wrong time, and would wait for ever.
            leaves |= ~pl.col("due").is_between(now * 1000, (now + LEAP_S) * 1000)
        elif self._waiting.height < self._capacity * 1.5:
            return no_flows()
        return self._release(leaves)

    def flush(self) -> pl.DataFrame:
        return self._release(pl.lit(True))

    def _release(self, leaves: pl.Expr) -> pl.DataFrame:
        keys = pl.arg_sort_by("due", "start", "src_port", "dst_port", "src_ip", "dst_ip", maintain_order=True)
        order = self._waiting.select("due", row=keys).with_columns(pl.col("due").gather("row"))
        leaving, self._waiting = (self._waiting[order.filter(mask)["row"]] for mask in (leaves, ~leaves))
        return leaving.drop("due")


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
    flows so far, and `set_back` the timelines that began in the past.
    """

    timelines: list[Timeline] = field(default_factory=list)
    rows: int = 0
    begun: int = 0
    set_back: int = 0

    def ticks(self, flows: pl.DataFrame) -> NDArray[np.int64]:
        """Each flow's `Timeline.tick`."""
        ticks = []
        for row, time in enumerate(flows.select(due_ms()).to_series().to_list(), self.rows):
            for line in self.timelines:
                if -LATENESS_S * 1000 <= time - line.now_ms <= LEAP_S * 1000:
                    break
            else:
                line = self._begin(time, row)
            if time > line.now_ms:
                line.now_ms = time
            line.last_row = row
            ticks.append(line.number << TIME_BITS | line.now_ms)
        self.rows += flows.height
        return np.array(ticks, np.int64)

    def _begin(self, time_ms: int, row: int) -> Timeline:
        recent = sorted(self.timelines, key=lambda line: -line.last_row)[: _MOST_TIMELINES - 1]
        self.set_back += bool(recent) and time_ms < recent[0].now_ms
        self.begun += 1
        line = Timeline(self.begun % 2**_TIMELINE_BITS, time_ms, row)
        self.timelines = sorted([*recent, line], key=lambda line: -line.now_ms)
        return line

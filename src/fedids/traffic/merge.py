"""Streams of records that may cover the same time, merged into one with little of each in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf

import polars as pl

from fedids.traffic.records import Records

_MOST_OPEN = 100
_TIME = pl.nth(0)


@dataclass(eq=False)
class Source:
    """One stream to merge.

    Its `batches` are roughly in order. The next is read only when the other streams have come to the time `reached`.
    """

    reached: float
    batches: Iterator[Records]
    waiting: Records = field(default_factory=Records)


def merged(sources: Iterable[Source]) -> Iterator[Records]:
    """All the records, about as well in order as each source's own are. `EventOrder` does the rest."""
    unopened, opened = sorted(sources, key=lambda source: source.reached)[::-1], list[Source]()
    while unopened or opened:
        may_open = unopened[-1:] if len(opened) < _MOST_OPEN else []
        behind = min([*opened, *may_open], key=lambda source: source.reached)
        if behind not in opened:
            opened.append(unopened.pop())
        ready = [_take(source, inf if source is behind else behind.reached) for source in opened]
        if any(records.height for records in ready):
            yield Records.concat(ready)
        if (batch := next(behind.batches, None)) is None:
            opened.remove(behind)
        elif batch.height:
            # Not the latest time, or one wrong time would hold the source back until all the others had ended.
            times = pl.concat(table.to_series() for table in batch)
            behind.waiting, behind.reached = batch, times.quantile(0.99, "lower") or 0


def _take(source: Source, until: float) -> Records:
    waiting = source.waiting
    if until == inf or not waiting.height:
        source.waiting = Records()
        return waiting
    source.waiting = waiting.map(lambda table: table.filter(until < _TIME))
    return waiting.map(lambda table: table.filter(until >= _TIME))

"""The records of a growing log and of Zeek's other logs beside it, in the order that the finished logs would give."""

import io
import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from math import inf
from pathlib import Path
from threading import Event

import polars as pl
from pydantic import Field

from fedids.errors import FedidsError
from fedids.streams import open_source
from fedids.traffic.flows import REPORT_EVERY_S
from fedids.traffic.live.bookmark import Bookmark, SavedState
from fedids.traffic.live.rotation import skip_nuls
from fedids.traffic.live.tail import Tail
from fedids.traffic.order import LEAP_S, EventOrder
from fedids.traffic.readers.captures import is_capture
from fedids.traffic.readers.logs import check_head, is_log
from fedids.traffic.readers.zeek import ZEEK_LOGS
from fedids.traffic.records import Records

HOLD_S = 60.0
"""A record waits this long after it fell due, for earlier ones that the logger has yet to write."""
IDLE_S = 5.0
"""When the logs have had no new record for this long, this machine's clock stands in for theirs."""
MAIN = "conn"

_TICK_S = 0.25
_MOST_FUTURE = 20
"""More records from the future than this, one after the other, mean that the logger's clock is ahead."""
_log = logging.getLogger(__name__)


class Place(SavedState):
    """Where a follower stands: a bookmark for each kind of log, and the records still `held`, as Parquet by table."""

    bookmarks: dict[str, Bookmark]
    held: dict[str, bytes] = Field(default_factory=dict)


class Follower:
    """Follows a Zeek conn log or an EVE log, from its start or from a `place` that an earlier run reached.

    Traffic up to `backlog_until` was in the logs already when this run began.
    """

    def __init__(self, log: Path, place: Place | None = None) -> None:
        self.name, self.is_idle, self.backlog_until = str(log), False, inf
        logs = {MAIN: log} | {kind: log.with_stem(kind) for kind in ZEEK_LOGS if log.stem == MAIN}
        marks = place.bookmarks if place else {MAIN: _start_of(log)}
        self._tails = {kind: Tail(path, marks.get(kind) or Bookmark.at_start(path)) for kind, path in logs.items()}
        self._reached = dict.fromkeys(self._tails.values(), -inf)
        self._future: Counter[Tail] = Counter()
        self._order = EventOrder()
        self._order.waiting = _unpacked(place.held if place else {})
        self._heard, self._records = time.monotonic(), 0

    def place(self) -> Place:
        """Where to go on after the batches so far."""
        marks = {kind: tail.mark.model_copy(deep=True) for kind, tail in self._tails.items()}
        return Place(bookmarks=marks, held=_packed(self._order.waiting))

    def counts(self) -> Counter[str]:
        """Totals since the start."""
        return Counter(
            records=self._records, unreadable=sum(tail.parser.skipped.total() for tail in self._tails.values())
        )

    def batches(self, stop: Event) -> Iterator[Records]:
        """The records that have waited long enough, a few times a second even if there are none."""
        try:
            is_last = False
            while not is_last:
                is_last, before = stop.is_set(), self._offsets()
                yield self._poll(is_last)
                if not is_last and (self._is_at_end() or self._offsets() == before):
                    time.sleep(_TICK_S)
        finally:
            for tail in self._tails.values():
                tail.close()
        if self._tails[MAIN].mark.unfinished:
            _log.info(f"The last line read from {self.name} has no end yet, so it has not been checked.")

    def flush(self) -> Records:
        """The records that are still held, for a run that no other will continue."""
        return self._order.flush()

    def _offsets(self) -> list[int]:
        return [tail.mark.offset for tail in self._tails.values()]

    def _is_at_end(self) -> bool:
        return all(tail.is_at_end for tail in self._tails.values())

    def _least_reached(self) -> float:
        """The time up to which all the logs have been read."""
        return min((reached for tail, reached in self._reached.items() if not tail.is_at_end), default=inf)

    def _read(self, tail: Tail, wall: float) -> Records:
        """A stray record from the future is left out, since its time would close every incident."""
        if not (records := tail.poll()).height:
            return records
        sound = records.map(
            lambda table: table.filter(pl.col("start" if "start" in table else "time") <= wall + LEAP_S)
        )
        future = records.height - sound.height
        self._future[tail] = future + (0 if sound.height else self._future[tail])
        if self._future[tail] > _MOST_FUTURE or (not sound.height and self._reached[tail] == -inf):
            return records
        tail.parser.skipped += Counter({"with a time in the future": future})
        return sound

    def _poll(self, is_last: bool) -> Records:
        wall, least, parts = time.time(), self._least_reached(), []
        # A log that is ahead of another waits for it, or a backlog would overflow the buffer.
        for tail in [tail for tail, reached in self._reached.items() if tail.is_at_end or reached <= least]:
            if (records := self._read(tail, wall)).height:
                parts.append(records)
                self._records += records.height
                self._reached[tail], self._heard = _latest(records, wall), time.monotonic()
        self.is_idle = self._is_at_end() and (is_last or time.monotonic() - self._heard >= IDLE_S)
        if self._is_at_end():
            now = max((reached for reached in self._reached.values() if reached <= wall + LEAP_S), default=-inf)
            if self.backlog_until == inf:
                self.backlog_until = max(now, _latest(self._order.waiting, wall)) + 2 * REPORT_EVERY_S
        else:
            now = self._least_reached()
        if not parts and not self._order.waiting.height:
            return Records()
        return self._order.push(Records.concat(parts), (max(now, wall) if self.is_idle else now) - HOLD_S, wall)


def _latest(records: Records, wall: float) -> float:
    """A time that the logger's clock has passed, as nothing is logged before it happens. Future times are ignored."""
    ends = pl.concat(table["start"] + table["duration_s"] if "start" in table else table["time"] for table in records)
    return float(ends.filter(ends <= wall + LEAP_S).to_numpy().max(initial=-inf))


def _packed(records: Records) -> dict[str, bytes]:
    tables = {}
    for field, table in zip(fields(records), records, strict=True):
        if table.height:
            table.write_parquet(content := io.BytesIO(), compression_level=1, statistics=False)
            tables[field.name] = content.getvalue()
    return tables


def _unpacked(tables: dict[str, bytes]) -> Records:
    try:
        return Records.concat([Records(), Records(**{name: pl.read_parquet(table) for name, table in tables.items()})])
    except (pl.exceptions.PolarsError, OSError, TypeError) as error:
        raise FedidsError(f"The records in the sensor's state are damaged ({error}). Remove that file.") from error


def _start_of(log: Path) -> Bookmark:
    if not log.is_file():
        raise FedidsError(f"{log} is not a file. --follow takes the log that Zeek or Suricata is writing.")
    mark = Bookmark.at_start(log)
    with open_source(log) as stream:
        is_plain = stream.seekable() and not is_capture(stream.peek())
        is_truncated = is_plain and skip_nuls(stream) > 0
        head = stream.peek()
    if is_plain and (b"\n" not in head or is_log(mark.header.encode() + b"\n" + head)):
        check_head(head, str(log))
        return mark
    if is_truncated:
        raise FedidsError(f"{log} was truncated, and no copy beside it has its header. Restart Zeek before --follow.")
    raise FedidsError(
        f"{log} is not a plain Zeek conn log or EVE log, so it cannot be followed. "
        "Leave out --follow, or use --interface for live packets."
    )

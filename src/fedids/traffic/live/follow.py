"""Flows from a log that grows and is rotated, going on after a restart where the last run stopped."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event

import polars as pl

from fedids.errors import FedidsError
from fedids.streams import open_source
from fedids.traffic.flows import no_flows
from fedids.traffic.live.bookmark import TAIL_BYTES, Bookmark, digest
from fedids.traffic.order import EventOrder
from fedids.traffic.readers.captures import is_capture
from fedids.traffic.readers.logs import LogParser, is_log
from fedids.traffic.records import Records

_BLOCK_BYTES = 1 << 22
_TICK_S = 0.25
_log = logging.getLogger(__name__)


class Follower:
    """Follows a Zeek conn log or an EVE log, and keeps its place in the file `state`."""

    def __init__(self, log: Path, state: Path) -> None:
        self.name = str(log)
        self._log, self._state = log, state
        self._parser = LogParser(self.name)
        self._files = ExitStack()
        self._history = no_flows()
        if saved := Bookmark.load(state):
            header = saved.header.encode() + b"\n"
            self._parser.parse(header)
            self._history = _in_order(LogParser(self.name).parse(header + self._resume(saved))).flows
        else:
            _check_log(log)
            self._open(log, log.stat().st_mtime_ns)

    def history(self) -> pl.DataFrame:
        """Flows from just before the place where this run began."""
        return self._history

    def counts(self) -> Counter[str]:
        """Totals since the start."""
        return Counter(unreadable=self._parser.skipped.total())

    def batches(self, stop: Event) -> Iterator[Records]:
        """The flows of new lines, a few times a second even if there are none.

        A batch counts as done when the next is asked for, so a crash may repeat one and never loses one.
        """
        with self._files:
            saved, is_last = None, False
            while not is_last:
                is_last, before = stop.is_set(), self._mark
                yield _in_order(self._poll())
                if self._mark != saved:
                    saved = self._mark
                    saved.save(self._state)
                if self._mark == before:
                    time.sleep(_TICK_S)
        if self._parser.unread:
            _log.info(f"The last line read from {self.name} has no end yet. The next run begins with it.")

    def _poll(self) -> Records:
        if self._has_lost_place():
            self._resume(self._mark)
        # A writer that has begun the next file has finished this one, so look for that first.
        is_finished = self._next_file() is not None
        block = self._stream.read(_BLOCK_BYTES)
        text = self._parser.unread + block
        records = self._parser.parse(block) if block else Records()
        if whole := text[: text.rfind(b"\n") + 1]:
            self._move(self._mark.offset + len(whole), self._tail + whole, self._status().st_mtime_ns)
        if not block and is_finished and (file := self._next_file()):
            records = self._parser.parse(b"\n")
            self._open(file, self._status().st_mtime_ns)
        return records

    def _has_lost_place(self) -> bool:
        """Whether the open file was copied and truncated."""
        if not self._mark.offset:
            file = self._successor(self._mark)
            return file is not None and file != self._log and not self._is_open(file)
        at = self._mark.offset - len(self._tail)
        return self._stream.seekable() and os.pread(self._stream.fileno(), len(self._tail), at) != self._tail

    def _is_open(self, file: Path) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(file.stat(), self._status())
        return False

    def _next_file(self) -> Path | None:
        if self._stream.seekable() and self._is_open(self._log):
            return None
        return self._successor(self._mark.model_copy(update={"modified_ns": self._status().st_mtime_ns}))

    def _successor(self, mark: Bookmark) -> Path | None:
        with suppress(FileNotFoundError):
            file = mark.successor(self._log)
            return file if file.stat().st_size else None
        return None

    def _resume(self, mark: Bookmark) -> bytes:
        """Go to `mark`, and return some of the whole lines before it."""
        if file := mark.find(self._log):
            self._open(file, mark.modified_ns)
            if before := mark.seek(self._stream):
                self._move(mark.offset, before, mark.modified_ns)
                return before if len(before) == mark.offset else before.partition(b"\n")[2]
        elif mark.offset:
            _log.warning(f"The file that {self.name} used to be is gone. Lines added to it since are not checked.")
        self._open(mark.successor(self._log), mark.modified_ns)
        return b""

    def _open(self, file: Path, done_until_ns: int) -> None:
        self._files.close()
        self._stream = self._files.enter_context(open_source(file))
        self._parser.unread = b""
        self._packed_status = file.stat()
        self._move(0, b"", done_until_ns)

    def _status(self) -> os.stat_result:
        return os.fstat(self._stream.fileno()) if self._stream.seekable() else self._packed_status

    def _move(self, offset: int, before: bytes, modified_ns: int) -> None:
        self._tail = before[-TAIL_BYTES:]
        self._mark = Bookmark(
            offset=offset,
            tail_sha256=digest(before),
            modified_ns=modified_ns,
            header=self._parser.header,
        )


def _check_log(log: Path) -> None:
    if not log.is_file():
        raise FedidsError(f"{log} is not a file. --follow takes the log that Zeek or Suricata is writing.")
    with open_source(log) as stream:
        head = stream.peek()
        if is_capture(head) or not stream.seekable() or (b"\n" in head and not is_log(head)):
            raise FedidsError(
                f"{log} is not a plain Zeek conn log or EVE log, so it cannot be followed. "
                "Leave out --follow, or use --interface for live packets."
            )


def _in_order(records: Records) -> Records:
    order = EventOrder()
    return Records.concat([order.push(records), order.flush()]) if records.height else records

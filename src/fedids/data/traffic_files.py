"""The captures and logs of a folder as one stream of records."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from math import inf
from pathlib import Path
from typing import Literal, get_args

import polars as pl

from fedids.data.folders import without_copies
from fedids.errors import FedidsError
from fedids.streams import open_input, read_up_to
from fedids.traffic.merge import Source, merged
from fedids.traffic.packets.reader import PacketReader
from fedids.traffic.pairing import paired
from fedids.traffic.readers.captures import CaptureParser, is_capture
from fedids.traffic.readers.logs import LogParser, is_log, is_netflow
from fedids.traffic.readers.stream import capture_records, last_records, log_records
from fedids.traffic.readers.zeek_commands import REPEATED
from fedids.traffic.records import Records

Kind = Literal["capture", "log", "netflow"]

_HEAD_BYTES, _BLOCK_BYTES = 1 << 16, 1 << 22
_OVERLAP_S, _GAP_S = 5, 600
"""A capture carries another on if it begins at most so long before that one's end, or after it."""
_TRAFFIC_NAME = re.compile(r"^conn\.|^eve\b.*\.json|\.(p?cap(ng)?\d*|binetflow)(\.gz|\.zst)?$")
_log = logging.getLogger(__name__)


def kind_of(head: bytes) -> Kind | None:
    """The kind of traffic in a file that begins so."""
    return "capture" if is_capture(head) else "netflow" if is_netflow(head) else "log" if is_log(head) else None


def file_records(stream: BufferedReader, name: str, kind: Kind, *, flows_only: bool) -> Iterator[Records]:
    if kind == "capture":
        reader = PacketReader(flows_only=flows_only)
        yield from capture_records(stream, name, reader)
        yield last_records(name, reader)
    else:
        batches = log_records(stream, name, flows_only=flows_only)
        yield from paired(batches) if kind == "netflow" else batches


@dataclass(frozen=True)
class _File:
    path: Path
    kind: Kind
    begins: float


class TrafficFiles:
    """Those among a folder's files that hold traffic. `problems` say why others could not be read.

    Their times come from their content, for the names of rotated files sort in no one way.
    """

    def __init__(self, folder: Path, paths: list[Path], *, flows_only: bool) -> None:
        self.problems: list[FedidsError] = []
        self.other_log: Path | None = None
        self._misnamed: list[Path] = []
        self._folder, self._count, self._flows_only = folder, len(paths), flows_only
        self._has_conn_log = any(_is_named_conn(path) for path in paths)
        self._command_logs: dict[Path, set[str]] = {}
        files = {path: file for path in paths if (file := self._look_at(path))}
        self.files = {path: file for path, file in files.items() if not self._is_repeated(path)}
        self._has_records = False

    def records(self) -> Iterator[Records]:
        """Merged by time. A file that cannot be read is named in a warning, and fails the run only if all do."""
        for problem in self.problems:
            _log.warning(f"Left out: {problem}")
        for path in self._misnamed:
            _log.warning(f"Left out: {path} does not begin as a capture or a log does, so it may be damaged.")
        if len(self.files) < self._count:
            counts = f"{len(self.files):,} of {self._count:,} files"
            _log.info(f"{self._folder}: reading {counts}; the rest are no captures or logs that are needed.")
        files = sorted((self.files[path] for path in without_copies([*self.files])), key=lambda file: file.begins)
        captures, logs, exports = ([file for file in files if file.kind == kind] for kind in get_args(Kind))
        sources = [Source(file.begins, self._read(file)) for file in logs]
        sources += [Source(file.begins + _OVERLAP_S, self._rotated(file, captures)) for file in captures]
        if exports:
            one_way = merged(Source(file.begins, self._read(file)) for file in exports)
            sources.append(Source(exports[0].begins, paired(one_way)))
        yield from merged(sources)
        if self.problems and not self._has_records:
            raise self.problems[-1]

    def _is_repeated(self, path: Path) -> bool:
        """Whether another of Zeek's logs beside this one has the same requests."""
        wider = {REPEATED[kind] for kind in self._command_logs.get(path, ()) if kind in REPEATED}
        return bool(wider) and any(
            other.parent == path.parent and kinds == wider for other, kinds in self._command_logs.items()
        )

    def _look_at(self, path: Path) -> _File | None:
        try:
            with open_input(path) as stream:
                if kind := kind_of(stream.peek()):
                    begins = self._first_time(stream, path, kind)
                    return None if begins is None else _File(path, kind, begins)
                if _TRAFFIC_NAME.search(path.name) and stream.peek():
                    self._misnamed.append(path)
        except FedidsError as error:
            self.problems.append(error)
        return None

    def _first_time(self, stream: BufferedReader, path: Path, kind: Kind) -> float | None:
        """None for a log of Zeek's that is not needed."""
        head = read_up_to(stream, _HEAD_BYTES)
        if kind == "capture":
            return next((float(frames.time[0]) for frames in CaptureParser(str(path)).parse(head)), inf)
        parser = LogParser(str(path), flows_only=self._flows_only)
        records = parser.parse(head)
        # Where Zeek keeps each kind of record in a file of its own, there is no need to look further into the others.
        may_be_merged = not (parser.other_kind and self._has_conn_log) or _is_named_conn(path)
        while may_be_merged and not records.height and (block := read_up_to(stream, _BLOCK_BYTES)):
            records = parser.parse(block)
        if not records.height and may_be_merged and not parser.unread.startswith(b"#"):
            records = parser.finish()
        if not records.height and parser.other_kind:
            self.other_log = path
            return None
        self._command_logs[path] = parser.command_logs
        # A connection is logged when it ends, which may be days after it began.
        flows = records.flows.select(pl.col("start") + pl.col("duration_s"))
        return min((min(table.to_series()) for table in (flows, *[*records][1:]) if table.height), default=inf)

    def _read(self, file: _File, reader: PacketReader | None = None) -> Iterator[Records]:
        name, has_begun = str(file.path), False
        try:
            with open_input(file.path) as stream:
                logged = log_records(stream, name, flows_only=self._flows_only)
                for records in capture_records(stream, name, reader) if reader else logged:
                    has_begun |= bool(records.height or (reader and reader.packets))
                    self._has_records |= has_begun
                    yield records
        except FedidsError as error:
            self.problems.append(error)
            _log.warning(f"{'Read only in part' if has_begun else 'Left out'}: {error}")

    def _rotated(self, first: _File, unread: list[_File]) -> Iterator[Records]:
        """A capture, unless another has taken it on, and those that carry it on."""
        if first not in unread:
            return
        reader = PacketReader(flows_only=self._flows_only)
        file: _File | None = first
        while file:
            unread.remove(file)
            yield from self._read(file, reader)
            file = _next_capture(file, reader.now, unread)
        yield last_records(str(first.path), reader)


def _next_capture(last: _File, now: float, unread: list[_File]) -> _File | None:
    """Where several interfaces' captures are rotated together, each goes on in one whose name differs only by time."""
    following = [file for file in unread if -_OVERLAP_S <= file.begins - now <= _GAP_S]
    return min(following, key=lambda file: _series(file.path) != _series(last.path), default=None)


def _series(path: Path) -> str:
    return re.sub(r"\d{2,}|\.(gz|zst)$", "", str(path))


def _is_named_conn(path: Path) -> bool:
    return path.name.startswith("conn.")

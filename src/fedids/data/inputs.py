"""Reading any input: captures, logs and ordinary tables, told apart by their content."""

import logging
from collections.abc import Iterable, Iterator
from io import BufferedReader
from math import inf
from pathlib import Path

import polars as pl

from fedids.errors import FedidsError
from fedids.features.sets import FLOW_FEATURES, check_kind
from fedids.streams import open_source
from fedids.tables.cells import to_text
from fedids.tables.reading import stream_table, typed
from fedids.tables.schema import Schema
from fedids.traffic.flows import FLOW_COLUMNS
from fedids.traffic.order import EventOrder, in_batches
from fedids.traffic.packets.reader import PacketReader
from fedids.traffic.readers.captures import CaptureParser, is_capture
from fedids.traffic.readers.formats import NotConnLogError
from fedids.traffic.readers.logs import LogParser, is_log
from fedids.traffic.readers.stream import NoFlowsError, capture_records, log_records
from fedids.traffic.records import Records

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".data", ".parquet", ".zip"}
_BATCH_ROWS = 25_000
_log = logging.getLogger(__name__)


def is_flows(frame: pl.DataFrame) -> bool:
    return set(FLOW_COLUMNS) - {"label"} <= set(frame.columns)


def read_batches(path: Path, schema: Schema | None = None) -> Iterator[pl.DataFrame]:
    """Read a file, a folder, or standard input for "-": flows in event order, or an ordinary table in its own.

    There is at least one batch, which may be empty. Fails if the input is not of the kind that `schema` describes.
    """
    batches = _read(path, schema, flows_only=True)
    return (batch.flows if isinstance(batch, Records) else batch for batch in batches)


def read_records(path: Path) -> Iterator[Records]:
    """The same for traffic alone, with the commands, claims, names and tunnels beside its flows."""
    batches = _read(path, FLOW_FEATURES.schema, flows_only=False)
    return (batch for batch in batches if isinstance(batch, Records))


def _read(path: Path, schema: Schema | None, *, flows_only: bool) -> Iterator[Records | pl.DataFrame]:
    reader = PacketReader(flows_only=flows_only)
    if not path.is_dir():
        with open_source(path) as stream:
            if _is_traffic(stream):
                _check_schema(path, schema, holds_flows=True)
                yield from _in_order(_records(stream, path, reader, flows_only), reader, path)
            else:
                yield from _table(stream, path, schema)
    elif files := _traffic_files(path, flows_only):
        _check_schema(path, schema, holds_flows=True)
        yield from _in_order(_records_of_files(files, reader, flows_only), reader, path)
    else:
        yield from _tables(path, schema)


def read_whole(path: Path) -> pl.DataFrame:
    """All of an input's rows. A folder of tables has the types that its rows would have in one file."""
    parts = list(read_batches(path))
    mixed = [name for name in parts[0].columns if len({part[name].dtype for part in parts}) > 1]
    whole = pl.concat(part.with_columns(to_text(part[name]) for name in mixed) for part in parts)
    return whole.with_columns(typed(whole[name], str(path)) for name in mixed)


def _name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _is_traffic(stream: BufferedReader) -> bool:
    return is_capture(stream.peek()) or is_log(stream.peek())


def _check_schema(path: Path, schema: Schema | None, *, holds_flows: bool) -> None:
    if schema:
        check_kind(schema, _name(path), is_traffic=holds_flows)


def _records(stream: BufferedReader, path: Path, reader: PacketReader, flows_only: bool) -> Iterator[Records]:
    name = _name(path)
    if is_capture(stream.peek()):
        return capture_records(stream, name, reader)
    return log_records(stream, name, flows_only=flows_only)


def _records_of_files(files: list[Path], reader: PacketReader, flows_only: bool) -> Iterator[Records]:
    for file in files:
        try:
            with open_source(file) as stream:
                yield from _records(stream, file, reader, flows_only)
        except NoFlowsError as error:
            _log.warning(error)


def _in_order(batches: Iterable[Records], reader: PacketReader, path: Path) -> Iterator[Records]:
    order, is_empty = EventOrder(), True
    for records in batches:
        for ready in in_batches(order.push(records), _BATCH_ROWS):
            is_empty = False
            yield ready
    rest = Records.concat([order.push(reader.flush()), order.flush()])
    if evictions := reader.meter.evictions:
        _log.info(f"{_name(path)}: {evictions:,} flows were ended early, because too many were open at once.")
    if unseen := reader.commands.note():
        _log.info(f"{_name(path)}: {unseen}")
    if rest.height:
        yield from in_batches(rest, _BATCH_ROWS)
    elif is_empty:
        _log.warning(f"{_name(path)} holds no flows.")
        yield rest


def _files(folder: Path) -> list[Path]:
    visible = (path for path in folder.rglob("*") if not any(part[0] == "." for part in path.relative_to(folder).parts))
    return sorted(path for path in visible if path.is_file() and path.stat().st_size)


def _traffic_files(folder: Path, flows_only: bool) -> list[Path]:
    """Captures and logs of flows, by their first record's time: the names of rotated files sort in no one way."""
    files, begins, other_log, unreadable = _files(folder), {}, None, []
    for file in files:
        try:
            with open_source(file) as stream:
                if _is_traffic(stream):
                    begins[file] = _first_time(stream.peek(), file, flows_only)
        except NotConnLogError:
            other_log = file
        except FedidsError as error:
            unreadable.append(error)
    if unreadable and not begins and not _table_files(folder):
        raise unreadable[0]
    for problem in unreadable if begins else ():
        _log.warning(f"Left out: {problem}")
    if other_log and not begins:
        raise FedidsError(f"{folder} holds Zeek logs such as {other_log.name}, but no conn log. Add conn.log to it.")
    if begins and len(begins) < len(files):
        _log.info(f"{folder}: reading {len(begins):,} of {len(files):,} files; the rest are no captures or flow logs.")
    return sorted(begins, key=begins.__getitem__)


def _first_time(head: bytes, file: Path, flows_only: bool) -> float:
    if is_capture(head):
        return next((float(frames.time[0]) for frames in CaptureParser(str(file)).parse(head)), inf)
    parser = LogParser(str(file), flows_only=flows_only)
    if not (records := parser.parse(head)).height:
        parser.check_is_conn_log()
    return next((table.item(0, 0) for table in records if table.height), inf)


def _table(stream: BufferedReader, path: Path, schema: Schema | None) -> Iterator[pl.DataFrame]:
    if not stream.peek():
        raise FedidsError(f"{_name(path)} is empty.")
    _check_schema(path, schema, holds_flows=False)
    return stream_table(stream, _name(path), schema)


def _table_files(folder: Path) -> list[Path]:
    return [file for file in _files(folder) if Path(file.name.lower().removesuffix(".gz")).suffix in _TABLE_SUFFIXES]


def _tables(folder: Path, schema: Schema | None) -> Iterator[pl.DataFrame]:
    if not (files := _table_files(folder)):
        raise FedidsError(f"{folder} holds no capture, Zeek conn log, EVE log or table.")
    columns: list[str] = []
    for file in files:
        with open_source(file) as stream:
            for batch in _table(stream, file, schema):
                columns = columns or batch.columns
                if odd := sorted(set(columns) ^ set(batch.columns)):
                    raise FedidsError(
                        f"{file} and {files[0]} differ in the column '{odd[0]}'. Keep one kind of table in a folder."
                    )
                yield batch.select(columns)

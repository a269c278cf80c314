"""Reading any input: captures, logs and ordinary tables, told apart by their content."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from io import BufferedReader
from operator import methodcaller
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from fedids.data.folders import files_in, without_copies
from fedids.data.recording import Recording
from fedids.data.traffic_files import TrafficFiles, file_records, kind_of
from fedids.errors import FedidsError
from fedids.features.sets import FLOW_FEATURES, check_kind
from fedids.storage.frames import Frames
from fedids.storage.scratch import Scratch
from fedids.streams import open_input, open_source
from fedids.tables.column_types import with_one_type
from fedids.tables.reading import store_table, stream_table
from fedids.tables.schema import Schema
from fedids.traffic.flows import FLOW_COLUMNS
from fedids.traffic.order import EventOrder, in_batches
from fedids.traffic.records import Records

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".data", ".parquet", ".arff", ".xlsx", ".zip"}
_BATCH_ROWS = 25_000
_log = logging.getLogger(__name__)


def is_flows(frame: pl.DataFrame) -> bool:
    return set(FLOW_COLUMNS) - {"label"} <= set(frame.columns)


def read_batches(path: Path, schema: Schema | None = None) -> Iterator[pl.DataFrame]:
    """Read a file, a folder, or standard input for "-": flows in event order, or an ordinary table in its own.

    There is at least one batch, which may be empty. Fails if the input is not of the kind that `schema` describes.
    """
    parts = _read(path, schema, None if schema else Scratch(), flows_only=True)
    return (batch for part in parts for batch in ([part.flows] if isinstance(part, Records) else part))


def read_records(path: Path) -> Iterator[Records]:
    """The same for traffic alone, with the commands, claims, names and tunnels beside its flows."""
    batches = _read(path, FLOW_FEATURES.schema, None, flows_only=False)
    return (batch for batch in batches if isinstance(batch, Records))


def _read(
    path: Path, schema: Schema | None, scratch: Scratch | None, *, flows_only: bool
) -> Iterator[Records | Frames]:
    if path.is_dir():
        yield from _folder(path, schema, scratch, flows_only=flows_only)
        return
    with open_input(path) as stream:
        if kind := kind_of(stream.peek()):
            _check_schema(path, schema, holds_flows=True)
            yield from _in_order(file_records(stream, _name(path), kind, flows_only=flows_only), path)
        else:
            yield from _table(stream, path, schema, scratch)


def _folder(
    folder: Path, schema: Schema | None, scratch: Scratch | None, *, flows_only: bool
) -> Iterator[Records | Frames]:
    files = files_in(folder)
    traffic, tables = TrafficFiles(folder, files, flows_only=flows_only), _table_files(files)
    if traffic.files:
        _check_schema(folder, schema, holds_flows=True)
        return _in_order(traffic.records(), folder)
    if traffic.problems and not tables:
        raise traffic.problems[0]
    if other := traffic.other_log:
        raise FedidsError(f"{folder} holds Zeek logs such as {other.name}, but no conn log. Add conn.log to it.")
    if not tables:
        raise FedidsError(f"{folder} holds no capture, Zeek conn log, EVE log, NetFlow or table.")
    return read_tables(_each_once(tables), schema, scratch)


def read_stored(
    path: Path, scratch: Scratch, schema: Schema | None = None, *, flows_only: bool = True
) -> Recording | Frames:
    """All of an input, traffic or a table. A folder of tables has the types that its rows would have in one file.

    `schema` names the columns of a table that has no header, or other names for them.
    """
    recording, tables = Recording(scratch), []
    for part in _read(path, schema, scratch, flows_only=flows_only):
        if isinstance(part, Records):
            recording.add(part)
        else:
            tables.append(part)
    if len(tables) > 1:
        return with_one_type(Frames.concat(tables), str(path), scratch)
    return tables[0] if tables else recording


def tables_in(data: Any) -> list[Path]:
    """The files of an input of tables; none for traffic, a frame or a pipe."""
    if not isinstance(data, str | PathLike) or not (Path(data).is_dir() or Path(data).is_file()):
        return []
    files = _each_once(_table_files(files_in(Path(data)))) if Path(data).is_dir() else [Path(data)]
    for file in files[:1]:
        with open_input(file) as stream:
            return [] if kind_of(stream.peek()) else files
    return []


def read_whole(path: Path) -> pl.DataFrame:
    """An input's flows, or its table, in memory."""
    stored = read_stored(path, Scratch())
    return (stored.flows if isinstance(stored, Recording) else stored).collect()


def _name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _check_schema(path: Path, schema: Schema | None, *, holds_flows: bool) -> None:
    if schema:
        check_kind(schema, _name(path), is_traffic=holds_flows)


def _in_order(batches: Iterable[Records], path: Path) -> Iterator[Records]:
    order, has_flows = EventOrder(), False
    for records in batches:
        has_flows |= bool(records.flows.height or records.commands.height or (records.claims["via"] != "dhcp").any())
        yield from _batches(order.push(records))
    rest = order.flush()
    if not has_flows:
        advice = (
            " Give Zeek's conn.log too, or add `- flow` to eve-log's types in suricata.yaml." if rest.height else ""
        )
        _log.warning(f"{_name(path)} holds no flows.{advice}")
    yield from _batches(rest) if rest.height else [rest]


def _batches(records: Records) -> Iterator[Records]:
    if records.height == records.flows.height:
        return map(Records, records.flows.iter_slices(_BATCH_ROWS))
    return in_batches(records, _BATCH_ROWS)


def _table(stream: BufferedReader, path: Path, schema: Schema | None, scratch: Scratch | None) -> Iterator[Frames]:
    """With `scratch`, a column's type depends on all of its rows, so the table is stored and comes as one part."""
    if not stream.peek():
        raise FedidsError(f"{_name(path)} is empty.")
    _check_schema(path, schema, holds_flows=False)
    name = _name(path)
    streamed = map(Frames.of, stream_table(stream, name, schema)) if schema else ()
    for part in [store_table(stream, name, scratch, schema)] if scratch else streamed:
        if is_flows(part.empty):
            raise FedidsError(f"{name} holds flows, which are read from CSV only. Save them with `write_csv`.")
        yield part


def _unpacked_name(file: Path) -> Path:
    return file.with_suffix("") if file.suffix.lower() in (".gz", ".zst") else file


def _table_files(files: list[Path]) -> list[Path]:
    return [file for file in files if _unpacked_name(file).suffix.lower() in _TABLE_SUFFIXES]


def _each_once(tables: list[Path]) -> list[Path]:
    """Tables have no times, so equal rows may be different events: only a table's own packed file is a copy."""
    by_name = defaultdict(list)
    for table in sorted(tables):
        by_name[_unpacked_name(table)].append(table)
    return [table for alike in by_name.values() for table in without_copies(alike)]


def read_tables(files: list[Path], schema: Schema | None, scratch: Scratch | None) -> Iterator[Frames]:
    """Files of one kind of table, with their columns in one order."""
    columns: list[str] = []
    for file in files:
        with open_source(file) as stream:
            for part in _table(stream, file, schema, scratch):
                columns = columns or part.empty.columns
                if odd := sorted(set(columns) ^ set(part.empty.columns)):
                    raise FedidsError(
                        f"{file} and {files[0]} differ in the column '{odd[0]}'. Keep one kind of table in a folder."
                    )
                yield part.map(methodcaller("select", columns))

"""Tables as people have them, read whole or in batches."""

import io
import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import polars as pl

from fedids.errors import FedidsError
from fedids.storage.frames import Frames
from fedids.storage.scratch import Scratch
from fedids.streams import open_source
from fedids.tables.cells import key, to_numbers
from fedids.tables.column_types import narrowed, with_one_type
from fedids.tables.delimited import read_delimited
from fedids.tables.header import UNNAMED, tidy_names
from fedids.tables.other_formats import as_delimited
from fedids.tables.schema import Schema

log = logging.getLogger(__name__)

_PARQUET_BATCH_CELLS = 1 << 21


def read_table(path: Path) -> pl.DataFrame:
    """A whole table: number columns as Float64, the others as stripped text, and missing values as null."""
    with open_source(path) as stream:
        return store_table(stream, str(path), Scratch()).collect()


def stream_table(stream: io.BufferedReader, name: str, schema: Schema) -> Iterator[pl.DataFrame]:
    """Every row in order, in bounded batches. The schema's numbers are Float64; the rest is left to `conform`."""
    numbers, rows = {key(other) for column in schema.numbers for other in column.names}, 0
    for batch in _batches(stream, name, lambda column: key(column) in numbers, schema):
        yield pl.DataFrame([to_numbers(cells, name, rows) if key(cells.name) in numbers else cells for cells in batch])
        rows += batch.height


def store_table(stream: io.BufferedReader, name: str, scratch: Scratch, schema: Schema | None = None) -> Frames:
    """The same as `read_table`, in batches. A `schema` only gives names: to a table without any, and for aliases."""
    read = (pl.DataFrame(list(map(narrowed, batch))) for batch in _batches(stream, name, lambda _: True, schema))
    table, missing = with_one_type(Frames.store(scratch, read), name, scratch), Counter[str]()
    for batch in table:
        missing.update(batch.null_count().row(0, named=True))
    blank = [column for column in missing if missing[column] == table.height and column.startswith(UNNAMED)]
    table = table.map(lambda batch: batch.drop(blank)) if blank else table
    _report_missing(
        Counter({column.name: missing[column.name] for column in table.empty if column.dtype == pl.Float64}), name
    )
    return table


def _batches(
    stream: io.BufferedReader, name: str, may_be_number: Callable[[str], bool], schema: Schema | None
) -> Iterator[pl.DataFrame]:
    with as_delimited(stream, name) as stream:
        if stream.peek(4).startswith(b"PAR1\x15"):
            batches = _read_parquet(stream, name)
        else:
            batches = read_delimited(stream, name, may_be_number, schema)
        first = next(batches, None)
        if first is None:
            raise FedidsError(f"{name} has a header but no rows.")
        own = schema.renaming(first.columns) if schema else {}
        yield from (batch.rename(own) if own else batch for batch in chain([first], batches))


def _read_parquet(stream: io.BufferedReader, name: str) -> Iterator[pl.DataFrame]:
    with ExitStack() as stack:
        path = getattr(stream, "name", None)
        if not isinstance(path, Path) or not stream.seekable():
            # Parquet's index is at its end, so a packed or piped file is copied to disk first.
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        try:
            table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            names = tidy_names(table.collect_schema().names(), name)
            table = table.rename(dict(zip(table.collect_schema(), names, strict=True)))
            # Slices, because Polars' own batches read several row groups ahead and so take twice the memory.
            rows = _PARQUET_BATCH_CELLS // len(names)
            for top in range(0, table.select(pl.len()).collect().item(), rows):
                yield table.slice(top, rows).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise FedidsError(f"{name} is a damaged or cut-off Parquet file. Copy or export it again.") from error


def _report_missing(missing: Counter[str], source: str) -> None:
    if missing.total():
        worst = ", ".join(f"{name} ({count:,})" for name, count in (+missing).most_common(3))
        log.info("%s has %s missing values, most in %s. Their rows are kept.", source, f"{missing.total():,}", worst)

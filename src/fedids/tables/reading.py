"""Tables as people have them, read whole or in batches."""

import io
import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from fedids.errors import FedidsError
from fedids.streams import open_source
from fedids.tables.cells import is_label_name, is_word, key, looks_numeric, plain_numbers, to_numbers, to_text
from fedids.tables.delimited import read_delimited
from fedids.tables.header import UNNAMED, tidy_names
from fedids.tables.schema import Schema

log = logging.getLogger(__name__)

_PARQUET_BATCH_CELLS = 1 << 21
_FIRST_ROWS, _SAMPLE_ROWS = 64, 10_000


def read_table(path: Path) -> pl.DataFrame:
    """A whole table: number columns as Float64, the others as stripped text, and missing values as null."""
    with open_source(path) as stream:
        return next(stream_table(stream, str(path)))


def stream_table(stream: io.BufferedReader, name: str, schema: Schema | None = None) -> Iterator[pl.DataFrame]:
    """Every row in order, in batches of bounded size. The schema's numbers are Float64; the rest is left to `conform`.

    Without a schema, a column's type depends on all of its rows, so the one batch is the whole table.
    """
    if schema is None:
        yield _whole_table(stream, name)
        return
    numbers, rows = {key(column.name) for column in schema.numbers}, 0
    for batch in _batches(stream, name, lambda column: key(column) in numbers):
        yield pl.DataFrame([to_numbers(cells, name, rows) if key(cells.name) in numbers else cells for cells in batch])
        rows += batch.height


def _whole_table(stream: io.BufferedReader, name: str) -> pl.DataFrame:
    batches = [[_narrowed(column) for column in batch] for batch in _batches(stream, name, lambda _: True)]
    columns = [_joined(parts, name) for parts in zip(*batches, strict=True)]
    frame = pl.DataFrame([column for column in columns if column.count() or not column.name.startswith(UNNAMED)])
    _report_missing(frame, name)
    return frame


def typed(column: pl.Series, source: str) -> pl.Series:
    """A column of a user's own frame, of any type, as `read_table` would give it."""
    return _joined((_narrowed(column),), source)


def _batches(stream: io.BufferedReader, name: str, may_be_number: Callable[[str], bool]) -> Iterator[pl.DataFrame]:
    if stream.peek(4).startswith(b"PAR1\x15"):
        batches = _read_parquet(stream, name)
    else:
        batches = read_delimited(stream, name, may_be_number)
    first = next(batches, None)
    if first is None:
        raise FedidsError(f"{name} has a header but no rows.")
    yield first
    yield from batches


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


def _narrowed(column: pl.Series) -> pl.Series:
    """Numbers where that loses no word, since they take half the memory; otherwise text."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Duration):
        return to_numbers(column, "")
    if column.dtype == pl.String and not any(map(is_word, column.head(_FIRST_ROWS).drop_nulls())):
        numbers, strays = plain_numbers(column)
        if strays.is_empty():
            return numbers
    return to_text(column)


def _joined(parts: tuple[pl.Series, ...], source: str) -> pl.Series:
    """One column from its batches, which may disagree on whether it holds numbers."""
    if all(part.dtype == pl.Float64 for part in parts):
        return pl.concat(parts)
    text = pl.concat([part if part.dtype == pl.String else to_text(part) for part in parts])
    cells = text.drop_nulls()
    if is_label_name(text.name) or not looks_numeric(cells.sample(min(len(cells), _SAMPLE_ROWS), seed=0)):
        return text
    numbers = to_numbers(text, source)
    for stray in plain_numbers(text)[1].head(1):
        log.info("%s: text such as %r in the number column %r counts as missing.", source, stray[:40], text.name)
    return numbers


def _report_missing(frame: pl.DataFrame, source: str) -> None:
    missing = Counter({column.name: column.null_count() for column in frame if column.dtype == pl.Float64})
    if missing.total():
        worst = ", ".join(f"{name} ({count:,})" for name, count in (+missing).most_common(3))
        log.info("%s has %s missing values, most in %s. Their rows are kept.", source, f"{missing.total():,}", worst)

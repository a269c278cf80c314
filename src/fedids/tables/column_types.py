"""Which of a table's columns hold numbers. That depends on all of its rows, which come in batches."""

import logging
from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from fedids.storage.frames import Frames
from fedids.storage.scratch import Scratch
from fedids.tables.cells import is_word, looks_numeric, plain_numbers, to_numbers, to_text
from fedids.tables.vocabulary import is_label_name

log = logging.getLogger(__name__)

_FIRST_ROWS, _SAMPLE_CELLS = 64, 10_000


def typed(column: pl.Series, source: str) -> pl.Series:
    """A column of a user's own frame, of any type, as `read_table` would give it."""
    column = narrowed(column)
    if column.dtype == pl.Float64:
        return column
    return with_one_type(Frames.of(column.to_frame()), source, Scratch()).collect().to_series()


def narrowed(column: pl.Series) -> pl.Series:
    """Numbers where that loses no word, since they take half the memory; otherwise text."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Duration):
        return to_numbers(column, "")
    if column.dtype == pl.String and not any(map(is_word, column.head(_FIRST_ROWS).drop_nulls())):
        numbers, strays = plain_numbers(column)
        if strays.is_empty():
            return numbers
    return to_text(column)


def with_one_type(batches: Frames, source: str, scratch: Scratch) -> Frames:
    """Batches of `narrowed` columns, made to agree on whether each holds numbers."""
    cells, has_text, has_numbers = Counter[str](), set[str](), set[str]()
    for batch in batches:
        for column in batch:
            cells[column.name] += column.count()
            (has_text if column.dtype == pl.String else has_numbers).add(column.name)
    samples = _samples(batches, {name: cells[name] for name in has_text if not is_label_name(name)})
    numeric = {name for name, sample in samples.items() if looks_numeric(sample)}
    changed = [name for name in cells if name in numeric | has_text & has_numbers]
    return Frames.store(scratch, _converted(batches, changed, numeric, source)) if changed else batches


def _samples(batches: Frames, cells: dict[str, int]) -> dict[str, pl.Series]:
    """For each of some columns, which has so many cells that are not missing, a seeded sample of those as text."""
    wanted = {
        name: pl.int_range(count, dtype=pl.Int32, eager=True).sample(min(count, _SAMPLE_CELLS), seed=0).to_numpy()
        for name, count in cells.items()
    }
    found: dict[str, list[str]] = {name: [] for name in cells}
    for batch in batches if cells else ():
        for name, places in wanted.items():
            present = batch[name].drop_nulls()
            found[name] += _as_text(present.gather(places[places < len(present)])).to_list()
            wanted[name] = np.asarray(places[places >= len(present)] - len(present))
    return {name: pl.Series(texts, dtype=pl.String) for name, texts in found.items()}


def _converted(batches: Frames, names: list[str], numeric: set[str], source: str) -> Iterator[pl.DataFrame]:
    rows, told = 0, set[str]()
    for batch in batches:
        columns = []
        for column in map(batch.get_column, names):
            is_number = column.name in numeric
            columns.append(to_numbers(column, source, rows, is_sure=True) if is_number else _as_text(column))
            if is_number and column.dtype == pl.String and column.name not in told:
                for stray in plain_numbers(column)[1].head(1):
                    told.add(column.name)
                    log.info(
                        "%s: text such as %r in the number column %r counts as missing.",
                        source,
                        stray[:40],
                        column.name,
                    )
        rows += batch.height
        yield batch.with_columns(columns)


def _as_text(column: pl.Series) -> pl.Series:
    return column if column.dtype == pl.String else to_text(column)

"""Bringing any frame into the shape that a schema describes."""

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import key, to_names, to_numbers
from fedids.tables.header import tidy_names
from fedids.tables.labels import to_classes
from fedids.tables.schema import Schema
from fedids.text import listed


def conform(frame: pl.DataFrame, schema: Schema, source: str) -> pl.DataFrame:
    """The schema's columns under its names and in its order, and then the label as class names, if there is one.

    Numbers are Float64 and categories lower-case text. Null is a missing value or, as a label, an unlabelled row.
    """
    names = tidy_names(frame.columns, source)
    own = schema.renaming(names)
    found = {key(own.get(name, name)): column for name, column in zip(names, frame.get_columns(), strict=True)}
    absent = [column.name for column in schema.columns if key(column.name) not in found]
    if absent:
        raise FedidsError(
            f"{source} lacks {len(absent)} of the {len(schema.columns)} feature columns: {listed(absent)}. "
            "Add them, or give its names for them as their `aliases` in a schema to train with."
        )
    columns = {}
    for column in schema.columns:
        cells = found[key(column.name)]
        columns[column.name] = to_numbers(cells, source) if column.kind == "number" else to_categories(cells)
    if schema.label is not None and key(schema.label) in found:
        columns[schema.label] = to_classes(found[key(schema.label)], schema)
    return pl.DataFrame(columns)


def to_categories(column: pl.Series) -> pl.Series:
    """Cells as a schema lists category values."""
    return to_names(column, str.lower)

"""Working out a schema from training rows: the label, the classes, and which columns are features."""

import difflib
from collections.abc import Sequence

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import by_frequency, key, labels_in
from fedids.tables.classes import check_test_labels, infer_classes
from fedids.tables.column_types import typed
from fedids.tables.conform import to_categories
from fedids.tables.labels import to_classes
from fedids.tables.leaks import LABEL, find_leaks, label_columns
from fedids.tables.schema import Column, Schema
from fedids.tables.vocabulary import is_obvious_label_name
from fedids.text import listed

MAX_FEATURES = 512
MAX_VALUES = 64
MAX_WIDTH = 1024


def find_label(frame: pl.DataFrame, label: str | None, source: str) -> str | None:
    """The label column: the one asked for, else the one that is obvious. "none" asks for no labels."""
    if label is not None:
        return None if key(label) == "none" else find_column(frame, label, source)
    obvious = [name for name in frame.columns if is_obvious_label_name(name)]
    candidates = [name for name in obvious if not _is_measurement(frame[name])]
    if len(candidates) > 1:
        raise FedidsError(
            f"{source} has several columns that could be the label: {listed(candidates)}. Pick one with --label."
        )
    return candidates[0] if candidates else None


def find_column(frame: pl.DataFrame, name: str, source: str) -> str:
    """The column that a user means by `name`; a wrong name gets a suggestion."""
    columns = {key(column): column for column in frame.columns}
    if key(name) in columns:
        return columns[key(name)]
    close = [columns[match] for match in difflib.get_close_matches(key(name), columns, n=1)]
    hint = f"Did you mean {close[0]!r}?" if close else f"Its columns, from the last, are {listed(frame.columns[::-1])}."
    raise FedidsError(f"{source} has no column {name!r}. {hint}")


def infer_schema(
    training: pl.DataFrame,
    label: str | None,
    benign: Sequence[str],
    source: str,
    share: float = 1,
    test: pl.DataFrame | None = None,
) -> tuple[Schema, dict[str, str]]:
    """A schema for these rows, which are a `share` of all, and the reason for each column that it leaves out.

    With `test` rows to score on, the training rows need no attacks.
    """
    if label is None and benign:
        raise FedidsError(
            f"--benign names a class, but {source} is read without labels. Name their column with --label."
        )
    features = pl.DataFrame([typed(column, source) for column in training if column.name != label])
    schema, labels = Schema(columns=()), None
    if label is not None:
        schema = infer_classes(training[label], features, benign, source, needs_attacks=test is None)
        labels = to_classes(training[label], schema)
    leaks = find_leaks(features.select(cells for cells in features if cells.count()), labels, schema.benign, share)
    if test is not None and label is not None and schema.fallback:
        check_test_labels(labels_in(test, label), training[label], schema, benign)
        leaks |= dict.fromkeys(_labels_in_test(features, test, schema, source), LABEL)
    columns, left_out = [], {}
    for cells in features:
        if reason := "empty" if not cells.count() else leaks.get(cells.name) or free_text(cells):
            left_out[cells.name] = reason
        elif cells.dtype == pl.String:
            values = by_frequency(to_categories(cells))[:MAX_VALUES]
            columns.append(Column(name=cells.name, kind="category", values=tuple(sorted(values))))
        else:
            columns.append(Column(name=cells.name))
        _check_size(columns, source)
    if not columns:
        raise FedidsError(
            f"{source} has no column to learn from once {listed(list(left_out)) or 'the label'} is left out."
        )
    return schema.model_copy(update={"columns": tuple(columns)}), left_out


def _labels_in_test(training: pl.DataFrame, test: pl.DataFrame, schema: Schema, source: str) -> list[str]:
    """Without attacks, a piece of the label is just a constant column. Only the test rows can show what it is."""
    labels, columns = to_classes(labels_in(test, schema.label), schema), [typed(column, source) for column in test]
    found = set(map(key, label_columns(pl.DataFrame(columns), labels, schema.benign)))
    return [column.name for column in training if key(column.name) in found and column.n_unique() == 1]


def _is_measurement(column: pl.Series) -> bool:
    return column.dtype.is_float() and bool((column % 1 != 0).any())


def free_text(cells: pl.Series) -> str | None:
    """Text is of use as a category only if its values come up again."""
    if cells.dtype != pl.String:
        return None
    counts = cells.drop_nulls().unique_counts()
    covered = counts.filter(counts > 1).top_k(MAX_VALUES).sum()
    return "free text or an id" if len(counts) > 8 and 2 * covered < cells.count() else None


def _check_size(columns: list[Column], source: str) -> None:
    if len(columns) > MAX_FEATURES:
        raise FedidsError(f"{source} has more than the limit of {MAX_FEATURES} feature columns. Drop some.")
    if sum(len(column.values) + 1 for column in columns) > MAX_WIDTH:
        raise FedidsError(
            f"{source} has more than the limit of {MAX_WIDTH:,} inputs, counting one per number column and one per "
            "category value. Drop some text columns."
        )

"""Decimal commas, and the numbers that leave in doubt which mark is the decimal one."""

import polars as pl

from fedids.tables.cells import unclear_number

_DECIMALS = r"^\s*[+-]?\d*[{}]\d+([eE][+-]?\d+)?\s*$"
_MAYBE_THOUSANDS = r"^\s*[+-]?[1-9]\d{{0,2}}[{}]\d{{3}}\s*$"


def comma_columns(frame: pl.DataFrame) -> set[str]:
    """The columns in which a comma is a decimal mark. `0,5` proves that it is; `1,234` proves nothing.

    One such column speaks for the whole table, unless some other column proves that points are in use too.
    """
    texts = [column for column in frame if column.dtype == pl.String]
    commas = {column.name for column in texts if _proves(column, ",")}
    if not commas:
        return commas
    points = {column.name for column in texts if _proves(column, ".")}
    return commas - points if points else set(frame.columns)


def with_points(frame: pl.DataFrame, columns: set[str], rows_before: int, source: str) -> pl.DataFrame:
    """The same text with decimal points. Where commas mark decimals, `1.234` may be a thousand, and is refused."""
    return frame.with_columns(
        _with_points(frame[name], rows_before, source) for name in frame.columns if name in columns
    )


def _with_points(column: pl.Series, rows_before: int, source: str) -> pl.Series:
    unclear = column.str.contains(_MAYBE_THOUSANDS.format(".")).arg_true()
    if len(unclear):
        raise unclear_number(column[unclear[0]], column.name, rows_before + unclear[0] + 1, source)
    decimals = column.str.contains(_DECIMALS.format(","))
    return column.str.replace(",", ".", literal=True).zip_with(decimals, column)


def _proves(column: pl.Series, mark: str) -> bool:
    marked = column.filter(column.str.contains(mark, literal=True))
    return bool(
        (marked.str.contains(_DECIMALS.format(mark)) & ~marked.str.contains(_MAYBE_THOUSANDS.format(mark))).any()
    )

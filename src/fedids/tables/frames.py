"""Users' own frames, Polars or pandas. pandas is never imported here, and PyArrow is not needed."""

from typing import Any

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.header import tidy_names


def as_polars(frame: Any) -> pl.DataFrame:
    """The frame in Polars, with its columns named as a file's would be."""
    frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    frame = frame if isinstance(frame, pl.DataFrame) else _from_pandas(frame)
    names = tidy_names(frame.columns, "The frame")
    return pl.DataFrame([column.alias(name) for column, name in zip(frame, names, strict=True)])


def _from_pandas(frame: Any) -> pl.DataFrame:
    if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
        raise FedidsError(f"Give a Polars or pandas DataFrame, not a {type(frame).__name__}.")
    if not frame.columns.is_unique:
        raise FedidsError(
            f"The frame has two columns named {frame.columns[frame.columns.duplicated()][0]}. Rename one."
        )
    return pl.DataFrame([_series(str(name), column) for name, column in frame.items()])


def _series(name: str, column: Any) -> pl.Series:
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy(dtype=float, na_value=float("nan")), nan_to_null=True)
    return pl.Series(name, column.astype("string").to_numpy(dtype=object, na_value=None).tolist(), pl.String)


def like(given: Any, result: pl.DataFrame) -> Any:
    """The result as the kind of frame that the user gave, with its index if it had one."""
    if isinstance(given, pl.DataFrame | pl.LazyFrame):
        return result
    return type(given)({column.name: column.to_numpy() for column in result}, index=given.index)

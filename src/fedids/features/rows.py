"""A table's rows as arrays, before any scaling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.tables.schema import Schema

UNLABELLED = -1
OUTSIDE_SCHEMA = -2
"""A label outside the schema: the row is neither trained on nor taken for normal."""

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Rows:
    """`numbers` [rows, number columns] with NaN for missing; `codes` [rows, category columns]; `labels` [rows]."""

    numbers: NDArray[np.float32]
    codes: NDArray[np.int16]
    labels: NDArray[np.int64]

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, schema: Schema) -> Self:
        """Take the rows of a conformed frame. A category outside the schema gets the code after its last value."""
        numbers = np.empty((frame.height, len(schema.numbers)), np.float32, order="F")
        for position, column in enumerate(schema.numbers):
            np.clip(frame[column.name].to_numpy(), -_LARGEST, _LARGEST, out=numbers[:, position])
        codes = np.empty((frame.height, len(schema.categories)), np.int16)
        for position, column in enumerate(schema.categories):
            codes[:, position] = _positions(frame[column.name], column.values, len(column.values))
        labels = np.full(frame.height, UNLABELLED)
        if schema.label is not None and schema.label in frame.columns:
            names = frame[schema.label]
            labels = np.where(names.is_null().to_numpy(), labels, _positions(names, schema.classes, OUTSIDE_SCHEMA))
        return cls(numbers, codes, labels)

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> Self:
        return cls(
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.codes for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: NDArray[Any] | slice) -> Self:
        return type(self)(self.numbers[which], self.codes[which], self.labels[which])

    def without_labels(self) -> Self:
        return type(self)(self.numbers, self.codes, np.full(len(self), UNLABELLED))

    def distinct(self) -> NDArray[np.intp]:
        """The position of each different row's first occurrence, in order."""
        table = pl.DataFrame(np.column_stack([self.numbers, self.codes, self.labels.astype(np.float32)]))
        return np.flatnonzero(table.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy())


def _positions(texts: pl.Series, values: tuple[str, ...], other: int) -> NDArray[np.int16]:
    return texts.cast(pl.Enum(values), strict=False).to_physical().cast(pl.Int16).fill_null(other).to_numpy()

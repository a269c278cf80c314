"""A table's rows as arrays, before any scaling."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.storage.arrays import Selection, Stored, concatenate, positions_of, spans, store
from fedids.storage.scratch import Scratch
from fedids.tables.schema import Schema

UNLABELLED = -1
OUTSIDE_SCHEMA = -2
"""A label outside the schema: the row is neither trained on nor taken for normal."""

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class StoredRows:
    """Rows that may lie on disk.

    `numbers` [rows, number columns] with NaN for missing; `codes` [rows, category columns]; `labels` [rows].

    Only the labels are sure to be in memory.
    """

    numbers: Stored
    codes: Stored
    labels: NDArray[np.signedinteger[Any]]

    @staticmethod
    def store(scratch: Scratch, batches: Iterable["Rows"]) -> "StoredRows":
        """There must be a batch."""
        labels = []

        def arrays(rows: Rows) -> tuple[NDArray[Any], ...]:
            labels.append(rows.labels.astype(np.int16))
            return rows.numbers, rows.codes

        numbers, codes = store(scratch, map(arrays, batches))
        return StoredRows(numbers, codes, np.concatenate(labels))

    @staticmethod
    def concatenate(parts: Sequence["StoredRows"]) -> "StoredRows":
        numbers, codes = concatenate([part.numbers for part in parts]), concatenate([part.codes for part in parts])
        return StoredRows(numbers, codes, np.concatenate([part.labels for part in parts]))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: NDArray[Any] | slice) -> "Rows":
        """Read the rows of a slice or a mask, or at some positions."""
        which = which if isinstance(which, slice) else positions_of(which)
        return Rows(self.numbers[which], self.codes[which], self.labels[which].astype(np.int64))

    def select(self, which: NDArray[Any]) -> "StoredRows":
        """The same, without reading them yet."""
        which = positions_of(which)
        return StoredRows(Selection(self.numbers, which), Selection(self.codes, which), self.labels[which])

    def batches(self, which: NDArray[Any] | None = None, width: int = 0) -> Iterator["Rows"]:
        """At least one. They are smaller if each row is to become `width` values."""
        rows = self if which is None else self.select(which)
        return map(rows.take, spans(len(rows), max(width, self.numbers.shape[1] + self.codes.shape[1])))

    def without_labels(self) -> Self:
        return replace(self, labels=np.full_like(self.labels, UNLABELLED))

    def fingerprints(self) -> NDArray[np.uint64]:
        """Equal for rows whose features are equal, whatever their labels."""
        found, top = np.empty(len(self), np.uint64), 0
        for rows in self.batches():
            columns = {str(position): column for position, column in enumerate((*rows.numbers.T, *rows.codes.T))}
            found[top : top + len(rows)] = pl.DataFrame(columns).hash_rows().to_numpy()
            top += len(rows)
        return found

    def distinct(self) -> NDArray[np.int32]:
        """The position of each different row's first occurrence, in order."""
        keys = self.fingerprints()
        keys += self.labels.astype(np.uint16)
        order = keys.argsort(kind="stable").astype(np.int32)
        keys.sort()
        return np.sort(order[np.append(True, keys[1:] != keys[:-1])[: len(keys)]])


@dataclass(frozen=True)
class Rows(StoredRows):
    """Rows that are in memory."""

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


def _positions(texts: pl.Series, values: tuple[str, ...], other: int) -> NDArray[np.int16]:
    positions = texts.cast(pl.Enum(values), strict=False).to_physical().to_numpy()
    return np.asarray(np.nan_to_num(positions, nan=other), np.int16)

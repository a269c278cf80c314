"""Arrays [rows, ...] of which only some rows are in memory at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedids.storage.scratch import Scratch, ScratchFile, Spool

BATCH_ROWS = 1 << 17
BATCH_CELLS = 1 << 24

Array = NDArray[Any]


class Stored(Protocol):
    """An array that may lie on disk. A NumPy array is one too.

    Rows are read by a slice without a step, or by their positions, and must not be changed.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: slice | Array, /) -> Array: ...


def spans(rows: int, width: int = 1) -> list[slice]:
    """So many rows cut into the fewest batches, at least one. They are of even size, so none is below a floor."""
    count = max(1, math.ceil(rows / min(BATCH_ROWS, BATCH_CELLS // max(width, 1))))
    return [slice(*ends) for ends in pairwise(rows * number // count for number in range(count + 1))]


def batches(array: Stored, which: Array | None = None, width: int = 0) -> Iterator[Array]:
    """All of an array's rows, or those of a mask or at some positions. `width` cuts it as an array that wide is cut."""
    array = array if which is None else Selection(array, which)
    return (array[span] for span in spans(len(array), width or math.prod(array.shape[1:])))


def store(scratch: Scratch, parts: Iterable[Sequence[Array]]) -> list[Stored]:
    """Several arrays, given a batch of each at a time. A single batch that has room stays an array."""
    spools: list[Spool[Array, _Mapped]] = []
    for part in parts:
        spools = spools or [Spool(scratch, _Mapped.write) for _ in part]
        for spool, array in zip(spools, part, strict=True):
            spool.add(array, array.nbytes)
    return [concatenate(spool.batches) for spool in spools]


def mapped(path: Path, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Stored:
    """An array that lies row by row in a file, and stays there."""
    if not math.prod(shape):
        return np.empty(shape, dtype)
    width = math.prod(shape[1:])
    return concatenate(
        [
            _Mapped(path, offset + span.start * width * dtype.itemsize, dtype, (span.stop - span.start, *shape[1:]))
            for span in spans(shape[0], width)
        ]
    )


def concatenate(arrays: Sequence[Stored]) -> Stored:
    """Nothing is copied."""
    filled = [array for array in arrays if len(array)] or arrays[:1]
    return filled[0] if len(filled) == 1 else _Concatenation(filled)


def positions_of(which: Array) -> NDArray[np.int32]:
    """Those of a mask, or the same positions, in half of NumPy's usual room."""
    if which.dtype != bool:
        return which.astype(np.int32, copy=False)
    return np.concatenate([np.flatnonzero(which[span]).astype(np.int32) + span.start for span in spans(len(which))])


class Selection(Stored):
    """The rows of a mask, or at some positions, which are read only when they are asked for."""

    def __init__(self, array: Stored, which: Array) -> None:
        self._array, self._positions = array, positions_of(which)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._positions), *self._array.shape[1:]

    def __getitem__(self, which: slice | Array, /) -> Array:
        return self._array[self._positions[which]]


class _Concatenation(Stored):
    def __init__(self, arrays: Sequence[Stored]) -> None:
        self._arrays, self._starts = arrays, np.cumsum([0, *map(len, arrays)])
        self._nothing = arrays[0][:0].copy()

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self._starts[-1]), *self._nothing.shape[1:]

    def __getitem__(self, which: slice | Array, /) -> Array:
        if isinstance(which, slice):
            start, stop, _ = which.indices(len(self))
            met = np.flatnonzero((self._starts[:-1] < stop) & (self._starts[1:] > start)).tolist()
            parts = [self._arrays[at][max(start - self._starts[at], 0) : stop - self._starts[at]] for at in met]
            return parts[0] if len(parts) == 1 else np.concatenate([self._nothing, *parts])
        rows, order = np.empty((len(which), *self.shape[1:]), self._nothing.dtype), which.argsort(kind="stable")
        ends = which[order].searchsorted(self._starts)
        for at in np.flatnonzero(np.diff(ends)).tolist():
            places = order[ends[at] : ends[at + 1]]
            rows[places] = self._arrays[at][which[places] - self._starts[at]]
        return rows


@dataclass(frozen=True)
class _Mapped(Stored):
    """One batch in a file. It is mapped anew for each read, since pages count as memory while they are mapped."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    size: tuple[int, ...]
    owner: ScratchFile | None = None

    @classmethod
    def write(cls, file: ScratchFile, array: Array) -> "_Mapped":
        with file.appending() as stream:
            offset = stream.tell()
            stream.write(np.ascontiguousarray(array).ravel().data)
        return cls(file.path, offset, array.dtype, array.shape, file)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size

    def __getitem__(self, which: slice | Array, /) -> Array:
        return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.size))[which]

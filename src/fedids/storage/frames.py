"""A table as a sequence of frames, of which only one need be in memory at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.storage.arrays import spans
from fedids.storage.scratch import Scratch, ScratchFile, Spool

_CELL_ROOM = 2
"""A frame's cell takes the room of so many in an array."""
_TEXT_BYTES = 32
"""What Polars' estimate leaves out for each text: the view of it, and the unused part of the buffer behind that."""


@dataclass(frozen=True)
class _Batch:
    height: int
    load: Callable[[], pl.DataFrame]

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Self:
        return cls(frame.height, frame.clone)

    @classmethod
    def write(cls, file: ScratchFile, frame: pl.DataFrame) -> Self:
        content = BytesIO()
        frame.write_ipc(content, compression="lz4")
        with file.appending() as stream:
            return cls(frame.height, partial(_read, file, stream.tell(), stream.write(content.getbuffer())))

    def then(self, change: Callable[[pl.DataFrame], pl.DataFrame], height: int) -> "_Batch":
        return _Batch(height, lambda: change(self.load()))


@dataclass(frozen=True)
class Frames:
    """A table in batches.

    There is at least one frame, which may be empty. Changes are applied anew each time that a frame is read.
    """

    _batches: Sequence[_Batch]

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Frames":
        return cls([_Batch.of(frame)]).in_even_batches()

    @classmethod
    def store(cls, scratch: Scratch, frames: Iterable[pl.DataFrame]) -> "Frames":
        writer = FrameWriter(scratch)
        for frame in frames:
            writer.add(frame)
        return writer.frames

    @classmethod
    def concat(cls, tables: Iterable["Frames"]) -> "Frames":
        return cls([batch for table in tables for batch in table._batches])

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (batch.load() for batch in self._batches)

    @cached_property
    def height(self) -> int:
        return sum(batch.height for batch in self._batches)

    @cached_property
    def empty(self) -> pl.DataFrame:
        """The first frame's columns."""
        return next(iter(self)).clear()

    def head(self, rows: int) -> pl.DataFrame:
        return self._slice(slice(0, rows))

    def tail(self, rows: int) -> pl.DataFrame:
        return self._slice(slice(self.height - rows, self.height))

    def collect(self) -> pl.DataFrame:
        return pl.concat(self, how="diagonal_relaxed")

    def map(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "Frames":
        """`change` must keep a frame's rows."""
        return Frames([batch.then(change, batch.height) for batch in self._batches])

    def filter(self, keep: NDArray[np.bool_]) -> "Frames":
        masks = np.split(keep, np.cumsum([batch.height for batch in self._batches[:-1]], dtype=np.intp))
        kept = [
            batch if mask.all() else batch.then(partial(_filter, mask), int(np.count_nonzero(mask)))
            for batch, mask in zip(self._batches, masks, strict=True)
        ]
        return Frames([batch for batch in kept if batch.height] or kept[:1])

    def take(self, positions: NDArray[np.integer]) -> "Frames":
        """The rows at these positions, in the table's own order."""
        keep = np.zeros(self.height, bool)
        keep[positions] = True
        return self.filter(keep)

    def in_even_batches(self) -> "Frames":
        """The same rows in as few frames as may be."""
        parts = spans(self.height, _CELL_ROOM * self.empty.width)
        return Frames([_Batch(span.stop - span.start, partial(self._slice, span)) for span in parts])

    def _slice(self, span: slice) -> pl.DataFrame:
        parts, top = [], 0
        for batch in self._batches:
            if top < span.stop and top + batch.height > span.start:
                parts.append(batch.load()[max(span.start - top, 0) : span.stop - top])
            top += batch.height
        return pl.concat(parts or [self.empty], how="diagonal_relaxed")


class FrameWriter:
    """Stores frames as they come."""

    def __init__(self, scratch: Scratch) -> None:
        self._spool = Spool(scratch, _Batch.write)

    def add(self, frame: pl.DataFrame) -> None:
        self._spool.add(frame, frame.estimated_size() + _TEXT_BYTES * frame.height * frame.dtypes.count(pl.String()))

    @property
    def frames(self) -> Frames:
        return Frames([batch if isinstance(batch, _Batch) else _Batch.of(batch) for batch in self._spool.batches])


def ranks_of(columns: Iterable[pl.Series]) -> tuple[NDArray[np.int32], pl.Series]:
    """For a text column in batches: each cell's position among its sorted values, or -1 for null; and those values."""
    parts = [
        ((column.rank("dense").fill_null(0)).to_numpy(), column.drop_nulls().unique().sort()) for column in columns
    ]
    texts = pl.concat([own for _, own in parts]).unique().sort()
    ranks = [np.append(-1, texts.search_sorted(own).to_numpy()).astype(np.int32)[local] for local, own in parts]
    return np.concatenate(ranks), texts


def _read(file: ScratchFile, offset: int, size: int) -> pl.DataFrame:
    with file.path.open("rb") as stream:
        stream.seek(offset)
        return pl.read_ipc(stream.read(size))


def _filter(keep: NDArray[np.bool_], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.filter(pl.Series(keep))

"""Rows that stand for a table when its columns are judged."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.storage.arrays import spans
from fedids.storage.frames import Frames
from fedids.tables.cells import key

_BATCHES = 2
_FIRST_ROWS = 2000
_MOST_VALUES = 1024


def sample_of(frames: Frames) -> pl.DataFrame:
    """All the rows if they fill at most two batches, and else a seeded sample of about that size, in their order.

    It has the first rows, in which a counter shows, and a row for each of a column's first 1,024 different values. So
    it lacks no class or category, however rare.
    """
    share = _BATCHES / len(spans(frames.height, frames.empty.width))
    if share >= 1:
        return stack(list(frames))
    random, seen = np.random.default_rng(0), dict[str, NDArray[np.uint64]]()
    parts: list[pl.DataFrame] = []
    for frame in frames:
        keep = random.random(frame.height) < share
        keep[: 0 if parts else _FIRST_ROWS] = True
        for column in frame:
            known = seen.get(column.name, np.empty(0, np.uint64))
            if len(known) < _MOST_VALUES:
                hashes = column.hash()
                firsts, values = hashes.arg_unique().to_numpy(), hashes.to_numpy()
                new = firsts[~np.isin(values[firsts], known)][: _MOST_VALUES - len(known)]
                keep[new], seen[column.name] = True, np.append(known, values[new])
        parts.append(_copied(frame.filter(keep)))
    return stack(parts)


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Frames one under another, their columns matched loosely and named as in the first frame that has them."""
    spelling = {key(name): name for frame in reversed(frames) for name in frame.columns}
    return pl.concat([frame.rename(lambda name: spelling[key(name)]) for frame in frames], how="diagonal_relaxed")


def _copied(frame: pl.DataFrame) -> pl.DataFrame:
    """Filtered text still points into all of its batch's, and would keep that in memory."""
    return frame.with_columns(pl.col(pl.String) + "")

"""Each column's histogram on a fine public grid, and the quantiles and moments that a total of them gives.

Counts add exactly, so whatever comes from them is the same however the rows are spread over sites.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedids.features.encoder import CLIP, Encoder, signed_log

_OCTAVES = 2.0 ** np.arange(-20, 49)
_EDGES = np.concatenate([-_OCTAVES[::-1], np.outer(_OCTAVES[:-1], 1 + np.arange(8) / 8).ravel(), _OCTAVES[-1:]])
"""Eight cells to each doubling, and one below zero, where few columns go. Zero has a cell of its own."""
_LOG_EDGES = signed_log(_EDGES.astype(np.float32)).astype(np.float64)
CELLS = len(_EDGES) - 1
PARTS = 240
_POOLS = 1, 2, 4, 8, 16, 32, 64

# A float32's first 12 bits decide its cell, which is looked up many times faster than it is searched for.
_LATER_BITS = 20
_SAMPLES = ((2 * np.arange(1 << 12, dtype=np.uint32) + 1) << _LATER_BITS - 1).view(np.float32)
_CELL_OF = np.where(np.isnan(_SAMPLES), CELLS, np.searchsorted(_EDGES[1:-1].astype(np.float32), _SAMPLES))


def histograms(numbers: NDArray[np.float32]) -> NDArray[np.float64]:
    """Counts [columns, CELLS] of the values in `numbers` [rows, columns] that are not missing."""
    counts = np.zeros((numbers.shape[1], CELLS))
    for column, values in zip(counts, numbers.view(np.uint32).T, strict=True):
        leading = np.bincount(values >> _LATER_BITS, minlength=len(_CELL_OF))
        column += np.bincount(_CELL_OF, leading)[:CELLS]
    return counts


def pooled(counts: NDArray[np.float64], min_rows: int) -> NDArray[np.float64]:
    """The histograms with no count under `min_rows`, so that none shows where one row's value lies.

    Cells with fewer are pooled in twos, then fours and so on, and a pool that has enough is counted at its middle.
    Values that fill no pool are left out.
    """
    rest = np.pad(counts, [(0, 0), (0, -CELLS % _POOLS[-1])])
    kept = np.zeros_like(rest)
    for cells in _POOLS:
        pools = rest.reshape(len(rest), rest.shape[1] // cells, cells)
        sums = pools.sum(axis=2)
        kept[:, cells // 2 :: cells] += sums * (sums >= min_rows)
        pools[sums >= min_rows] = 0
    return kept[:, :CELLS]


def cells_from(values: ArrayLike) -> NDArray[np.intp]:
    """The first cell that begins at or above each value."""
    return np.searchsorted(_EDGES, values)


def log_moments(counts: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
    """Each column's count, and its sums of signed logarithms and their squares, as if a cell were evenly filled."""
    middles, widths = (_LOG_EDGES[1:] + _LOG_EDGES[:-1]) / 2, np.diff(_LOG_EDGES)
    return {
        "present": counts.sum(axis=1),
        "logs": counts @ middles,
        "log_squares": counts @ (middles**2 + widths**2 / 12),
    }


def encoded_quantiles(counts: NDArray[Any], encoder: Encoder, min_rows: int) -> NDArray[np.float32]:
    """Features [columns, PARTS + 1] that cut each column into parts, from its lowest value to its highest.

    A cell weighs the root of its count, or a value that most rows share would take all the cuts. The ends are drawn in
    until `min_rows` rows lie at or beyond them, so that they are no one row's extremes.
    """
    found = np.zeros((len(counts), PARTS + 1))
    for quantiles, column in zip(found, counts, strict=True):
        is_inside = (column > 0) & (column.cumsum() >= min_rows) & (column[::-1].cumsum()[::-1] >= min_rows)
        if len(cells := np.flatnonzero(is_inside)):
            reached = np.append(0, np.sqrt(column[cells]).cumsum())
            places = np.interp(np.linspace(0, reached[-1], PARTS + 1), reached, np.arange(len(reached)))
            whole = np.minimum(places.astype(np.intp), len(cells) - 1)
            quantiles[:] = np.interp(cells[whole] + places - whole, np.arange(CELLS + 1), _LOG_EDGES)
    center, scale = (values[: len(counts), None] for values in (encoder.center, encoder.scale))
    return np.asarray(((found - center) * scale).clip(-CLIP, CLIP), np.float32)

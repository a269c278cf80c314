"""Disclosure control: what a site does to its statistics, so that no total shows one of its rows.

A secure sum hides which site sent a number. It hides nothing that one row dominates, or that is left when one total is
subtracted from another. `min_rows` is the recipe's floor; at 1, a site's statistics are exact.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Values = NDArray[np.floating[Any]]

_SMALLEST_COUNT = 8
_MEDIAN_ROWS = 1024
_BLOCK_VALUES = 1 << 15


def coarse(counts: ArrayLike) -> NDArray[np.float64]:
    """Counts rounded up to a power of √2, and to at least 8. Zero stays zero, and rounding twice changes nothing."""
    counts = np.asarray(counts, np.float64)
    return np.where(counts > 0, 2 ** (np.ceil(2 * np.log2(np.maximum(counts, _SMALLEST_COUNT)) - 1e-9) / 2), 0)


def nearest_power(values: ArrayLike, per_octave: int) -> NDArray[np.float64]:
    """Values above 0, rounded on a log scale with so many steps to each doubling."""
    return np.asarray(2 ** (np.rint(per_octave * np.log2(np.asarray(values, np.float64))) / per_octave))


def capped(weights: Values, min_rows: int) -> NDArray[np.float64]:
    """Weights [rows] with the largest cut down until none is over 1 / `min_rows` of their sum.

    All become 0 if fewer than `min_rows` are above 0.
    """
    weights = np.asarray(weights, np.float64)
    if len(weights) < min_rows:
        return np.zeros(len(weights))
    return weights if min_rows * weights.max() < weights.sum() else np.minimum(weights, _cap(weights, min_rows))


def _cap(weights: NDArray[np.float64], min_rows: int) -> NDArray[np.float64]:
    """Along the last axis, the most that `capped` leaves of a weight."""
    rest, largest = np.split(np.partition(weights, -min_rows), [-min_rows], axis=-1)
    sums = rest.sum(axis=-1, keepdims=True) + np.sort(largest).cumsum(axis=-1)
    return np.asarray((sums / np.arange(1, min_rows + 1)).min(axis=-1))


def winsorised(columns: Values, min_rows: int) -> Values:
    """Values [..., rows] pulled toward their median until none holds over 1 / `min_rows` of the squared deviations.

    A column in which fewer rows differ from the rest becomes constant. Half of the rows will do, if that is fewer.
    """
    rows = columns.shape[-1]
    sample, floor = np.sort(columns[..., :: max(1, rows // _MEDIAN_ROWS)]), max(1, min(min_rows, rows // 2))
    median = sample[..., [sample.shape[-1] // 2]]
    squares = np.square(columns - median, dtype=np.float64)
    is_dominated, reach = floor * squares.max(axis=-1) > squares.sum(axis=-1), np.full_like(median, np.inf)
    reach[is_dominated, 0] = np.sqrt(_cap(squares[is_dominated], floor))
    return np.asarray(columns.clip(median - reach, median + reach))


def rounded_moments(values: Values, min_rows: int, least_spread: float) -> NDArray[np.float64]:
    """[3, columns]: how many values each column has that are not NaN, their sum, and the sum of their squares.

    A column with fewer than `min_rows` gives zeros. The others are winsorised. Their means are then rounded to about a
    quarter of their standard deviation, or of `least_spread`, and their variances to within a tenth. So two such sums
    that differ by a row do not give that row.
    """
    moments, is_present = np.zeros((3, values.shape[1])), ~np.isnan(values.T)
    counts = is_present.sum(axis=1)
    for count, alike in _blocks(counts, min_rows):
        precise = winsorised(values.T[alike][is_present[alike]].reshape(-1, count), min_rows).astype(np.float64)
        mean, variance = precise.mean(axis=1), precise.var(axis=1)
        if min_rows > 1:
            step = nearest_power(np.maximum(np.sqrt(variance), least_spread), 1) / 4
            mean = step * np.rint(mean / step)
            variance = nearest_power(np.maximum(variance, step**2), 4) * (variance > step**2)
        moments[:, alike] = count * np.array([np.ones_like(mean), mean, mean**2 + variance])
    return moments


def _blocks(counts: NDArray[np.intp], min_rows: int) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Columns that have the same count of values, with that count: as many at a time as fit the processor's cache."""
    for count in np.unique(counts[counts >= min_rows]).tolist():
        columns, width = np.flatnonzero(counts == count), max(1, _BLOCK_VALUES // count)
        yield from ((count, columns[first : first + width]) for first in range(0, len(columns), width))

"""Disclosure control: what a site does to its statistics, so that no total shows one of its rows.

A secure sum hides which site sent a number. It hides nothing that one row dominates, or that is left when one total is
subtracted from another. `min_rows` is the recipe's floor; at 1, a site's statistics are exact.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Values = NDArray[np.floating[Any]]

_SMALLEST_COUNT = 8
_MEDIAN_ROWS = 1024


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
    if min_rows * weights.max() < weights.sum():
        return weights
    parted = np.partition(weights, -min_rows)
    rests = parted[:-min_rows].sum() + np.sort(parted[-min_rows:]).cumsum()
    return np.asarray(np.minimum(weights, (rests / np.arange(1, min_rows + 1)).min()))


def winsorised(column: Values, min_rows: int) -> Values:
    """Values pulled toward their median until none holds over 1 / `min_rows` of the squared deviations.

    A column in which fewer rows differ from the rest becomes constant. Half of the rows will do, if that is fewer.
    """
    sample = np.sort(column[:: max(1, len(column) // _MEDIAN_ROWS)])
    median, rows = sample[len(sample) // 2], max(1, min(min_rows, len(column) // 2))
    squares = np.square(column - median, dtype=np.float64)
    if rows * squares.max() <= squares.sum():
        return column
    reach = column.dtype.type(np.sqrt(capped(squares, rows).max()))
    return np.asarray(column.clip(median - reach, median + reach))


def rounded_moments(values: Values, min_rows: int, least_spread: float) -> NDArray[np.float64]:
    """[3, columns]: how many values each column has that are not NaN, their sum, and the sum of their squares.

    A column with fewer than `min_rows` gives zeros. The others are winsorised. Their means are then rounded to about a
    quarter of their standard deviation, or of `least_spread`, and their variances to within a tenth. So two such sums
    that differ by a row do not give that row.
    """
    moments = np.zeros((3, values.shape[1]))
    for position, column in enumerate(values.T):
        present = column[~np.isnan(column)]
        if len(present) < min_rows:
            continue
        precise = winsorised(present, min_rows).astype(np.float64)
        mean, variance = precise.mean(), precise.var()
        if min_rows > 1:
            step = nearest_power(max(np.sqrt(variance), least_spread), 1) / 4
            mean = step * np.rint(mean / step)
            variance = nearest_power(variance, 4) if variance > step**2 else 0
        moments[:, position] = len(present) * np.array([1, mean, mean**2 + variance])
    return moments

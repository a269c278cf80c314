"""Counts that can be used, from totals with noise. Working on a total costs no privacy."""

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float64]

_DEVIATIONS = 4


def significant(counts: Counts, deviation: float) -> Counts:
    """Whole counts, and 0 for each that noise alone could have made."""
    return np.where(counts > _DEVIATIONS * deviation, np.rint(counts), 0)


def non_negative(counts: Counts) -> Counts:
    """Whole counts from 0 up, whose sums from each cell to the last are nearest to those of the noisy ones.

    To raise each negative count to 0 would add rows to every empty cell.
    """
    from scipy.optimize import isotonic_regression  # slow to import

    tails = np.rint(isotonic_regression(counts[::-1].cumsum()).x.clip(min=0))
    return np.asarray(np.diff(tails, prepend=0)[::-1])


def merged(counts: Counts, starts: NDArray[np.intp]) -> Counts:
    """A histogram with wider cells along its last axis, which begin at the cells `starts`. The first of those is 0."""
    return np.asarray(np.add.reduceat(counts, starts, axis=-1))


def spread(counts: Counts, starts: NDArray[np.intp], cells: int) -> Counts:
    """The histogram of so many narrow cells in which each wide one is evenly filled."""
    sizes = np.diff(starts, append=cells)
    return np.repeat(counts / sizes, sizes, axis=-1)

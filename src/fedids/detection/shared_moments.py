"""The moments of a site's benign rows, in a form that may leave the site.

A covariance is a set of weighted means: its column for a category is the mean of the rows that have it, and columns can
be combined. So exact products are taken only over rows that no column, and no combination of columns, singles out.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.detection.novelty import Matrix, as_total, blocks_of, measure_moments, sums_and_products
from fedids.features.encoder import signed_log
from fedids.features.sets import feature_set
from fedids.privacy.disclosure import winsorised
from fedids.privacy.layout import Arrays
from fedids.tables.schema import Schema

_MOST_LEVERAGE = 0.9
"""A row with more is nearly alone in some combination of columns."""
_RIDGE = 1e-4
"""Departures below its root are lost in the sum's fixed point."""
_MOST_GROUPS = 64
_OUTSIDE = 0.5
_OUTSIDE_SQUARE = 16
"""What a number that was cut off adds to its column's squares. It is generous, as a row tends to have several."""


def shared_moments(features: Matrix, codes: NDArray[np.int16], schema: Schema, min_rows: int) -> Arrays:
    """What benign rows add to `moments_layout`, given their `features` and their categories' `codes`.

    Rare rows go in groups of `min_rows` or more, which add each column's mean and variance and nothing on how columns
    go together. Values that are cut off or left out are only counted, and widen their column by that count.
    """
    if min_rows == 1:
        return measure_moments(features, schema)
    if len(features) < min_rows:
        return measure_moments(features[:0], schema)
    # The last few rows are left out. Otherwise the profile, less this, would give a lost site's count of benign rows.
    rows = len(features) - len(features) % min(min_rows, 1 + len(features) // (2 * min_rows))
    values, numbers = (
        signed_log(features[:rows]) if feature_set(schema).squashed else features[:rows],
        len(schema.numbers),
    )
    is_rare = _rare(values, codes[:rows], numbers, min_rows)
    common = _winsorised(values[~is_rare], numbers, min_rows)
    groups = [_winsorised(group, numbers, min_rows) for group in _groups(values[is_rare], min_rows)]

    sums, products = sums_and_products(common)
    for group in groups:
        mean, variance = group.mean(axis=0, dtype=np.float64), group.var(axis=0, dtype=np.float64)
        sums += len(group) * mean
        products += len(group) * (np.outer(mean, mean) + np.diag(variance))
    summed = [part for part in (common, *groups) if len(part)]
    outside = _outside(values, summed)
    outside[:numbers] *= _OUTSIDE_SQUARE
    return as_total(sum(map(len, summed)), sums, products + np.diag(outside))


def _rare(values: Matrix, codes: NDArray[np.int16], numbers: int, min_rows: int) -> NDArray[np.bool_]:
    """Rows with a rare combination of categories, or with high leverage. Taking some away can single out others."""
    is_rare = np.zeros(len(values), bool)
    while len(left := np.flatnonzero(~is_rare)):
        found = _alike(codes[left]) < min_rows
        if not found.any():
            found = _leverages(_winsorised(values[left], numbers, min_rows)) > _MOST_LEVERAGE
        if not found.any():
            break
        is_rare[left[found]] = True
    return is_rare


def _alike(codes: NDArray[np.int16]) -> NDArray[np.integer]:
    """For each row, how many have the same categories."""
    table = pl.DataFrame(np.column_stack([codes, np.zeros(len(codes), codes.dtype)]), orient="row")
    return table.select(pl.len().over(table.columns)).to_series().to_numpy()


def _leverages(values: Matrix) -> Matrix:
    sums, products = sums_and_products(values)
    mean = sums / len(values)
    squares, axes = np.linalg.eigh(products - np.outer(sums, mean))
    whitening = axes / np.sqrt(np.maximum(squares, 0) + _RIDGE)
    distances = [np.square((block - mean) @ whitening).sum(axis=1) for block in blocks_of(values)]
    return np.asarray(np.concatenate(distances) + 1 / len(values))


def _groups(values: Matrix, min_rows: int) -> Iterator[Matrix]:
    """Microaggregation: the farthest row and its nearest neighbours, again and again. Too few rows make no group."""
    size = max(min_rows, len(values) // _MOST_GROUPS)
    while len(values) >= 2 * size:
        farthest = values[np.square(values - values.mean(axis=0)).sum(axis=1).argmax()]
        order = np.square(values - farthest).sum(axis=1).argsort(kind="stable")
        yield values[order[:size]]
        values = values[order[size:]]
    if len(values) >= size:
        yield values


def _winsorised(values: Matrix, numbers: int, min_rows: int) -> Matrix:
    """Changes the number columns in place."""
    for column in values.T[:numbers] if len(values) else ():
        column[:] = winsorised(column.copy(), min_rows)
    return values


def _outside(values: Matrix, summed: list[Matrix]) -> NDArray[np.intp]:
    """For each column, how many values lie well outside the range of those that were summed."""
    low, high = np.min([part.min(axis=0) for part in summed], 0), np.max([part.max(axis=0) for part in summed], 0)
    return np.asarray(np.count_nonzero((values < low - _OUTSIDE) | (values > high + _OUTSIDE), axis=0))

"""A t-SNE of some test rows as the network sees them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.features.rows import Rows, StoredRows
from fedids.threads import one_thread

_ROWS = 400
_CANDIDATES = 20_000
"""Of each group, among which distinct rows are looked for."""
_FEWEST_ROWS = 20
_COLOURS = 12
_PERPLEXITY, _MOMENTUM = 15, 0.8
_EXAGGERATIONS = [4] * 100 + [1] * 200
"""One for each iteration. So few need little exaggeration, or clusters stay dots."""
_LARGEST_EXPONENT = 40

Matrix = NDArray[Any]
Embedding = dict[str, list[tuple[float, float, bool]]]
"""Each group's rows: a place in a square from 0 to 100, and whether the verdict on the row is wrong."""


def embedding_of(
    rows: StoredRows, groups: pl.Series, wrong: NDArray[np.bool_], embed: Callable[[Rows], Matrix]
) -> Embedding | None:
    """Distinct rows are drawn from the largest groups in turn, so that rare ones show. None if there are too few."""
    table = pl.DataFrame({"group": groups, "wrong": wrong, "fingerprint": rows.fingerprints()}).with_row_index()
    chosen = (
        table.sample(fraction=1, shuffle=True, seed=0)
        .filter(pl.int_range(pl.len()).over("group") < _CANDIDATES)
        .unique(["group", "fingerprint"], keep="first", maintain_order=True)
        .with_columns(size=pl.len().over("group"), turn=pl.int_range(pl.len()).over("group"))
        .sort("size", "group", descending=[True, False], maintain_order=True)
        .filter(pl.col("group").rle_id() < _COLOURS)
        .filter(pl.col("turn").rank("ordinal") <= _ROWS)
    )
    if chosen.height < _FEWEST_ROWS:
        return None
    places = tsne(embed(rows.take(chosen["index"].to_numpy())))
    x, y = np.round(100 * (places - places.min(axis=0)) / np.ptp(places, axis=0).clip(1e-9), 1).T
    return dict(chosen.select("group", x=x, y=y, wrong="wrong").rows_by_key("group"))


def tsne(points: Matrix) -> Matrix:
    """Places [rows, 2] that keep neighbours together (van der Maaten and Hinton, 2008), the same for the same points.

    It is written out because scikit-learn takes several times longer to import than so few points take to place.
    """
    places = np.random.default_rng(0).normal(0, 1e-4, (len(points), 2)).astype(np.float32)
    velocity = np.zeros_like(places)
    with one_thread:
        affinities = _affinities(points)
        for exaggeration in _EXAGGERATIONS:
            closeness = 1 / (1 + _squared_distances(places))
            forces = (exaggeration * affinities - closeness / closeness.sum()) * closeness
            gradient = forces.sum(axis=1, keepdims=True) * places - forces @ places
            velocity = _MOMENTUM * velocity - len(points) / exaggeration * gradient
            places += velocity
    return places.astype(np.float64)


def _affinities(points: Matrix) -> Matrix:
    """Symmetric chances [rows, rows] that two points are neighbours, each having about `_PERPLEXITY` of them."""
    distances = _squared_distances(points.astype(np.float64))
    distances -= distances.min(axis=1, keepdims=True)
    log_precisions = np.zeros((len(points), 1))
    for step in 32 / 2.0 ** np.arange(16):  # a binary search
        chances = np.exp(-np.minimum(distances * 2**log_precisions, _LARGEST_EXPONENT))
        chances /= chances.sum(axis=1, keepdims=True)
        entropies = -(chances * np.log(chances)).sum(axis=1, keepdims=True)
        log_precisions += step * np.sign(entropies - np.log(_PERPLEXITY))
    return np.asarray((chances + chances.T) / (2 * len(points)), np.float32)


def _squared_distances(points: Matrix) -> Matrix:
    """[rows, rows]. A point is infinitely far from itself, so that it is not its own neighbour."""
    squares = np.square(points).sum(axis=1)
    distances: Matrix = points @ (-2 * points.T) + squares + squares[:, None]
    np.fill_diagonal(distances, np.inf)
    return distances

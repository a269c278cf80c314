"""A t-SNE of some test rows as the network sees them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fedids.features.rows import Rows, StoredRows
from fedids.threads import one_thread

_ROWS = 400
_CANDIDATES = 20_000
"""Of each group, among which distinct rows are looked for."""
_FEWEST_ROWS = 20
_COLOURS = 12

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
    x, y = np.round(100 * (places - places.min(axis=0)) / np.ptp(places, axis=0), 1).T
    return dict(chosen.select("group", x=x, y=y, wrong="wrong").rows_by_key("group"))


def tsne(points: Matrix) -> Matrix:
    """Places [rows, 2] that keep neighbours together. The same points always give the same places."""
    from sklearn.manifold import TSNE  # slow to import, and a deployment draws no t-SNE

    # Few iterations need little exaggeration, or clusters stay dots. A PCA start fails where all points are equal.
    model = TSNE(perplexity=15, early_exaggeration=4, max_iter=300, angle=0.8, init="random", random_state=0)
    with one_thread, threadpool_limits(1):
        return np.asarray(model.fit_transform(points), np.float64)

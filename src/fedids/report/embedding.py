"""A map of some test rows as the network sees them."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.features.rows import Rows
from fedids.report.audit.overlap import fingerprints
from fedids.report.tsne import Matrix, tsne
from fedids.threads import one_thread

_ROWS = 600
_FEWEST_ROWS = 20
_COLOURS = 12


Embedding = dict[str, list[tuple[float, float, bool]]]
"""Each group's rows: a place in a square from 0 to 100, and whether the verdict on the row is wrong."""


def embedding_of(
    rows: Rows, groups: pl.Series, wrong: NDArray[np.bool_], embed: Callable[[Rows], Matrix]
) -> Embedding | None:
    """Distinct rows are drawn from the largest groups in turn, so that rare ones show. None if there are too few."""
    table = pl.DataFrame({"group": groups, "wrong": wrong, "fingerprint": fingerprints(rows)}).with_row_index()
    chosen = (
        table.sample(fraction=1, shuffle=True, seed=0)
        .unique(["group", "fingerprint"], keep="first", maintain_order=True)
        .with_columns(size=pl.len().over("group"), turn=pl.int_range(pl.len()).over("group"))
        .sort("size", "group", descending=[True, False], maintain_order=True)
        .filter(pl.col("group").rle_id() < _COLOURS)
        .filter(pl.col("turn").rank("ordinal") <= _ROWS)
    )
    if chosen.height < _FEWEST_ROWS:
        return None
    points = embed(rows.take(chosen["index"].to_numpy()))
    with one_thread:
        places = tsne(points).astype(np.float64)
    x, y = np.round(100 * (places - places.min(axis=0)) / np.ptp(places, axis=0), 1).T
    by_group = chosen.select("group", x=x, y=y, wrong="wrong").rows_by_key("group")
    return dict(by_group)

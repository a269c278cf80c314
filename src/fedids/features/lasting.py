"""How often a long connection is learned from, so that a log and a capture of one network teach the same.

A log has one row for such a connection, which would be so rare that it drew most of the false alarms. A capture has a
row for each of its minutes, which would be so common that the false alarms all fell on the other flows.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.features.sets import FlowFeatures
from fedids.traffic.flows import REPORT_EVERY_S, due_ms

_FEWEST_ROWS = 4000
"""Enough for the validation rows to vouch for the default false-alarm rate."""


def rows_to_learn(flows: pl.DataFrame, *, fixed: pl.Series | None = None) -> NDArray[np.intp]:
    """Positions among flows with their features, in order of time. Some repeat, and some `continued` ones are left out.

    Lasting connections get a row for each minute, but together hardly more than the other flows have. Rows that are
    `fixed`, such as those with a label, stay as they are.
    """
    is_lasting = (flows["lasting"] if fixed is None else flows["lasting"] & ~fixed).to_numpy()
    if not is_lasting.any():
        return np.arange(flows.height)
    duration_s = flows["duration_s"].to_numpy()
    minutes = np.maximum(duration_s // REPORT_EVERY_S, 1)
    share = min(1, max(np.count_nonzero(~is_lasting), _FEWEST_ROWS) / minutes[is_lasting].sum())
    # Rounded at random: connections report in turn, and every nth row could always be the same one's.
    drawn = (share * minutes + np.random.default_rng(0).random(flows.height)).astype(np.intp)
    copies = np.where(is_lasting, np.maximum(drawn, ~flows["continued"].to_numpy()), 1)

    rows = np.repeat(np.arange(flows.height), copies)
    turns = np.arange(len(rows)) - (copies.cumsum() - copies)[rows]
    due_s = flows.select(due_ms().cum_max() / 1000).to_series().to_numpy()
    # Copies after the last flow would make up all the validation rows.
    span_s = np.minimum(duration_s, due_s[-1] - due_s + REPORT_EVERY_S)
    return rows[np.argsort(due_s[rows] + span_s[rows] * turns / copies[rows], kind="stable")]


def with_rounded_copies(flows: pl.DataFrame, rows: NDArray[np.intp], features: FlowFeatures) -> pl.DataFrame:
    """The flows at these positions. One that repeats has its volumes rounded to a power of two.

    Its copies fill a floor on rows by themselves, so what they tell a fleet must be no more than a rough rate.
    """
    repeats = pl.Series(np.bincount(rows)[rows] > 1)
    return flows[rows].with_columns(
        pl.when(repeats).then(2 ** (pl.col(name) + 1).log(2).round() - 1).otherwise(name).alias(name)
        for name in features.volumes
    )

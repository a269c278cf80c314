"""How well a single column tells attack from benign, with no model at all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedids.features.rows import StoredRows
from fedids.storage.arrays import positions_of
from fedids.tables.schema import Schema

_SAMPLE_ROWS = 4000
_RANGES = 256
_FEWEST_ROWS = 10
_LISTED = 5


def telling_columns(training: StoredRows, test: StoredRows, schema: Schema) -> dict[str, float] | None:
    """The most telling columns, with their balanced accuracy on the test rows; None without both kinds of row.

    A column's values are cut into ranges, and each range is called after the kind of training row that favours it.
    """
    samples = [*_sides(training, schema), *_sides(test, schema)]
    if min(map(len, samples)) < _FEWEST_ROWS:
        return None
    scores = {
        column.name: _balanced_accuracy(*(sample[:, position] for sample in samples))
        for position, column in enumerate((*schema.numbers, *schema.categories))
    }
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:_LISTED])


def _sides(rows: StoredRows, schema: Schema) -> list[NDArray[Any]]:
    """A sample of the benign rows and one of the attacks, each [rows, columns]."""
    benign = np.isin(rows.labels, np.flatnonzero(schema.is_benign))
    sides = positions_of(benign), positions_of(~benign & (rows.labels >= 0))
    samples = [rows.take(np.random.default_rng(0).permutation(side)[:_SAMPLE_ROWS]) for side in sides]
    return [np.column_stack([sample.numbers, sample.codes]) for sample in samples]


def _balanced_accuracy(*samples: NDArray[Any]) -> float:
    """From one column's values in benign and attack training rows, then in benign and attack test rows."""
    values = np.sort(np.concatenate(samples[:2]))
    # NaN sorts last, so the edge at infinity gives missing values a range of their own.
    edges = np.unique(np.append(values[:: max(_FEWEST_ROWS, len(values) // _RANGES)], np.inf))
    benign, attack, test_benign, test_attack = (
        np.diff(np.sort(sample).searchsorted(edges, side="right"), prepend=0, append=len(sample)) / len(sample)
        for sample in samples
    )
    return float(np.where(attack > benign, test_attack, test_benign).sum() / 2)

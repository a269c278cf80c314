"""How well a single column tells attacks, or one class of them, from benign rows, with no model at all."""

from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedids.features.rows import StoredRows
from fedids.storage.arrays import positions_of
from fedids.tables.schema import Schema

_SAMPLE_ROWS = 4000
_RANGES = 256
_FEWEST_ROWS = 10
_LISTED = 5
_CLASS_SAMPLE_ROWS = 1000
_GIVEN_AWAY = 0.99


def telling(training: StoredRows, test: StoredRows, schema: Schema) -> dict[str, Any]:
    """The audit's `telling_columns`, and its `telling_classes`: each attack that one column all but gives away."""
    attacks, by_class = np.flatnonzero(~schema.is_benign), {}
    for attack in attacks if len(attacks) > 1 else ():
        scores = _scores(training, test, schema, [attack], _CLASS_SAMPLE_ROWS) or {}
        if best := {name: score for name, score in islice(scores.items(), 1) if score >= _GIVEN_AWAY}:
            by_class[schema.classes[attack]] = best
    return {"telling_columns": telling_columns(training, test, schema), "telling_classes": by_class}


def telling_columns(training: StoredRows, test: StoredRows, schema: Schema) -> dict[str, float] | None:
    """The most telling columns, with their balanced accuracy on the test rows; None without both kinds of row.

    A column's values are cut into ranges, and each range is called after the kind of training row that favours it.
    """
    return _scores(training, test, schema, np.flatnonzero(~schema.is_benign), _SAMPLE_ROWS)


def _scores(
    training: StoredRows, test: StoredRows, schema: Schema, attacks: ArrayLike, most: int
) -> dict[str, float] | None:
    sides = np.flatnonzero(schema.is_benign), attacks
    samples = [_sample(rows, classes, most) for rows in (training, test) for classes in sides]
    if min(map(len, samples)) < _FEWEST_ROWS:
        return None
    scores = {
        column.name: _balanced_accuracy(*(sample[:, position] for sample in samples))
        for position, column in enumerate((*schema.numbers, *schema.categories))
    }
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:_LISTED])


def _sample(rows: StoredRows, classes: ArrayLike, most: int) -> NDArray[Any]:
    """Some rows of these classes, [rows, columns]."""
    sample = rows.take(np.random.default_rng(0).permutation(positions_of(np.isin(rows.labels, classes)))[:most])
    return np.column_stack([sample.numbers, sample.codes])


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

"""Scores from a confusion matrix. Counts add across batches and sites; fractions are taken last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Metrics = dict[str, Any]


def count_pairs(truth: NDArray[Any], predicted: NDArray[Any], shape: tuple[int, int]) -> NDArray[np.intp]:
    """A confusion matrix: true classes down, predicted classes across."""
    return np.bincount(np.ravel_multi_index((truth, predicted), shape), minlength=shape[0] * shape[1]).reshape(shape)


def summarise(confusion: NDArray[Any], classes: Sequence[str], benign: Sequence[str]) -> Metrics:
    """Fractions from a confusion matrix [classes + 1, classes] whose last row counts the rows without a label.

    Macro-F1 averages the classes that occur or are predicted. A share of no rows is None.
    """
    confusion, unlabelled = confusion[:-1].astype(int), confusion[-1].astype(int)
    is_benign = np.isin(classes, benign)
    rows, hits = confusion.sum(), confusion.diagonal()
    predicted, support = confusion.sum(axis=0), confusion.sum(axis=1)
    # A class's scores are 0 where they have nothing to divide by.
    precision, recall = hits / np.maximum(predicted, 1), hits / np.maximum(support, 1)
    f1 = 2 * hits / np.maximum(predicted + support, 1)
    by_class = zip(support.tolist(), precision.tolist(), recall.tolist(), f1.tolist(), strict=True)
    return {
        "rows": int(rows),
        "accuracy": _share(hits.sum(), rows),
        "macro_f1": _share(f1.sum(), np.count_nonzero(support + predicted)),
        "weighted_precision": _share(precision @ support, rows),
        "weighted_recall": _share(recall @ support, rows),
        "weighted_f1": _share(f1 @ support, rows),
        "binary": _binary(confusion, is_benign),
        "classes": {
            name: dict(zip(("rows", "precision", "recall", "f1"), scores, strict=True))
            for name, scores in zip(classes, by_class, strict=True)
        },
        "benign": [name for name in classes if name in benign],
        "confusion": confusion.tolist(),
        "unlabelled": {"rows": int(unlabelled.sum()), "flagged": int(unlabelled[~is_benign].sum())},
    }


def _binary(confusion: NDArray[Any], is_benign: NDArray[np.bool_]) -> dict[str, float | None]:
    sides = np.array([is_benign, ~is_benign], int)
    (passed, false_alarms), (missed, caught) = sides @ confusion @ sides.T
    return {
        "accuracy": _share(passed + caught, confusion.sum()),
        "precision": _share(caught, caught + false_alarms),
        "recall": _share(caught, caught + missed),
        "f1": _share(2 * caught, 2 * caught + false_alarms + missed),
        "false_alarm_rate": _share(false_alarms, passed + false_alarms),
    }


def _share(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None

"""The sums from which an encoder is fitted, so that no site has to show a row, a minimum or a maximum."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedids.features.encoder import Encoder, FeatureSettings, feature_names, side_by_side, signed_log
from fedids.features.rows import Rows
from fedids.features.sets import feature_set
from fedids.privacy.layout import Arrays, Layout, counts, row_sums
from fedids.tables.schema import Schema

_LARGEST_LOG = 89.0
_SMALLEST_SPREAD = 0.01
"""Keeps a nearly constant column from being scaled up by the rounding in its sums."""

_MAGNITUDES = 2.0 ** np.arange(-20, 64.5, 0.5)
_LEVELS = np.concatenate([-_MAGNITUDES[::-1], [0], _MAGNITUDES])
"""Values are counted at the nearest of these on a log scale, so a range is right to within a fifth."""


@dataclass(frozen=True)
class Profile:
    """What to sum for a schema and its feature settings, and the encoder that the total implies."""

    schema: Schema
    settings: FeatureSettings

    def layout(self) -> Layout:
        numbers, classes = len(self.schema.numbers), len(self.schema.classes)
        layout = {"rows": counts(1), "class_rows": counts(classes), "present": counts(numbers)}
        if self.settings.scaling == "log-standard":
            layout["logs"] = row_sums(numbers, each=_LARGEST_LOG)
            layout["log_squares"] = row_sums(numbers, each=_LARGEST_LOG**2)
        else:
            layout["histograms"] = counts(numbers, len(_LEVELS))
        if self.settings.min_correlation:
            width = len(feature_names(self.schema, self.settings))
            layout["class_sums"] = row_sums(classes, width, each=_LARGEST_LOG)
            layout["labelled_squares"] = row_sums(width, each=_LARGEST_LOG**2)
        return layout

    def measure(self, rows: Rows) -> Arrays:
        classes = len(self.schema.classes)
        labelled = rows.labels >= 0
        logs = np.nan_to_num(signed_log(rows.numbers), copy=False)
        sums = {
            "rows": np.array([len(rows)]),
            "class_rows": np.bincount(rows.labels[labelled], minlength=classes),
            "present": np.count_nonzero(~np.isnan(rows.numbers), axis=0),
        }
        if self.settings.scaling == "log-standard":
            sums |= {"logs": logs.sum(axis=0, dtype=np.float64), "log_squares": _squares(logs)}
        else:
            sums["histograms"] = np.array([_histogram(column) for column in rows.numbers.T]).reshape(-1, len(_LEVELS))
        if self.settings.min_correlation:
            features = side_by_side(logs, rows.codes, self.schema, self.settings)
            class_sums = [features[rows.labels == label].sum(axis=0, dtype=np.float64) for label in range(classes)]
            sums |= {"class_sums": np.array(class_sums), "labelled_squares": _squares(features[labelled])}
        return sums

    def encoder(self, total: Arrays) -> Encoder:
        width, numbers = len(feature_names(self.schema, self.settings)), len(self.schema.numbers)
        center, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
        fit = _standardise if self.settings.scaling == "log-standard" else _span
        center[:numbers], spread = fit(total)
        scale[:numbers] = 1 / np.maximum(spread, feature_set(self.schema).least_spread)
        if self.settings.min_correlation:
            scale[_correlations(total) < self.settings.min_correlation] = 0
        return Encoder(self.schema, self.settings, center, scale)


def _squares(matrix: NDArray[np.float32]) -> NDArray[Any]:
    return np.asarray(np.einsum("ij,ij->j", matrix, matrix, dtype=np.float64))


def _histogram(column: NDArray[np.float32]) -> NDArray[np.intp]:
    cuts = np.sqrt(_MAGNITUDES[1:] * _MAGNITUDES[:-1])
    cuts = np.concatenate([-cuts[::-1], [-_MAGNITUDES[0], _MAGNITUDES[0]], cuts])
    return np.bincount(np.searchsorted(cuts, column[~np.isnan(column)]), minlength=len(_LEVELS))


def _standardise(total: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
    present = np.maximum(total["present"], 1)
    mean = total["logs"] / present
    return mean, np.sqrt(np.maximum(total["log_squares"] / present - mean**2, _SMALLEST_SPREAD**2))


def _span(total: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
    filled = total["histograms"] > 0
    lowest = np.where(filled.any(axis=1), _LEVELS[filled.argmax(axis=1)], 0)
    highest = np.where(filled, _LEVELS, -np.inf).max(axis=1)
    return lowest, np.where(highest > lowest, highest - lowest, 1)


def _correlations(total: Arrays) -> NDArray[Any]:
    """Each feature's largest correlation, in size, with one class against the rest."""
    rows = max(total["class_rows"].sum(), 1)
    shares = (total["class_rows"] / rows)[:, None]
    mean = total["class_sums"].sum(axis=0) / rows
    variance = np.maximum(total["labelled_squares"] / rows - mean**2, _SMALLEST_SPREAD**2)
    covariance = total["class_sums"] / rows - shares * mean
    return np.asarray((np.abs(covariance) / np.sqrt(variance * np.maximum(shares * (1 - shares), 1e-12))).max(axis=0))

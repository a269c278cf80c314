"""The sums from which an encoder is fitted, so that no site has to show a row, a minimum or a maximum."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedids.features.encoder import Encoder, FeatureSettings, feature_names, side_by_side, signed_log
from fedids.features.quantiles import CELLS, histograms, log_moments, pooled
from fedids.features.rows import Rows, StoredRows
from fedids.features.sets import feature_set
from fedids.privacy.disclosure import rounded_moments
from fedids.privacy.layout import Arrays, Layout, added, counts, row_sums
from fedids.tables.schema import Schema

_LARGEST_LOG = 89.0
_SMALLEST_SPREAD = 0.01
"""Keeps a nearly constant column from being scaled up by the rounding in its sums."""

_MAGNITUDES = 2.0 ** np.arange(-20, 64.5, 0.5)
_LEVELS = np.concatenate([-_MAGNITUDES[::-1], [0], _MAGNITUDES])
"""Values are counted at the nearest of these on a log scale, so a range is right to within a fifth."""


@dataclass(frozen=True)
class Profile:
    """What to sum for a schema and its feature settings, and the encoder that the total implies.

    Sums that leave a site are rounded, and rest on `min_rows` rows or more. So does each count of the fine histograms,
    from which quantiles come, unless they are to be exact.
    """

    schema: Schema
    settings: FeatureSettings
    min_rows: int = 1
    needs_quantiles: bool = False
    exact_histograms: bool = False

    @property
    def gives_quantiles(self) -> bool:
        return self.needs_quantiles or self.settings.scaling == "log-histogram"

    def layout(self) -> Layout:
        numbers, classes = len(self.schema.numbers), len(self.schema.classes)
        layout = {"rows": counts(1), "class_rows": counts(classes), "present": counts(numbers)}
        if self.settings.scaling == "log-standard":
            layout["logs"] = row_sums(numbers, each=_LARGEST_LOG)
            layout["log_squares"] = row_sums(numbers, each=_LARGEST_LOG**2)
        if self.settings.scaling == "min-max":
            layout["histograms"] = counts(numbers, len(_LEVELS))
        elif self.gives_quantiles:
            layout["histograms"] = counts(numbers, CELLS)
        if self.settings.min_correlation:
            width = len(feature_names(self.schema, self.settings))
            layout["class_sums"] = row_sums(classes, width, each=_LARGEST_LOG)
            layout["labelled_squares"] = row_sums(width, each=_LARGEST_LOG**2)
        return layout

    def measure(self, rows: StoredRows) -> Arrays:
        sums = dict(added(map(self._column_sums, rows.batches())))
        if self.settings.scaling != "min-max" and self.gives_quantiles and not self.exact_histograms:
            sums["histograms"] = pooled(sums["histograms"], self.min_rows)
        if self.settings.min_correlation:
            labels = range(len(self.schema.classes))
            by_class = np.array([self._feature_moments(rows, rows.labels == label) for label in labels])
            # The rows of a class that is too small here stand in as average rows, which correlate with nothing.
            counted, *overall = self._feature_moments(rows, rows.labels >= 0)
            too_few = sums["class_rows"][:, None] - by_class[:, 0]
            by_class[:, 1:] += too_few[:, None] * (overall / np.maximum(counted, 1))
            sums |= {"class_sums": by_class[:, 1], "labelled_squares": by_class[:, 2].sum(axis=0)}
        return sums

    def _column_sums(self, rows: Rows) -> Arrays:
        sums = {
            "rows": np.array([len(rows)]),
            "class_rows": np.bincount(rows.labels[rows.labels >= 0], minlength=len(self.schema.classes)),
            "present": np.count_nonzero(~np.isnan(rows.numbers), axis=0),
        }
        if self.settings.scaling == "log-standard":
            sums |= zip(("present", "logs", "log_squares"), self._moments(signed_log(rows.numbers)), strict=True)
        if self.settings.scaling == "min-max":
            sums["histograms"] = np.array([_histogram(column) for column in rows.numbers.T]).reshape(-1, len(_LEVELS))
        elif self.gives_quantiles:
            sums["histograms"] = histograms(rows.numbers)
        return sums

    def _feature_moments(self, rows: StoredRows, which: NDArray[np.bool_]) -> NDArray[np.float64]:
        features = (
            side_by_side(np.nan_to_num(signed_log(batch.numbers)), batch.codes, self.schema, self.settings)
            for batch in rows.batches(which, len(feature_names(self.schema, self.settings)))
        )
        return np.asarray(sum(map(self._moments, features)))

    def _moments(self, logs: NDArray[np.float32]) -> NDArray[np.float64]:
        return rounded_moments(logs, self.min_rows, max(_SMALLEST_SPREAD, feature_set(self.schema).least_spread))

    def encoder(self, total: Arrays) -> Encoder:
        width, numbers = len(feature_names(self.schema, self.settings)), len(self.schema.numbers)
        center, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
        if self.settings.scaling == "log-histogram":
            total = {**total, **log_moments(total["histograms"])}
        fit = _span if self.settings.scaling == "min-max" else _standardise
        center[:numbers], spread = fit(total)
        scale[:numbers] = 1 / np.maximum(spread, feature_set(self.schema).least_spread)
        if self.settings.min_correlation:
            scale[_correlations(total) < self.settings.min_correlation] = 0
        return Encoder(self.schema, self.settings, center, scale)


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

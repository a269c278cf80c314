"""What a run that has labels makes of the rows without one.

A classifier knows nothing of traffic that is unlike all its labels, and flags it or not by chance. So unlabelled rows
train it too, as benign. They count for little where the labels suffice to find the attacks among them.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedids.features.encoder import signed_log
from fedids.features.rows import UNLABELLED, StoredRows
from fedids.features.sets import feature_set
from fedids.federation.step import Array, State
from fedids.privacy.disclosure import coarse, rounded_moments
from fedids.privacy.layout import Arrays, Layout, row_sums
from fedids.storage.arrays import batches
from fedids.tables.schema import Schema

Unlabelled = Literal["auto", "normal", "mixed"]

_MANY_BENIGN = 500
_SMALLEST_SAMPLE = 50
_MANY_ATTACKS = 0.2
"""A sample with this share of attacks shows that the other rows are full of them, and nothing is presumed."""
_MOST_ERRORS, _ROUNDING = 4, 0.25
"""A random sample's means are within so many standard errors of the other rows', plus so many standard deviations."""
_MOST_SPREAD, _ODD_COLUMNS = 2, 0.1
_LEAST_SPREAD, _LARGEST_SQUARE = 0.01, 2 * 89.0**2
_LIGHT = 0.1
"""Where labels suffice, all unlabelled rows together weigh this much against them."""


@dataclass(frozen=True)
class Presumed:
    """Roughly how many unlabelled rows are presumed benign. A run that presumes nothing lacks this section.

    If the `labels_suffice`, those that the classifier flags all the same are attacks. If not, they are false alarms.
    """

    presumed_rows: Array
    labels_suffice: Array

    def weight(self, class_rows: Array, balance: float) -> float:
        """Of all these rows, where the labelled ones weigh 1. Unless it is light, it is that of one more class."""
        if self.labels_suffice:
            return _LIGHT
        return float(self.presumed_rows.item() ** (1 - balance) / np.sum(class_rows[class_rows > 0] ** (1 - balance)))

    def part_of(self, rows: int, parties: int) -> float:
        """A site's part of that weight. Half is dealt out equally, so that a small site's habits are learned too."""
        return float(rows / self.presumed_rows.item() + 1 / parties) / 2


def is_taken_for_normal(state: State) -> bool:
    """Whether the classifier's alarms on unlabelled rows count as false."""
    presumed = state.get(Presumed)
    return bool(presumed and not presumed.labels_suffice)


@dataclass(frozen=True)
class LabelCheck:
    """Whether labels suffice: they do if many are benign, or if they are a random sample of a table's rows.

    Labels on traffic come from incidents, and are never taken for a sample.
    """

    schema: Schema
    setting: Unlabelled
    min_rows: int

    def layout(self) -> Layout:
        """The moments of the labelled rows, and then of the unlabelled ones."""
        if self.setting != "auto" or feature_set(self.schema).is_traffic or not self.schema.numbers:
            return {}
        return {"sample_moments": row_sums(2, 3, len(self.schema.numbers), each=_LARGEST_SQUARE)}

    def measure(self, rows: StoredRows) -> Arrays:
        if not self.layout():
            return {}
        moments = [
            sum(
                rounded_moments(signed_log(batch), self.min_rows, _LEAST_SPREAD)
                for batch in batches(rows.numbers, which)
            )
            for which in (rows.labels >= 0, rows.labels == UNLABELLED)
        ]
        return {"sample_moments": np.array(moments)}

    def presumed(self, total: Arrays) -> Presumed | None:
        labelled, benign = total["class_rows"].sum(), total["class_rows"][self.schema.is_benign].sum()
        if self.setting == "mixed" or not 0 < labelled < total["rows"].item():
            return None
        is_sample = bool(benign and self.layout()) and _are_alike(total["sample_moments"])
        if is_sample and benign <= (1 - _MANY_ATTACKS) * labelled:
            return None
        suffice = self.setting == "auto" and (is_sample or benign >= _MANY_BENIGN)
        return Presumed(coarse(total["rows"] - labelled), np.array([float(suffice)]))


def _are_alike(moments: Array) -> bool:
    """Whether two groups [2, 3, columns] have the same means and spreads, but for chance and rounding."""
    rows, sums, squares = moments[:, :, moments[:, 0].min(axis=0) >= _SMALLEST_SAMPLE].swapaxes(0, 1)
    means = sums / rows
    labelled, unlabelled = np.sqrt((squares / rows - means**2).clip(min=_LEAST_SPREAD**2))
    allowed = (_MOST_ERRORS * np.sqrt(np.sum(1 / rows, axis=0)) + _ROUNDING) * unlabelled
    # Attacks on both sides of normal leave a mean as it is. A small sample may lack rare values, and so spread less.
    differs = (abs(means[0] - means[1]) > allowed) | (labelled > _MOST_SPREAD * unlabelled)
    return bool(rows.size and differs.mean() <= _ODD_COLUMNS)

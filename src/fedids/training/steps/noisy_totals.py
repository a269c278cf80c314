"""The first step and the last under differential privacy: coarse histograms and counts, and confusion matrices."""

from dataclasses import dataclass

import numpy as np

from fedids.data.site_data import SiteData
from fedids.features.profile import Profile
from fedids.features.quantiles import CELLS, cells_from, histograms
from fedids.features.rows import UNLABELLED, Rows
from fedids.federation.step import Array, State
from fedids.privacy.denoising import merged, non_negative, significant, spread
from fedids.privacy.layout import Arrays, Layout, added
from fedids.privacy.noise import deviations, noisy_counts, noisy_layout
from fedids.training.steps.totals import ProfileStep, ScoreStep

_STARTS = cells_from([-np.inf, -(2.0**8), -1, -(2.0**-20), 2.0**-20, *2.0 ** np.arange(-8, 32), 2.0**36, 2.0**40])
"""A cell for each doubling where most columns lie, a few wide ones beyond, and one for zero."""


@dataclass
class NoisyProfileStep(ProfileStep):
    """What does not stand out from the noise is taken to be absent, be it a range of values or a class."""

    @property
    def profile(self) -> Profile:
        return Profile(self.setup.schema, self.setup.recipe.features.model_copy(update={"scaling": "log-histogram"}))

    def layout(self) -> Layout:
        """The last of the `labels` counts the rows without one."""
        numbers, classes = len(self.setup.schema.numbers), len(self.setup.schema.classes)
        return noisy_layout(
            histograms=noisy_counts(numbers, len(_STARTS), cells=max(numbers, 1), weight=6),
            labels=noisy_counts(classes + 1, weight=1),
        )

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays:
        return added(map(self._measure, site.training.batches()))

    def _measure(self, rows: Rows) -> Arrays:
        cells = len(self.setup.schema.classes) + 1
        labels = np.bincount(rows.labels[rows.labels >= UNLABELLED] % cells, minlength=cells)
        return {"histograms": merged(histograms(rows.numbers), _STARTS), "labels": labels}

    def advance(self, state: State, total: Arrays) -> State:
        found = {name: significant(total[name], noise) for name, noise in deviations(self.layout(), total).items()}
        rows = found["labels"].sum(keepdims=True)
        estimates = {
            "histograms": spread(found["histograms"], _STARTS, CELLS),
            "class_rows": found["labels"][:-1] * self.setup.can_classify,
            "rows": rows,
            "present": rows.repeat(len(self.setup.schema.numbers)),
            "parties": np.ones(1),
        }
        return super().advance(state, estimates)


@dataclass
class NoisyScoreStep(ScoreStep):
    """The same confusion matrices as in `ScoreStep`, with noise."""

    def layout(self) -> Layout:
        shape = len(self.setup.schema.classes) + 1, len(self.setup.schema.classes)
        return noisy_layout(
            held_confusion=noisy_counts(*shape, weight=1, part="validation"),
            test_confusion=noisy_counts(*shape, weight=1, part="test"),
        )

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays:
        """A site without such rows answers all the same."""
        return self._confusions(state, site)

    def advance(self, state: State, total: Arrays) -> State:
        noise = deviations(self.layout(), total)
        return super().advance(state, {name: self._usable(total[name], noise[name]) for name in noise})

    def _usable(self, confusion: Array, deviation: float) -> Array:
        """Each kind of verdict keeps its sum, or else the noise would make errors up, or its removal would hide them.

        The kinds go by whether the label and the verdict are benign, and whether they agree.
        """
        is_benign, is_right = self.setup.schema.is_benign, np.eye(*confusion.shape, dtype=np.intp)
        kinds = 4 * np.append(is_benign, 2)[:, None] + 2 * is_benign + is_right
        has_rows = significant(confusion.sum(axis=1, keepdims=True), deviation * np.sqrt(len(is_benign))) > 0
        usable = np.zeros(confusion.shape)
        for kind in np.unique(kinds):
            if len(cells := np.flatnonzero((kinds == kind) & has_rows)):
                cells = cells[np.argsort(-confusion.flat[cells])]
                usable.flat[cells] = non_negative(confusion.flat[cells])
        return usable

"""Learning what is normal under differential privacy: a mean, a covariance around it, and two coarse histograms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedids.data.site_data import SiteData
from fedids.detection import thresholds
from fedids.detection.novelty import Baseline, as_total, blocks_of
from fedids.features.sets import feature_set
from fedids.federation.step import Array, State
from fedids.models.family import FleetProfile
from fedids.privacy.denoising import merged, non_negative, significant, spread
from fedids.privacy.layout import Arrays, Layout, added
from fedids.privacy.noise import clipped, deviations, noisy_counts, noisy_layout, noisy_sums
from fedids.storage.arrays import batches
from fedids.training.state import Calibration, Normal
from fedids.training.steps.novelty import NoveltyStep, View

_NORM = 1024
"""Rows are scaled so that this is the radius to which they are clipped, and are then rounded to whole numbers."""
_CLASSIFIERS_SHARE = 0.75
"""Of the false alarms. Noise blunts the trees near their boundary, and the novelty score even more."""
_RIDGE = 0.25
"""In units of the noise's typical effect on a variance along any direction."""
_RESOLUTION = 2.5
"""In standard deviations of the noise in a sum of all cells."""
_MARGINS = thresholds.bins_above([0, 0.5, 1, 1.5, 2, 3, 4, 6, 8])
_DISTANCES = thresholds.bins_above([*2 ** np.arange(0, 6, 1 / 3), 64, 128, 256, 1024])


@dataclass(frozen=True)
class Centre:
    """The normal rows' count, their mean [width], and their root-mean-square distance, to which each is clipped."""

    centre_rows: Array
    centre_mean: Array
    centre_radius: Array


@dataclass(frozen=True)
class Resolution:
    """The fewest false alarms among the validation rows that could be told from the noise."""

    resolved_rows: Array


@dataclass(frozen=True)
class Tail:
    """Benign rows' scores in the bins of `thresholds`, from a coarse histogram with noise."""

    counts: Array
    resolution: float

    @classmethod
    def of(cls, noisy: Array, starts: Array, deviation: float) -> Self:
        of_sum = deviation * math.sqrt(len(noisy))
        counts = non_negative(noisy) * significant(noisy.sum(keepdims=True), of_sum).any()
        return cls(spread(counts, starts, thresholds.BINS), _RESOLUTION * of_sum)

    @property
    def rows(self) -> int:
        return round(float(self.counts.sum()))

    def threshold(self, rate: float) -> tuple[float, float]:
        """That for the rate or, if noise hides so thin a tail, for a higher one; and how many times as high that is.

        A threshold that the noise in empty cells had set could lie anywhere, and leave the detector blind.
        """
        resolved = max(rate, min(self.resolution / max(self.rows, 1), thresholds.MOST_FALSE_ALARMS))
        return thresholds.threshold(self.counts, resolved), resolved / rate


@dataclass
class MomentsStep(NoveltyStep):
    """A step that sums over the normal rows, each clipped so that the noise can hide it."""

    def _vectors(self, view: View, mean: Array | float, radius: float) -> Iterator[Array]:
        """The normal rows less the mean, in batches, as whole numbers with a norm of at most `_NORM`."""
        for features in batches(view.features, view.normal):
            for block in blocks_of(features, feature_set(self.setup.schema).squashed):
                yield clipped((block - mean) * (_NORM / np.float64(radius)), _NORM)


@dataclass
class CentreStep(MomentsStep):
    """Finds where the normal rows lie, so that the next step can clip them closely."""

    name = "centre"

    def layout(self) -> Layout:
        return noisy_layout(
            rows=noisy_counts(1, weight=0.25),
            sums=noisy_sums(self.setup.width, sensitivity=_NORM, weight=2.25),
            squares=noisy_sums(1, sensitivity=_NORM**2, weight=0.5),
        )

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays:
        return added(
            {"rows": np.array([len(rows)]), "sums": rows.sum(axis=0), "squares": np.array([np.square(rows).sum()])}
            for rows in self._vectors(View.of(self.setup, state, site, "training"), 0.0, self._radius)
        )

    def advance(self, state: State, total: Arrays) -> State:
        noise = deviations(self.layout(), total)
        rows = significant(total["rows"], noise["rows"])
        mean, squares, doubt = (
            value / rows.clip(min=1) for value in (total["sums"], total["squares"], noise["squares"])
        )
        distance = np.sqrt(np.clip(squares - mean @ mean, 2 * doubt, None).clip(1, _NORM**2))
        unit = self._radius / _NORM
        return state.updated(Centre(rows, mean.clip(-_NORM, _NORM) * unit, distance * unit))

    @property
    def _radius(self) -> float:
        """Each column adds about 1 to a row's squared length, and normal rows may lie off the fleet's mean."""
        return 1.5 * math.sqrt(len(self.setup.schema.columns))


@dataclass
class NoisyBaselineStep(MomentsStep):
    """Fits the baseline, with a ridge as large as the noise, and gives the classifier its share of the budget."""

    name = "baseline"

    def layout(self) -> Layout:
        """A vector's products with itself have its squared norm, and their upper triangle has no more."""
        width = self.setup.width
        fields = {"products": noisy_sums(width * (width + 1) // 2, sensitivity=_NORM**2, weight=10)}
        if self.setup.can_classify:
            fields["margins"] = noisy_counts(len(_MARGINS), weight=5, part="validation")
        return noisy_layout(**fields)

    def sent(self, state: State) -> State:
        return super().sent(state) | state.only(Centre)

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays:
        training, validation = (View.of(self.setup, state, site, part) for part in ("training", "validation"))
        vectors = self._vectors(training, state[Centre].centre_mean, state[Centre].centre_radius.item())
        sums = {"products": np.asarray(sum(rows.T @ rows for rows in vectors))[np.triu_indices(self.setup.width)]}
        if self.setup.can_classify:
            sums["margins"] = merged(thresholds.histogram(validation.margins[validation.counted]), _MARGINS)
        return sums

    def advance(self, state: State, total: Arrays) -> State:
        centre, width, noise = state[Centre], self.setup.width, deviations(self.layout(), total)
        unit = (centre.centre_radius.item() / _NORM) ** 2 / max(centre.centre_rows.item(), 1)
        covariance = np.zeros((width, width))
        covariance[np.triu_indices(width)] = total["products"] * unit
        variances, axes = np.linalg.eigh(covariance, "U")
        variances = variances.clip(min=0) + _RIDGE * noise["products"] * unit * math.sqrt(width)
        mean = centre.centre_mean
        baseline = Baseline.fit(as_total(1, mean, axes * variances @ axes.T + np.outer(mean, mean)), self.setup.schema)
        threshold = self._threshold(total["margins"], noise["margins"]) if state[FleetProfile].has_labels else 0.0
        unknown, rounded = np.zeros(1), baseline.rounded()
        found = Normal(centre.centre_rows, unknown, unknown, rounded.mean, rounded.whitening, np.array([threshold]))
        return state.updated(found)

    def _threshold(self, margins: Array, deviation: float) -> float:
        """A margin is a log of odds, so its tail is taken to fall exponentially."""
        rate = self.setup.recipe.false_alarms * _CLASSIFIERS_SHARE
        threshold, excess = Tail.of(margins, _MARGINS, deviation).threshold(rate)
        return threshold and threshold + math.log(excess)


@dataclass
class NoisyCalibrateStep(NoveltyStep):
    """Gives the novelty score the rest of the budget. The last of the `distances` counts what the classifier flags."""

    name = "calibrate"

    def layout(self) -> Layout:
        return noisy_layout(distances=noisy_counts(len(_DISTANCES) + 1, weight=4, part="validation"))

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays:
        view, found = View.of(self.setup, state, site, "validation"), state[Normal]
        baseline = found.baseline(self.setup.schema)
        # In float32, a row's distance could round to another cell when it has another place among the rows.
        distances = [baseline.distances(rows.astype(np.float64)) for rows in batches(view.features, view.normal)]
        tally = thresholds.tally(np.concatenate(distances), view.margins[view.normal], found.margin_threshold[0])
        return {"distances": np.append(merged(tally["distances"], _DISTANCES), tally["classified"])}

    def advance(self, state: State, total: Arrays) -> State:
        rate, noise = self.setup.recipe.false_alarms, deviations(self.layout(), total)["distances"]
        distances = Tail.of(total["distances"][:-1], _DISTANCES, noise)
        classified = (
            np.rint(total["distances"][-1:]).clip(min=0) * state[FleetProfile].has_labels * (distances.rows > 0)
        )
        rows = distances.rows + classified
        left = max(rate - classified.item() / max(rows.item(), 1), rate * (1 - _CLASSIFIERS_SHARE))
        threshold, excess = distances.threshold(left)
        # As where rows are too few, the tail of the distances is taken to fall with their square.
        threshold = max(threshold * math.sqrt(excess), thresholds.NEAREST)
        novel = np.array([thresholds.exceeding(distances.counts, threshold)])
        found = Calibration(np.array([threshold]), rows, classified, novel)
        return state.updated(found, Resolution(np.array([distances.resolution])))

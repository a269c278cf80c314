"""The steps after training: trim the unlabelled rows, learn what is normal, and spend the false-alarm budget."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedids.data.site_data import Part, SiteData
from fedids.detection import thresholds
from fedids.detection.novelty import Baseline, Matrix, measure_moments, moments_layout
from fedids.detection.trimming import Trim
from fedids.features.rows import UNLABELLED
from fedids.federation.step import State, Step
from fedids.privacy.layout import Arrays, Layout, counts
from fedids.training.plan import Setup
from fedids.training.state import Calibration, Normal, detector_of, rule_of


@dataclass
class NoveltyStep(Step):
    """A step for which a site must tell its normal rows from the others."""

    setup: Setup

    def sent(self, state: State) -> State:
        return detector_of(self.setup, state) | state.only(Trim, prefix="trim_")


@dataclass
class TrimStep(NoveltyStep):
    """One pass over the unlabelled rows that the classifier lets through."""

    turn: int
    name = "trim"

    def layout(self) -> Layout:
        return Trim.layout(len(self.setup.schema.numbers))

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        if not (site.training.labels == UNLABELLED).any():
            return None
        view = _View.of(self.setup, state, site, "training")
        numbers = view.features[view.unlabelled & (view.margins <= 0), : len(self.setup.schema.numbers)]
        return _trim(self.setup, state).measure(numbers, self.turn) if len(numbers) else None

    def advance(self, state: State, total: Arrays) -> State:
        return state.updated(_trim(self.setup, state).advance(total, self.turn), prefix="trim_")


@dataclass
class BaselineStep(NoveltyStep):
    """Fits the baseline, and gives the classifier what it needs of the budget, up to half."""

    name = "baseline"

    def layout(self) -> Layout:
        tallies = {"margins": counts(thresholds.BINS), "unlabelled_rows": counts(1), "left_out_rows": counts(1)}
        return {**moments_layout(self.setup.width), **tallies}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        training, validation = (_View.of(self.setup, state, site, part) for part in ("training", "validation"))
        if not (training.normal.any() or validation.normal.any()):
            return None
        return {
            **measure_moments(training.features[training.normal], self.setup.schema),
            # Only labels can tell how often the classifier is wrong.
            "margins": thresholds.histogram(validation.margins[validation.normal & ~validation.unlabelled]),
            "unlabelled_rows": np.array([np.sum(training.unlabelled)]),
            "left_out_rows": np.array([np.sum(training.unlabelled & ~training.normal)]),
        }

    def advance(self, state: State, total: Arrays) -> State:
        baseline = Baseline.fit(total, self.setup.schema)
        threshold = thresholds.for_classifier(total["margins"], self.setup.recipe.false_alarms)
        tallies = total["benign_rows"], total["unlabelled_rows"], total["left_out_rows"]
        return state.updated(Normal(*tallies, baseline.mean, baseline.whitening, np.array([threshold])))


@dataclass
class CalibrateStep(NoveltyStep):
    """Gives the novelty score the rest of the budget, on benign rows that trained nothing."""

    name = "calibrate"

    def layout(self) -> Layout:
        return {"distances": counts(thresholds.BINS), "classified": counts(1)}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        validation = _View.of(self.setup, state, site, "validation")
        if not validation.normal.any():
            return None
        normal, found = validation.normal, state[Normal]
        distances = found.baseline(self.setup.schema).distances(validation.features[normal])
        return thresholds.tally(distances, validation.margins[normal] > found.margin_threshold)

    def advance(self, state: State, total: Arrays) -> State:
        distances, classified = total["distances"], total["classified"]
        threshold = thresholds.for_novelty(distances, classified, self.setup.recipe.false_alarms)
        novel = np.array([thresholds.exceeding(distances, threshold)])
        return state.updated(Calibration(np.array([threshold]), classified + distances.sum(), classified, novel))


@dataclass(frozen=True)
class _View:
    """A part of a site's rows. Those are `normal` that are labelled benign, or pass the classifier and the trim."""

    features: Matrix
    margins: Matrix
    unlabelled: NDArray[np.bool_]
    normal: NDArray[np.bool_]

    @staticmethod
    def of(setup: Setup, state: State, site: SiteData, part: Part) -> "_View":
        rule, schema, labels = rule_of(setup, state), setup.schema, getattr(site, part).labels
        features = site.features(part, rule.encoder)
        margins = rule.margins(setup.classifier(state).logits(state, features))
        unlabelled = labels == UNLABELLED
        normal = np.isin(labels, np.flatnonzero(schema.is_benign))
        passed = unlabelled & (margins <= 0)
        normal[passed] = _trim(setup, state).keeps(features[passed, : len(schema.numbers)])
        return _View(features, margins, unlabelled, normal)


def _trim(setup: Setup, state: State) -> Trim:
    return state.get(Trim, prefix="trim_") or Trim.start(len(setup.schema.numbers))

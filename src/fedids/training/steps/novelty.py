"""The steps after training: trim the unlabelled rows, learn what is normal, and spend the false-alarm budget."""

from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from fedids.data.site_data import Part, SiteData
from fedids.detection import thresholds
from fedids.detection.novelty import Baseline, Matrix, moments_layout
from fedids.detection.shared_moments import shared_moments
from fedids.detection.trimming import Trim
from fedids.features.rows import UNLABELLED
from fedids.federation.step import State, Step
from fedids.models.family import FleetProfile
from fedids.models.unlabelled import Presumed, is_taken_for_normal
from fedids.privacy.layout import Arrays, Layout, added, counts
from fedids.storage.arrays import Stored, batches, spans
from fedids.training.plan import Setup
from fedids.training.state import Calibration, DoubtCalibration, Normal, detector_of, rule_of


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
        view = View.of(self.setup, state, site, "training")
        if view.passed.sum() < (min_rows := self.setup.recipe.min_rows):
            return None
        trim, numbers = _trim(self.setup, state), len(self.setup.schema.numbers)
        passed = batches(view.features, view.passed)
        return added(trim.measure(features[:, :numbers], self.turn, min_rows) for features in passed)

    def advance(self, state: State, total: Arrays) -> State:
        return state.updated(_trim(self.setup, state).advance(total, self.turn), prefix="trim_")


@dataclass
class BaselineStep(NoveltyStep):
    """Fits the baseline, and gives the classifier what it needs of the budget, up to half."""

    name = "baseline"

    def layout(self) -> Layout:
        tallies = {"margins": counts(thresholds.BINS), "unlabelled_rows": counts(1), "left_out_rows": counts(1)}
        if self.setup.label_check.setting != "mixed":
            tallies["site_thresholds"] = counts(thresholds.BINS)
        return {**moments_layout(self.setup.width), **tallies}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        training, validation = (View.of(self.setup, state, site, part) for part in ("training", "validation"))
        if training.normal.sum() < self.setup.recipe.min_rows and not validation.normal.any():
            return None
        schema, min_rows = self.setup.schema, self.setup.recipe.min_rows
        features = batches(training.features, training.normal)
        codes = batches(site.training.codes, training.normal, self.setup.width)
        sums = {
            **added(map(shared_moments, features, codes, repeat(schema), repeat(min_rows))),
            "margins": thresholds.histogram(validation.margins[validation.counted] - self._lowest),
            "unlabelled_rows": np.array([np.sum(training.unlabelled)]),
            "left_out_rows": np.array([np.sum(training.unlabelled & ~training.normal)]),
            "site_thresholds": np.zeros(thresholds.BINS),
        }
        # A small site holds out too few rows to show its habits, so its training rows count too.
        own = np.concatenate([view.margins[view.counted] for view in (training, validation)])
        if is_taken_for_normal(state) and len(own) >= self.setup.recipe.min_rows:
            sums["site_thresholds"] = thresholds.vote(own, self.setup.recipe.false_alarms)
        return {name: sums[name] for name in self.layout()}

    def advance(self, state: State, total: Arrays) -> State:
        baseline = Baseline.fit(total, self.setup.schema).rounded()
        threshold = thresholds.for_classifier(total["margins"], self.setup.recipe.false_alarms, self._lowest)
        if is_taken_for_normal(state):
            threshold = max(threshold, thresholds.highest(total["site_thresholds"]))
        tallies = total["benign_rows"], total["unlabelled_rows"], total["left_out_rows"]
        return state.updated(Normal(*tallies, baseline.mean, baseline.whitening, np.array([threshold])))

    @property
    def _lowest(self) -> float:
        return thresholds.LOWEST_MARGIN if self.setup.family.doubt() else 0


@dataclass
class CalibrateStep(NoveltyStep):
    """Gives the novelty score the rest of the budget, on benign rows that trained nothing."""

    name = "calibrate"

    def layout(self) -> Layout:
        weighted = {"weighted": counts(thresholds.BINS)} if self.setup.family.doubt() else {}
        return {"distances": counts(thresholds.BINS), "classified": counts(1), **weighted}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        validation = View.of(self.setup, state, site, "validation")
        if not validation.normal.any():
            return None
        normal, found = validation.normal, state[Normal]
        baseline = found.baseline(self.setup.schema)
        distances = np.concatenate([baseline.distances(batch) for batch in batches(validation.features, normal)])
        margins, threshold = validation.margins[normal], found.margin_threshold.item()
        tally = thresholds.tally(distances, margins, threshold, self.setup.family.doubt())
        if state.get(Presumed):
            # Nobody can tell which of the rows that it took for attacks were normal, so it pays for up to its half.
            doubted = np.sum(validation.unlabelled & ~validation.passed)
            tally["classified"] += min(doubted, round(self.setup.recipe.false_alarms / 2 * len(distances)))
        return tally

    def advance(self, state: State, total: Arrays) -> State:
        distances, classified, rate = total["distances"], total["classified"], self.setup.recipe.false_alarms
        threshold, novel = thresholds.for_novelty(distances, classified, rate), 0
        # Where labels fall short, the classifier's doubts are about the sites that it does not know.
        if "weighted" in total and state[FleetProfile].has_labels and not is_taken_for_normal(state):
            threshold, doubt = thresholds.for_doubt(distances, total["weighted"], classified, rate)
            state = state.updated(DoubtCalibration(np.array([doubt])))
            novel = thresholds.exceeding(total["weighted"], doubt)
        novel = max(novel, thresholds.exceeding(distances, threshold))
        rows = classified + distances.sum()
        return state.updated(Calibration(np.array([threshold]), rows, classified, np.array([novel])))


@dataclass(frozen=True)
class View:
    """A part of a site's rows. Unlabelled ones have `passed` unless the classifier is trusted and flags them.

    Those are `normal` that are labelled benign, or have passed and are not trimmed. The classifier's alarms on the
    `counted` ones are false.
    """

    features: Stored
    margins: Matrix
    unlabelled: NDArray[np.bool_]
    passed: NDArray[np.bool_]
    normal: NDArray[np.bool_]
    counted: NDArray[np.bool_]

    @staticmethod
    def of(setup: Setup, state: State, site: SiteData, part: Part) -> "View":
        rule, schema, labels = rule_of(setup, state), setup.schema, getattr(site, part).labels
        features = site.features(part, rule.encoder)
        margins, unlabelled = np.empty(len(labels), np.float32), labels == UNLABELLED
        normal, passed = np.isin(labels, np.flatnonzero(schema.is_benign)), unlabelled.copy()
        for span in spans(*features.shape):
            batch = features[span]
            margins[span] = rule.margins(setup.classifier(state).logits(state, batch))
            if not is_taken_for_normal(state):
                passed[span] &= margins[span] <= 0
            normal[span][passed[span]] = _trim(setup, state).keeps(batch[passed[span], : len(schema.numbers)])
        counted = normal if is_taken_for_normal(state) else normal & ~unlabelled
        return View(features, margins, unlabelled, passed, normal, counted)


def _trim(setup: Setup, state: State) -> Trim:
    return state.get(Trim, prefix="trim_") or Trim.start(len(setup.schema.numbers))

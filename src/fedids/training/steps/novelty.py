"""The steps after training: trim the unlabelled rows, learn what is normal, and spend the false-alarm budget."""

from dataclasses import asdict, dataclass, fields

import numpy as np
from numpy.typing import NDArray

from fedids.data.site_data import Part, SiteData
from fedids.detection import thresholds
from fedids.detection.novelty import Baseline, Matrix, measure_moments, moments_layout
from fedids.detection.trimming import Trim
from fedids.features.rows import UNLABELLED
from fedids.federation.step import State
from fedids.privacy.layout import Arrays, Layout, counts
from fedids.training.export import baseline_of, rule_of
from fedids.training.plan import Setup


@dataclass(frozen=True)
class TrimStep:
    """One pass over the unlabelled rows that the classifier lets through."""

    setup: Setup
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
        trim = _trim(self.setup, state).advance(total, self.turn)
        return {**state, **{f"trim_{name}": array for name, array in asdict(trim).items()}}


@dataclass(frozen=True)
class BaselineStep:
    """Fits the baseline, and gives the classifier what it needs of the budget, up to half."""

    setup: Setup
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
        return {
            **state,
            **{name: total[name] for name in ("benign_rows", "unlabelled_rows", "left_out_rows")},
            "baseline_mean": baseline.mean,
            "baseline_whitening": baseline.whitening,
            "margin_threshold": np.array([thresholds.for_classifier(total["margins"], self.setup.recipe.false_alarms)]),
        }


@dataclass(frozen=True)
class CalibrateStep:
    """Gives the novelty score the rest of the budget, on benign rows that trained nothing."""

    setup: Setup
    name = "calibrate"

    def layout(self) -> Layout:
        return {"distances": counts(thresholds.BINS), "classified": counts(1)}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        validation = _View.of(self.setup, state, site, "validation")
        if not validation.normal.any():
            return None
        classified = validation.margins > state["margin_threshold"]
        return {
            "distances": thresholds.histogram(
                baseline_of(self.setup, state).distances(validation.features[validation.normal & ~classified])
            ),
            "classified": np.array([np.sum(validation.normal & classified)]),
        }

    def advance(self, state: State, total: Arrays) -> State:
        threshold = thresholds.for_novelty(
            total["distances"], self.setup.recipe.false_alarms, total["classified"].item()
        )
        return {
            **state,
            "distance_threshold": np.array([threshold]),
            "held_rows": total["classified"] + total["distances"].sum(),
            "held_classified": total["classified"],
            "held_novel": np.array([thresholds.exceeding(total["distances"], threshold)]),
        }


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
        margins = rule.margins(setup.learner.logits(setup.weights(state), features))
        unlabelled = labels == UNLABELLED
        normal = np.isin(labels, np.flatnonzero(schema.is_benign))
        passed = unlabelled & (margins <= 0)
        normal[passed] = _trim(setup, state).keeps(features[passed, : len(schema.numbers)])
        return _View(features, margins, unlabelled, normal)


def _trim(setup: Setup, state: State) -> Trim:
    if "trim_mean" not in state:
        return Trim.start(len(setup.schema.numbers))
    return Trim(*(state[f"trim_{field.name}"] for field in fields(Trim)))

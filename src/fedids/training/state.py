"""The sections that the shared steps add to the state, and the rule that they amount to."""

from dataclasses import dataclass, replace

import numpy as np

from fedids.detection.decision import Rule
from fedids.detection.model import RULED_OUT
from fedids.detection.novelty import Baseline
from fedids.federation.step import Array, State
from fedids.models.family import FleetProfile, taught_rows
from fedids.tables.schema import Schema
from fedids.training.plan import Setup

_UNSENT = np.empty(0)


@dataclass(frozen=True)
class Normal:
    """The novelty baseline with the counts of training rows behind it, and the classifier's threshold."""

    benign_rows: Array
    unlabelled_rows: Array
    left_out_rows: Array
    baseline_mean: Array
    baseline_whitening: Array
    margin_threshold: Array

    def baseline(self, schema: Schema) -> Baseline:
        return Baseline.of(self.baseline_mean, self.baseline_whitening, schema)

    def for_sites(self) -> "Normal":
        """Of the counts, a site needs only to know whether there is a baseline."""
        return replace(self, benign_rows=np.sign(self.benign_rows), unlabelled_rows=_UNSENT, left_out_rows=_UNSENT)


@dataclass(frozen=True)
class Calibration:
    """The novelty threshold, the benign validation rows that set it, and how many of them each score flags."""

    distance_threshold: Array
    held_rows: Array
    held_classified: Array
    held_novel: Array

    def for_sites(self) -> "Calibration":
        return replace(self, held_rows=np.sign(self.held_rows), held_classified=_UNSENT, held_novel=_UNSENT)


@dataclass(frozen=True)
class DoubtCalibration:
    """The threshold on distances that are weighted by the classifier's doubt, where a run has one."""

    doubt_threshold: Array


@dataclass(frozen=True)
class Confusions:
    """On validation and on test rows. Each matrix has a last row for the rows without a known label."""

    held_confusion: Array
    test_confusion: Array


def detector_of(setup: Setup, state: State) -> State:
    """What a site needs to judge its rows: the classifier, and as much of the rule as there is so far."""
    sections = (state[FleetProfile], state.get(Normal), state.get(Calibration))
    sent = setup.classifier(state).sent(state) | state.only(DoubtCalibration)
    return sent.updated(*(section.for_sites() for section in sections if section))


def rule_of(setup: Setup, state: State) -> Rule:
    """It has a baseline once there were benign rows both to fit one and to set its threshold."""
    profile, is_benign = state[FleetProfile], setup.schema.is_benign
    offsets = setup.classifier(state).offsets(state)
    if profile.has_labels:
        taught = taught_rows(state, setup.schema)
        offsets[taught == 0] = RULED_OUT
        if not taught[is_benign].any():
            # A classifier that never saw a benign row can name attacks, but not find them.
            offsets[is_benign] = -RULED_OUT
    rule = Rule(setup.encoder(state), offsets.astype(np.float32), setup.recipe.false_alarms)
    normal, calibration = state.get(Normal), state.get(Calibration)
    if not (normal and calibration and normal.benign_rows.item() and calibration.held_rows.item()):
        return rule
    doubt, found = setup.family.doubt(), state.get(DoubtCalibration)
    return replace(
        rule,
        baseline=normal.baseline(setup.schema),
        margin_threshold=normal.margin_threshold.item(),
        distance_threshold=calibration.distance_threshold.item(),
        doubt=replace(doubt, threshold=found.doubt_threshold.item()) if doubt and found else None,
    )

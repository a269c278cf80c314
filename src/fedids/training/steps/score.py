"""The last step: total the finished detector's confusion matrices."""

from dataclasses import dataclass

import numpy as np

from fedids.data.site_data import Part, SiteData
from fedids.detection.metrics import count_pairs
from fedids.federation.step import State
from fedids.privacy.layout import Arrays, Layout, counts
from fedids.training.export import rule_of
from fedids.training.plan import Setup

_PARTS: dict[Part, str] = {"validation": "held_confusion", "test": "test_confusion"}


@dataclass(frozen=True)
class ScoreStep:
    """Each matrix has a last row for the rows without a known label."""

    setup: Setup
    name = "score"

    def layout(self) -> Layout:
        classes = len(self.setup.schema.classes)
        return {_PARTS[part]: counts(classes + 1, classes) for part in _PARTS}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        if not len(site.validation) + len(site.test):
            return None
        rule, classes = rule_of(self.setup, state), len(self.setup.schema.classes)
        matrices = {}
        for part in _PARTS:
            features, labels = site.features(part, rule.encoder), getattr(site, part).labels
            verdicts = rule.decide(features, self.setup.learner.logits(self.setup.weights(state), features))
            truth = np.where(labels < 0, classes, labels)
            matrices[_PARTS[part]] = count_pairs(truth, verdicts.classes, (classes + 1, classes))
        return matrices

    def advance(self, state: State, total: Arrays) -> State:
        return {**state, **total}

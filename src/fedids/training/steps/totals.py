"""The first step and the last: profile the fleet's rows, and total the detector's confusion matrices."""

from dataclasses import dataclass

import numpy as np

from fedids.data.site_data import Part, SiteData
from fedids.detection.metrics import count_pairs
from fedids.features.profile import Profile
from fedids.features.quantiles import encoded_quantiles
from fedids.federation.step import Array, State, Step
from fedids.models.family import FleetProfile, Quantiles
from fedids.privacy.layout import Arrays, Layout, counts
from fedids.storage.arrays import batches
from fedids.training.plan import Setup
from fedids.training.state import Confusions, detector_of, rule_of


@dataclass
class ProfileStep(Step):
    """Counts the fleet's rows and classes, fits the encoder, and starts the classifier."""

    setup: Setup
    name = "profile"

    @property
    def profile(self) -> Profile:
        recipe, needs_quantiles = self.setup.recipe, self.setup.family.needs_quantiles()
        return Profile(self.setup.schema, recipe.features, recipe.min_rows, needs_quantiles, bool(recipe.trees))

    def layout(self) -> Layout:
        return {**self.profile.layout(), **self.setup.label_check.layout(), "parties": counts(1)}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        # Trees must not depend on how rows are spread, so their floor is on the fleet's rows.
        if len(rows := site.training) < (1 if self.setup.recipe.trees else self.setup.recipe.min_rows):
            return None
        return {**self.profile.measure(rows), **self.setup.label_check.measure(rows), "parties": np.ones(1)}

    def advance(self, state: State, total: Arrays) -> State:
        encoder, own = self.profile.encoder(total), self.setup.coordinator_data
        found = FleetProfile(
            **{name: total[name] for name in ("parties", "rows", "class_rows", "present")},
            site_rows=total["rows"] - (len(own.training) if own else 0),
            center=encoder.center,
            scale=encoder.scale,
        )
        state = state.updated(found, *filter(None, [self.setup.label_check.presumed(total)]))
        if self.profile.gives_quantiles:
            quantiles = encoded_quantiles(total["histograms"], encoder, self.setup.recipe.min_rows)
            state = state.updated(Quantiles(quantiles))
        return self.setup.family.start(state) if found.has_labels else state


@dataclass
class ScoreStep(Step):
    """Totals the confusion matrices of the sites' validation and test rows."""

    setup: Setup
    name = "score"

    def layout(self) -> Layout:
        classes = len(self.setup.schema.classes)
        return dict.fromkeys(Confusions.__annotations__, counts(classes + 1, classes))

    def sent(self, state: State) -> State:
        return detector_of(self.setup, state)

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        return self._confusions(state, site) if len(site.validation) + len(site.test) else None

    def advance(self, state: State, total: Arrays) -> State:
        return state.updated(Confusions(**total))

    def _confusions(self, state: State, site: SiteData) -> Arrays:
        return vars(Confusions(self._confusion(state, site, "validation"), self._confusion(state, site, "test")))

    def _confusion(self, state: State, site: SiteData, part: Part) -> Array:
        rule, classes = rule_of(self.setup, state), len(self.setup.schema.classes)
        features, labels = site.features(part, rule.encoder), getattr(site, part).labels
        logits = self.setup.classifier(state).logits
        given = np.concatenate([rule.decide(batch, logits(state, batch)).classes for batch in batches(features)])
        return count_pairs(np.where(labels < 0, classes, labels).astype(np.intp), given, (classes + 1, classes))

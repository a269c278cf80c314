"""The first step: count the fleet's rows, fit the encoder, and draw the first weights."""

from dataclasses import dataclass

import numpy as np

from fedids.data.site_data import SiteData, derive_seed
from fedids.features.profile import Profile
from fedids.federation.step import State
from fedids.privacy.layout import Arrays, Layout, counts
from fedids.training.plan import Setup


@dataclass(frozen=True)
class ProfileStep:
    setup: Setup
    name = "profile"

    @property
    def profile(self) -> Profile:
        return Profile(self.setup.schema, self.setup.recipe.features)

    def layout(self) -> Layout:
        return {**self.profile.layout(), "parties": counts(1)}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        return {**self.profile.measure(site.training), "parties": np.ones(1)} if len(site.training) else None

    def advance(self, state: State, total: Arrays) -> State:
        encoder = self.profile.encoder(total)
        weights = self.setup.learner.initial_weights(derive_seed(self.setup.recipe.seed, "weights"))
        tallies = {name: total[name] for name in ("parties", "rows", "class_rows", "present")}
        own = self.setup.coordinator_data
        tallies["site_rows"] = total["rows"] - (len(own.training) if own else 0)
        return {**tallies, "center": encoder.center, "scale": encoder.scale, **weights}

"""Boosted trees as a family of classifiers."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from fedids.data.site_data import Part, SiteData, derive_seed
from fedids.detection.decision import Doubt
from fedids.detection.novelty import Matrix
from fedids.features.encoder import FeatureSettings, feature_names
from fedids.features.rows import UNLABELLED
from fedids.features.sets import feature_set
from fedids.federation.step import Array, State
from fedids.models.family import Family, FleetProfile, Quantiles, taught_rows
from fedids.models.trees.cuts import Thresholds
from fedids.models.trees.forest import Forest, Tree, as_logits
from fedids.models.trees.gradients import Scores, StoredGradients
from fedids.models.trees.rounds import LeafStep, SplitStep, TreeRound
from fedids.models.trees.settings import TreeSettings
from fedids.models.unlabelled import Presumed
from fedids.privacy.disclosure import coarse
from fedids.storage.arrays import Stored
from fedids.tables.schema import Schema

if TYPE_CHECKING:
    import onnx


@dataclass
class TreeFamily(Family):
    """The settings are a recipe's. No split leaves fewer than `min_rows` of the fleet's rows on either side."""

    schema: Schema
    features: FeatureSettings
    settings: TreeSettings
    round_count: int
    min_rows: int
    seed: int

    def demands(self) -> dict[str, int]:
        leaves = self.round_count * 2**self.settings.depth
        return {"trees": self.round_count, "weights": leaves * len(self.schema.classes)}

    def doubt(self) -> Doubt | None:
        """A model of traffic meets networks that it never saw."""
        return None if feature_set(self.schema).is_traffic else Doubt(sure_margin=-6.5, margin_step=2)

    def prepare(self) -> None:
        """Trees need nothing that is slow to import."""

    def start(self, state: State) -> State:
        return self.with_forest(state, Forest.empty(self.settings.depth, len(self.schema.classes)))

    def rounds(self, coordinator_data: SiteData | None) -> list[TreeRound]:
        steps: list[TreeRound] = []
        for number in range(self.round_count):
            steps += [*(SplitStep(self, number, level) for level in range(self.settings.depth)), LeafStep(self, number)]
        return steps

    def sent(self, state: State) -> State:
        return state.only(Forest, Presumed)

    def logits(self, state: State, features: Matrix) -> Matrix:
        return as_logits(state[Forest].units(features))

    def to_onnx(self, state: State) -> "onnx.ModelProto":
        return state[Forest].to_onnx(len(feature_names(self.schema, self.features)))

    def with_forest(self, state: State, forest: Forest) -> State:
        """The state with these trees finished, and the next one's root open if the fleet has rows enough to split."""
        is_open = taught_rows(state, self.schema).sum() >= 2 * self.min_rows
        return self.with_cuts(state.updated(forest, Tree.unsplit(self.settings.depth)), 0, np.flatnonzero(is_open))

    def with_cuts(self, state: State, level: int, nodes: Array) -> State:
        """The state with the cuts that these nodes of a level will be asked about."""
        forest, encoder = state[Forest], state[FleetProfile].encoder(self.schema, self.features)
        thresholds = Thresholds.of(encoder, state[Quantiles].quantiles, forest)
        seed = derive_seed(self.seed, "cuts", forest.size, level)
        return state.updated(thresholds.draw(state[Tree], level, nodes, self.settings.cuts, seed))

    def scores(self, state: State, site: SiteData, part: Part) -> Scores:
        """Each tree is put to a site's rows once."""
        features, kept = self._features(state, site, part), site.cache.get(f"{part} scores")
        scores = Scores.of(state[Forest], features, kept[1] if kept and kept[0] is features else None, site.scratch)
        site.cache[f"{part} scores"] = features, scores
        return scores

    def gradients(self, state: State, site: SiteData) -> StoredGradients | None:
        """None if the site has no row to train on. They are worked out once for each tree."""
        scores = self.scores(state, site, "training")
        if site.cache.get("gradients", [None])[0] is not scores:
            site.cache.pop("gradients", None)  # the last tree's make room first
            features, targets = self._features(state, site, "training"), partial(self._targets, state, site)
            site.cache["gradients"] = scores, StoredGradients.of(features, scores.units, targets, site.scratch)
        return cast(StoredGradients | None, site.cache["gradients"][1])

    def _targets(self, state: State, site: SiteData, span: slice, units: Array) -> tuple[Array, Array]:
        """Each row's class and weight. A row that is presumed benign takes the likeliest benign class."""
        labels: Array = site.training.labels[span]
        weights, is_unlabelled = (labels >= 0).astype(np.float64), labels == UNLABELLED
        if presumed := state.get(Presumed):
            class_rows = coarse(state[FleetProfile].class_rows)
            worth = presumed.weight(class_rows, balance=0) * class_rows.sum()
            weights[is_unlabelled] = min(worth / presumed.presumed_rows.item(), 1)
            benign = np.flatnonzero(self.schema.is_benign & (taught_rows(state, self.schema) > 0))
            labels = np.where(is_unlabelled, benign[units[:, benign].argmax(axis=1)], labels)
        return labels, weights

    def _features(self, state: State, site: SiteData, part: Part) -> Stored:
        return site.features(part, state[FleetProfile].encoder(self.schema, self.features))

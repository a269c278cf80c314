"""The cuts that a tree's nodes are asked about: drawn at random, in public, from the fleet's quantiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedids.detection.novelty import Matrix
from fedids.features.encoder import Encoder, feature_names
from fedids.models.trees.forest import NO_SPLIT, Forest, Tree


@dataclass(frozen=True)
class Cuts:
    """[nodes, cuts] for the `open_nodes` of a level, counted from 0, as a section of the state."""

    open_nodes: NDArray[np.intp]
    cut_features: NDArray[np.int16]
    cut_thresholds: Matrix


@dataclass(frozen=True)
class Thresholds:
    """Where each feature can be cut [width, places], rising, and how likely it is to be drawn [width]."""

    values: Matrix
    weights: NDArray[np.float64]

    @classmethod
    def of(cls, encoder: Encoder, quantiles: Matrix, forest: Forest) -> Self:
        """A feature is drawn more often the more splits it has given. A category's values share its chance."""
        names, numbers = feature_names(encoder.schema, encoder.settings), len(quantiles)
        values = np.empty((len(names), quantiles.shape[1]), np.float32)
        values[:numbers] = quantiles
        is_one_hot = encoder.settings.categories == "one-hot"
        values[numbers:] = 0.5 if is_one_hot else np.linspace(0, 1, quantiles.shape[1])
        _, column, sizes = np.unique(names, return_inverse=True, return_counts=True)
        splits = np.bincount(forest.forest_features[forest.forest_thresholds < NO_SPLIT], minlength=len(names))
        weights = (encoder.scale != 0) * (1 + splits / max(splits.mean(), 1)) / np.sqrt(sizes[column])
        weights[:numbers] *= quantiles[:, -1] > quantiles[:, 0]
        return cls(values, weights)

    def draw(self, tree: Tree, level: int, nodes: NDArray[np.intp], count: int, seed: int) -> Cuts:
        """For each node, cuts within the range that the splits above it have left of their feature."""
        low, high = self._ranges(tree, level, nodes)
        reached = (self.weights * (high > low)).cumsum(axis=1)
        which, where = np.random.default_rng(seed).random((2, len(nodes), count))
        features = np.sum(reached[:, None, :-1] <= (which * reached[:, -1:])[:, :, None], axis=2)
        low, high = (np.take_along_axis(bounds, features, axis=1) for bounds in (low, high))
        places = np.minimum(low + (where * (high - low)).astype(np.intp), self.values.shape[1] - 1)
        return Cuts(nodes, features.astype(np.int16), self.values[features, places])

    def _ranges(self, tree: Tree, level: int, nodes: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """[nodes, width]: the first place that is left of each feature's, and the one after the last."""
        low = np.zeros((len(nodes), len(self.values)), np.intp)
        high, child, rows = low + self.values.shape[1], nodes + 2**level - 1, np.arange(len(nodes))
        for _ in range(level):
            parent, is_right = np.divmod(child - 1, 2)
            feature, threshold = tree.split_features[parent], tree.split_thresholds[parent, None]
            values = self.values[feature]
            before, after = np.sum(values < threshold, axis=1), np.sum(values <= threshold, axis=1)
            np.maximum.at(low, (rows, feature), np.where(is_right, after, 0))
            np.minimum.at(high, (rows, feature), np.where(is_right, values.shape[1], before))
            child = parent
        return low, high

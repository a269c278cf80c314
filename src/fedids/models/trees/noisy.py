"""Boosted trees under differential privacy: each row's gradient is clipped, and nothing rests on an exact count."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedids.data.site_data import SiteData
from fedids.federation.step import Array, State
from fedids.models.trees.cuts import Cuts
from fedids.models.trees.family import TreeFamily
from fedids.models.trees.forest import NO_SPLIT, UNIT, Forest, Tree
from fedids.models.trees.gradients import Gradients
from fedids.models.trees.rounds import SplitStep, TreeRound
from fedids.privacy.layout import Arrays, Layout
from fedids.privacy.noise import clipped, deviations, noisy_layout, noisy_sums

_SPLITS_WEIGHT, _LEAVES_WEIGHT = 52, 28
"""Of all trees together. The other sums over training rows weigh 20."""
_SKETCH_NORM, _GRADIENT_NORM, _HESSIAN_NORM = 1.75 * UNIT, 0.7 * UNIT, 0.36 * UNIT
_SPLIT_L2, _LEAF_L2 = 3, 2
"""In standard deviations of the noise, so that a node that is mostly noise counts for little."""
_LARGEST_LEAF = 2.5


@dataclass
class NoisyTreeFamily(TreeFamily):
    """Boosted trees under differential privacy."""

    def doubt(self) -> None:
        """Noisy trees' margins say little below their boundary."""

    def rounds(self, coordinator_data: SiteData | None) -> list[TreeRound]:
        return [
            NoisySplitStep(self, step.number, step.level)
            if isinstance(step, SplitStep)
            else NoisyLeafStep(self, step.number)
            for step in super().rounds(coordinator_data)
        ]


@dataclass
class NoisySplitStep(SplitStep):
    """A row gives half the length of its sketched gradient, which stands in for its Hessian, and then the sketch.

    For each cut, the rows above it are subtracted from those below. That halves the noise on either side.
    """

    def layout(self) -> Layout:
        nodes, cuts, values = 2**self.level, self.family.settings.cuts, 1 + self._signs().shape[1]
        norm = math.hypot(_SKETCH_NORM / 2, _SKETCH_NORM)
        weight = _SPLITS_WEIGHT / self.family.round_count / self.family.settings.depth
        return noisy_layout(
            differences=noisy_sums(nodes, cuts, values, sensitivity=norm * math.sqrt(cuts), weight=0.8 * weight),
            whole=noisy_sums(nodes, 1, values, sensitivity=norm, weight=0.2 * weight),
        )

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays:
        differences, whole = (np.zeros(self.layout()[name].shape) for name in ("differences", "whole"))
        tree, cuts = state[Tree], state[Cuts]
        # A table by node, so that no row counts twice where the state names a node twice.
        columns, thresholds = np.zeros(differences.shape[:2], np.intp), np.full(differences.shape[:2], NO_SPLIT)
        columns[cuts.open_nodes], thresholds[cuts.open_nodes] = cuts.cut_features, cuts.cut_thresholds
        for gradients in _batches(self.family, state, site):
            sketches = clipped(gradients.downhill @ self._signs(), _SKETCH_NORM)
            values = np.column_stack([np.linalg.norm(sketches, axis=1) // 2, sketches])
            places = tree.places(gradients.features, self.level)
            for node in np.unique(places):
                rows = np.flatnonzero(places == node)
                is_below = gradients.features[rows[:, None], columns[node]] <= thresholds[node]
                differences[node] += np.where(is_below, 1.0, -1.0).T @ values[rows]
                whole[node] += values[rows].sum(axis=0)
        return {"differences": differences, "whole": whole}

    def advance(self, state: State, total: Arrays) -> State:
        """Every node is split, since a floor on its rows would take counts that the budget is better without."""
        cuts, l2 = state[Cuts], _SPLIT_L2 * deviations(self.layout(), total)["differences"] / 2
        sides = (total["whole"] + total["differences"]) / 2, (total["whole"] - total["differences"]) / 2
        merits = _merits(sides[0], l2) + _merits(sides[1], l2)
        best = np.arange(len(cuts.open_nodes)), merits[cuts.open_nodes].argmax(axis=1)
        tree = state[Tree].with_splits(self.level, cuts.open_nodes, cuts.cut_features[best], cuts.cut_thresholds[best])
        children = np.arange(2 ** (self.level + 1) if self.level + 1 < tree.depth else 0)
        return self.family.with_cuts(state.updated(tree), self.level + 1, children)


def _batches(family: TreeFamily, state: State, site: SiteData) -> Iterable[Gradients]:
    """A site without a row to train on answers all the same."""
    return gradients.batches() if (gradients := family.gradients(state, site)) else ()


def _merits(sums: Array, l2: float) -> Array:
    """A sum of vectors is no longer than the sum of their lengths, whatever the noise says."""
    lengths = np.linalg.norm(sums[..., 1:], axis=-1)
    return np.asarray(lengths**2 / (np.maximum(2 * sums[..., 0], lengths) + l2))


@dataclass
class NoisyLeafStep(TreeRound):
    """Each leaf takes a Newton step for each class. There are no learning curves."""

    def layout(self) -> Layout:
        shape = 2**self.family.settings.depth, len(self.family.schema.classes)
        weight = _LEAVES_WEIGHT / self.family.round_count
        return noisy_layout(
            downhill=noisy_sums(*shape, sensitivity=_GRADIENT_NORM, weight=0.8 * weight),
            hessians=noisy_sums(*shape, sensitivity=_HESSIAN_NORM, weight=0.2 * weight),
        )

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays:
        tree, (downhill, hessians) = state[Tree], np.zeros((2, *self.layout()["downhill"].shape))
        for gradients in _batches(self.family, state, site):
            places = tree.places(gradients.features, tree.depth)
            np.add.at(downhill, places, clipped(gradients.downhill, _GRADIENT_NORM))
            np.add.at(hessians, places, clipped(gradients.hessians, _HESSIAN_NORM))
        return {"downhill": downhill, "hessians": hessians}

    def advance(self, state: State, total: Arrays) -> State:
        settings = self.family.settings
        l2 = max(UNIT * settings.l2, _LEAF_L2 * deviations(self.layout(), total)["downhill"])
        steps = settings.rate * total["downhill"] / (total["hessians"].clip(min=0) + l2)
        leaves = np.rint(UNIT * steps.clip(-_LARGEST_LEAF, _LARGEST_LEAF))
        return self.family.with_forest(state, state[Forest].with_tree(state[Tree], leaves))

"""A round of boosting: one sum for each level of a new tree, to choose its splits, and one for its leaves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedids.data.site_data import Part, SiteData, derive_seed
from fedids.federation.step import Array, State
from fedids.models.curves import TALLIES, sample_tally, with_tallies
from fedids.models.family import FleetProfile, Round
from fedids.models.trees.cuts import Cuts
from fedids.models.trees.forest import UNIT, Forest, Tree, as_logits
from fedids.models.trees.gradients import Gradients
from fedids.models.unlabelled import Presumed
from fedids.privacy.layout import MAX_SITE_ROWS, Arrays, Field, Layout, added

if TYPE_CHECKING:
    from fedids.models.trees.family import TreeFamily

_SKETCH = 3
"""A split is chosen by so many sums of the classes' gradients, each with random signs."""
_ROWS, _HESSIAN, _GRADIENTS = 0, 1, slice(2, None)
_LARGEST_LEAF = 2.0
_BLOCK_ROWS = 4096


def _gradient_sums(*shape: int) -> Field:
    """Over all classes, a row's gradients add up to at most 2 in size, and its Hessians to 1, but for rounding."""
    return Field(shape, 4 * UNIT * MAX_SITE_ROWS)


@dataclass
class TreeRound(Round):
    """What the steps of one round of boosting share."""

    family: "TreeFamily"
    number: int
    expendable = True

    def sent(self, state: State) -> State:
        return state.only(Forest, Tree, Presumed).updated(state[FleetProfile].for_sites())


@dataclass
class SplitStep(TreeRound):
    """For each open node of a level and each of its cuts, the totals of the rows on the cut's lower side."""

    level: int
    name = "split"

    def is_needed(self, state: State) -> bool:
        return super().is_needed(state) and bool(len(state[Cuts].open_nodes))

    def layout(self) -> Layout:
        """The last cut of each node has all its rows."""
        return {"below": _gradient_sums(2**self.level, self.family.settings.cuts + 1, 2 + _SKETCH)}

    def sent(self, state: State) -> State:
        return super().sent(state) | state.only(Cuts)

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        gradients = self.family.gradients(state, site)
        return added(self._sums(state, batch) for batch in gradients.batches()) if gradients else None

    def _sums(self, state: State, gradients: Gradients) -> Arrays:
        below, cuts, signs = np.zeros(self.layout()["below"].shape), state[Cuts], self._signs()
        places = state[Tree].places(gradients.features, self.level)
        order, sizes = places.argsort(kind="stable"), np.bincount(places, minlength=len(below))
        values = np.empty((len(order), 2 + _SKETCH), np.float32)
        values[:, _ROWS], values[:, _HESSIAN] = 1, gradients.hessians @ np.ones(len(signs), np.float32)
        values[:, _GRADIENTS] = gradients.downhill @ signs
        ends = sizes.cumsum().tolist()
        for node, features, thresholds in zip(cuts.open_nodes, cuts.cut_features, cuts.cut_thresholds, strict=True):
            # A block's sums are small enough to be exact in float32.
            for top in range(ends[node] - sizes[node], ends[node], _BLOCK_ROWS):
                rows = order[top : min(top + _BLOCK_ROWS, ends[node])]
                is_below = np.ones((len(rows), len(features) + 1), np.float32)
                np.less_equal(gradients.features[rows].take(features, axis=1), thresholds, out=is_below[:, :-1])
                below[node] += is_below.T @ values[rows]
        return {"below": below}

    def advance(self, state: State, total: Arrays) -> State:
        cuts, floor = state[Cuts], self.family.min_rows
        left, whole = np.split(total["below"][cuts.open_nodes], [-1], axis=1)
        right = whole - left
        gains = self._merit(left) + self._merit(right) - self._merit(whole)
        gains[np.minimum(left[..., _ROWS], right[..., _ROWS]) < floor] = 0
        split = np.flatnonzero(gains.max(axis=1) > 0)
        best = split, gains.argmax(axis=1)[split]

        nodes = cuts.open_nodes[split]
        tree = state[Tree].with_splits(self.level, nodes, cuts.cut_features[best], cuts.cut_thresholds[best])
        children, rows = 2 * nodes[:, None] + [0, 1], np.column_stack([left[best][:, _ROWS], right[best][:, _ROWS]])
        is_open = (rows >= 2 * floor) & (self.level + 1 < tree.depth)
        return self.family.with_cuts(state.updated(tree), self.level + 1, children[is_open])

    def _merit(self, sums: Array) -> Array:
        hessian = sums[..., _HESSIAN].clip(min=0) + UNIT * self.family.settings.l2
        return np.asarray(np.square(sums[..., _GRADIENTS]).sum(axis=-1) / hessian)

    def _signs(self) -> Array:
        """[classes, _SKETCH], the same for a whole tree. As few classes as can be have the same signs."""
        classes = len(self.family.schema.classes)
        random = np.random.default_rng(derive_seed(self.family.seed, "sketch", self.number))
        codes = random.permutation(max(classes, 2**_SKETCH))[:classes, None]
        return np.asarray(1 - 2 * (codes >> np.arange(_SKETCH) & 1), np.float32)


@dataclass
class LeafStep(TreeRound):
    """Each leaf takes a Newton step for each class. The tallies are those of the trees before this one."""

    def layout(self) -> Layout:
        sums = _gradient_sums(2**self.family.settings.depth, len(self.family.schema.classes))
        return {"downhill": sums, "hessians": sums, "tallies": TALLIES}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        if not (gradients := self.family.gradients(state, site)):
            return None
        tallies = self._tally(state, site, "training"), self._tally(state, site, "validation")
        return {**added(self._sums(state, batch) for batch in gradients.batches()), "tallies": np.array(tallies)}

    def _sums(self, state: State, gradients: Gradients) -> Arrays:
        tree = state[Tree]
        places = tree.places(gradients.features, tree.depth)
        return {
            name: np.column_stack([np.bincount(places, column, 2**tree.depth) for column in getattr(gradients, name).T])
            for name in ("downhill", "hessians")
        }

    def advance(self, state: State, total: Arrays) -> State:
        settings = self.family.settings
        steps = settings.rate * total["downhill"] / (total["hessians"].clip(min=0) + UNIT * settings.l2)
        leaves = np.rint(UNIT * steps.clip(-_LARGEST_LEAF, _LARGEST_LEAF))
        forest = state[Forest].with_tree(state[Tree], leaves)
        return self.family.with_forest(with_tallies(state, *total["tallies"]), forest)

    def _tally(self, state: State, site: SiteData, part: Part) -> Array:
        units = self.family.scores(state, site, part).units
        return sample_tally(getattr(site, part).labels, lambda some: as_logits(units[some]), 1)

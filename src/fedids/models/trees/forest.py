"""Trees as arrays: the leaf that a row reaches, the logits that leaves add up to, and the same as an ONNX graph.

A tree's nodes are numbered level by level, so that node n has the children 2n + 1 and 2n + 2. A row goes to the second
if its feature is above the threshold. A node without a split has the threshold `NO_SPLIT`.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from fedids.detection.novelty import Matrix
from fedids.federation.step import Array

if TYPE_CHECKING:
    import onnx

UNIT = 256
"""Logits and gradients are whole numbers of 1 / UNIT, so that their sums are exact in any order."""
NO_SPLIT = np.finfo(np.float32).max
_BLOCK_ROWS = 4096


def as_logits(units: NDArray[np.int32]) -> Matrix:
    return np.asarray(np.divide(units, UNIT, dtype=np.float32))


@dataclass(frozen=True)
class Tree:
    """The splits [2**depth - 1] of the tree that is being grown, as a section of the state."""

    split_features: NDArray[np.int16]
    split_thresholds: Matrix

    @classmethod
    def unsplit(cls, depth: int) -> Self:
        return cls(np.zeros(2**depth - 1, np.int16), np.full(2**depth - 1, NO_SPLIT, np.float32))

    @property
    def depth(self) -> int:
        return len(self.split_features).bit_length()

    def with_splits(self, level: int, nodes: Array, features: Array, thresholds: Array) -> Self:
        """A copy in which these nodes of a level, counted from 0, are split."""
        tree, places = type(self)(*map(np.copy, vars(self).values())), 2**level - 1 + nodes
        tree.split_features[places], tree.split_thresholds[places] = features, thresholds
        return tree

    def places(self, features: Matrix, level: int) -> NDArray[np.intp]:
        """Which of a level's nodes each row reaches, counted from 0. The level `depth` is that of the leaves."""
        flat, starts = features.ravel(), np.arange(0, features.size, features.shape[1])
        nodes = np.zeros(len(features), np.intp)
        for _ in range(level):
            nodes += nodes + 1 + (flat[starts + self.split_features[nodes]] > self.split_thresholds[nodes])
        nodes -= 2**level - 1
        return nodes


@dataclass(frozen=True)
class Forest:
    """The finished trees' splits [trees, nodes] and `leaves` [trees, leaves, classes], as a section of the state."""

    forest_features: NDArray[np.int16]
    forest_thresholds: Matrix
    leaves: NDArray[np.int16]

    @classmethod
    def empty(cls, depth: int, classes: int) -> Self:
        splits = (np.empty((0, len(array)), array.dtype) for array in vars(Tree.unsplit(depth)).values())
        return cls(*splits, leaves=np.empty((0, 2**depth, classes), np.int16))  # type: ignore[misc]

    @property
    def size(self) -> int:
        return len(self.leaves)

    def __getitem__(self, trees: slice) -> Self:
        return type(self)(*(array[trees] for array in vars(self).values()))

    def begins_with(self, other: "Forest") -> bool:
        return all(map(np.array_equal, vars(self[: other.size]).values(), vars(other).values()))

    def with_tree(self, tree: Tree, leaves: Array) -> Self:
        pairs = zip(vars(self).values(), (*vars(tree).values(), leaves), strict=True)
        return type(self)(*(np.concatenate([old, new[None].astype(old.dtype)]) for old, new in pairs))

    def units(self, features: Matrix) -> NDArray[np.int32]:
        """The logits [rows, classes], times `UNIT`."""
        units = np.zeros((len(features), self.leaves.shape[2]), np.int32)
        for top in range(0, len(features), _BLOCK_ROWS):
            block = slice(top, top + _BLOCK_ROWS)
            for *splits, leaves in zip(*vars(self).values(), strict=True):
                tree = Tree(*splits)
                units[block] += leaves.take(tree.places(features[block], tree.depth), axis=0)
        return units

    def to_onnx(self, width: int) -> "onnx.ModelProto":
        from fedids.models.graph import ML_DOMAIN, Graph  # a worker never exports, and need not import ONNX

        inner, classes = self.forest_features.shape[1], self.leaves.shape[2]
        thresholds = np.pad(self.forest_thresholds, ((0, 0), (0, inner + 1)), constant_values=NO_SPLIT)
        is_split, is_reached = thresholds < NO_SPLIT, np.ones(thresholds.shape, bool)
        # The rows of a node without a split go on to its leftmost leaf.
        leftmost = np.arange(2 * inner + 1)
        for node in reversed(range(inner)):
            leftmost[node], is_reached[:, 2 * node + 1 : 2 * node + 3] = leftmost[2 * node + 1], is_split[:, [node]]
        trees, nodes = np.nonzero(is_reached)
        is_branch, ids = is_split[trees, nodes], is_reached.cumsum(axis=1) - 1
        first_child = is_branch * (2 * nodes + 1)
        weights = self.leaves[trees, leftmost[nodes] - inner] / UNIT
        places, targets = np.nonzero(np.where(is_branch[:, None], False, (weights != 0) | (np.arange(classes) == 0)))
        columns = {
            "nodes_treeids": trees,
            "nodes_nodeids": ids[trees, nodes],
            "nodes_modes": np.where(is_branch, "BRANCH_LEQ", "LEAF"),
            "nodes_featureids": self.forest_features[trees, np.where(is_branch, nodes, 0)],
            "nodes_values": np.where(is_branch, thresholds[trees, nodes], 0.0),
            "nodes_truenodeids": ids[trees, first_child],
            "nodes_falsenodeids": ids[trees, first_child + is_branch],
            "target_treeids": trees[places],
            "target_nodeids": ids[trees, nodes][places],
            "target_ids": targets,
            "target_weights": weights[places, targets],
        }
        graph, attributes = Graph(), {name: column.tolist() for name, column in columns.items()}
        graph.add("TreeEnsembleRegressor", domain=ML_DOMAIN, n_targets=classes, **attributes)
        return graph.model(width, classes, "trees")

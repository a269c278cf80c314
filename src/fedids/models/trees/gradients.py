"""The gradients of a site's rows under the trees so far.

Each row's are whole numbers that depend on that row alone, so their totals do not depend on which site holds it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedids.detection.novelty import Matrix
from fedids.federation.step import Array
from fedids.models.trees.forest import UNIT, Forest
from fedids.storage.arrays import Selection, Stored, positions_of, spans, store
from fedids.storage.scratch import Scratch

_EXPONENTIALS = np.rint(2**20 * np.exp(-np.arange(16 * UNIT) / UNIT))
"""Whole numbers too, whose sum over classes is the same in any order."""

Targets = Callable[[slice, Array], tuple[Array, Array]]
"""Gives the classes, and the weights of at most 1, of a span of rows that have these scores."""


@dataclass(frozen=True)
class Scores:
    """The `units` [rows, classes] that a forest gives some rows."""

    forest: Forest
    units: Stored

    @classmethod
    def of(cls, forest: Forest, features: Stored, earlier: Self | None, scratch: Scratch) -> Self:
        """Only the trees that came after `earlier` are worked out, if those were the same rows' scores."""
        if earlier and not forest.begins_with(earlier.forest):
            earlier = None
        if earlier and forest.size == earlier.forest.size:
            return earlier
        later, parts = forest[earlier.forest.size if earlier else 0 :], spans(*features.shape)
        units = ([later.units(features[span]) + (earlier.units[span] if earlier else 0)] for span in parts)
        return cls(forest, *store(scratch, units))


@dataclass(frozen=True)
class Gradients:
    """The rows whose gradient does not round to nothing: those that the trees do not fit yet.

    `downhill` is minus the gradient. It and `hessians` are [rows, classes], in units of 1 / UNIT.
    """

    features: Matrix
    downhill: NDArray[np.int16]
    hessians: NDArray[np.int16]


@dataclass(frozen=True)
class StoredGradients:
    """The `Gradients` of all of a site's rows."""

    features: Stored
    downhill: Stored
    hessians: Stored

    @classmethod
    def of(cls, features: Stored, units: Stored, targets: Targets, scratch: Scratch) -> Self | None:
        """Those of the cross-entropy, or None if no row has any weight."""

        def parts() -> Iterator[tuple[Array, Array, Array]]:
            for span in spans(*features.shape):
                labels, weights = targets(span, batch := units[span])
                if weights.any():
                    rows, downhill, hessians = _rounded(batch, labels, weights)
                    yield span.start + rows, downhill, hessians

        if not (arrays := store(scratch, parts())):
            return None
        rows, downhill, hessians = arrays
        # Every level of a tree reads them, so rows in memory are gathered once. Those on disk are not written again.
        unfitted = features[rows[:]] if isinstance(features, np.ndarray) else Selection(features, rows[:])
        return cls(unfitted, downhill, hessians)

    def batches(self) -> Iterator[Gradients]:
        return (Gradients(*(array[span] for array in vars(self).values())) for span in spans(*self.features.shape))


def _rounded(units: NDArray[np.int32], labels: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The positions of the rows whose gradient does not round to nothing, with their `downhill` and `hessians`."""
    by_class = np.ascontiguousarray(units.T)  # NumPy reduces many short rows slowly
    chances = _EXPONENTIALS.take(by_class.max(axis=0) - by_class, mode="clip")
    chances /= chances.sum(axis=0)
    errors = (np.arange(len(chances))[:, None] == labels) - chances
    downhill = np.rint(errors * (UNIT * weights)).astype(np.int16)
    rows = positions_of(downhill.any(axis=0))
    chances = chances[:, rows]
    hessians = np.rint(chances * (1 - chances) * (UNIT * weights[rows])).astype(np.int16)
    return rows, downhill.T[rows], hessians.T

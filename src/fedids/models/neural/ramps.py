"""Piecewise-linear encoding (Gorishniy et al., 2022): each number as ramps between the fleet's quantiles.

A standardised logarithm hides small differences among common values, such as a packet that is four bytes longer. The
ramps are steepest where the rows are densest.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from fedids.models.neural.learner import Floats

if TYPE_CHECKING:
    from fedids.models.graph import Graph

_LEAST_WIDTH = 1e-3
"""A narrower ramp would magnify the rounding of a feature, which differs between processors."""


@dataclass(frozen=True)
class Ramps:
    """`knots` [ramps + 1, numbers] rise down each column, in encoded units. It is a section of the state."""

    knots: Floats

    @classmethod
    def between(cls, quantiles: Floats, count: int) -> Self:
        """So many ramps for each number, from its `quantiles` [numbers, parts + 1]."""
        places = np.linspace(0, quantiles.shape[1] - 1, count + 1).round().astype(np.intp)
        return cls(np.ascontiguousarray(quantiles[:, places].T))

    def expand(self, features: Floats) -> Floats:
        """Each number's first ramp, then each one's second and so on, followed by the features [rows, width].

        A ramp rises from 0 to 1. The features stay, since ramps are flat beyond the values that many rows have.
        """
        ramps = features[:, None, : self.knots.shape[1]] - self.knots[:-1]
        ramps *= self._slopes
        flat = ramps.clip(0, 1, out=ramps).reshape(len(features), self.knots[:-1].size)
        return np.concatenate([flat, features], axis=1)

    def to_graph(self) -> "Graph":
        """The nodes that do the same as `expand`."""
        from fedids.models.graph import Graph  # a worker never exports, and need not import ONNX

        graph = Graph()
        graph.add("Slice", [0], [self.knots.shape[1]], [1])
        graph.add("Unsqueeze", [1])
        graph.add("Sub", self.knots[:-1])
        graph.add("Mul", self._slopes)
        graph.add("Clip", np.float32(0), np.float32(1))
        graph.add("Flatten")
        graph.add("Concat", "features", axis=1)
        return graph

    @property
    def _slopes(self) -> Floats:
        widths = self.knots[1:] - self.knots[:-1]
        return np.asarray((widths > 0) / np.maximum(widths, np.float32(_LEAST_WIDTH)))

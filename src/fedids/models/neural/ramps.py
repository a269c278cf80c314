"""Piecewise-linear encoding: each number as ramps between the fleet's quantiles.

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
_LABELS_PER_RAMP = 100
_HEIGHT = 2.0
"""It sets how fast the ramps' weights learn."""


@dataclass(frozen=True)
class Ramps:
    """A section of the state. `knots` [ramps + 1, numbers] rise down each column, in encoded units.

    The plain numbers are multiplied by `number_scale` [1], which falls to a half as the ramps take over their work.
    """

    knots: Floats
    number_scale: Floats

    @classmethod
    def between(cls, quantiles: Floats, count: int, labels: float) -> Self:
        """So many ramps for each number, from its `quantiles` [numbers, parts + 1].

        Ramps would learn a few `labels` by heart, so those that the labels cannot pay for get no width, and stay at 0.
        """
        used = min(count, int(labels // _LABELS_PER_RAMP))
        places = np.linspace(0, quantiles.shape[1] - 1, used + 1).round().astype(np.intp)
        knots = np.ascontiguousarray(quantiles[:, np.pad(places, (0, count - used), "edge")].T)
        return cls(knots, np.array([1 - used / count / 2], np.float32))

    def expand(self, features: Floats) -> Floats:
        """Each number's first ramp, then each one's second and so on, followed by the features [rows, width].

        The next ramp is subtracted from each, so that a value touches two inputs and not all those below it, which
        gradient descent fits much better. The numbers stay, since ramps are flat beyond the values of many rows.
        """
        numbers, size = self.knots.shape[1], self.knots[:-1].size
        ramps = (features[:, None, :numbers] - self.knots[:-1]).reshape(len(features), size)
        ramps *= self._slopes.ravel()
        ramps.clip(0, _HEIGHT, out=ramps)
        inputs = np.empty((len(features), size + features.shape[1]), np.float32)
        np.subtract(ramps[:, :-numbers], ramps[:, numbers:], out=inputs[:, : size - numbers])
        inputs[:, size - numbers : size], inputs[:, size:] = ramps[:, -numbers:], features
        inputs[:, size : size + numbers] *= self.number_scale
        return inputs

    def to_graph(self) -> "Graph":
        """The nodes that give the ramps and the features. The rest of `expand` is linear, and is left to `folded`."""
        from fedids.models.graph import Graph  # a worker never exports, and need not import ONNX

        graph = Graph()
        graph.add("Slice", [0], [self.knots.shape[1]], [1])
        graph.add("Tile", [1, len(self._slopes)])
        graph.add("Sub", self.knots[:-1].ravel())
        graph.add("Mul", self._slopes.ravel())
        graph.add("Clip", np.float32(0), np.float32(_HEIGHT))
        graph.add("Concat", "features", axis=1)
        return graph

    def folded(self, weight: Floats) -> Floats:
        """A first layer's weight [outputs, inputs] for the graph's inputs, given that for those of `expand`."""
        numbers, size, folded = self.knots.shape[1], self.knots[:-1].size, weight.copy()
        folded[:, numbers:size] -= weight[:, : size - numbers]
        folded[:, size : size + numbers] *= self.number_scale
        return folded

    @property
    def _slopes(self) -> Floats:
        widths = self.knots[1:] - self.knots[:-1]
        return np.asarray(np.float32(_HEIGHT) * (widths > 0) / np.maximum(widths, _LEAST_WIDTH))

"""What a run asks of a network: to be trained, scored and exported, all through NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedids.models.neural.settings import Training
from fedids.storage.arrays import Stored

if TYPE_CHECKING:
    import onnx
    from torch import nn

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]
Weights = Mapping[str, Floats]
"""Flat vectors: "parameters", the encoder's first, and batch norm's running "means" and "variances"."""
NetworkFactory = Callable[[int, int], "nn.Module"]
"""A user's own network: (width, classes) to a module that maps [rows, width] to [rows, classes] logits."""

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class LocalTraining:
    """How one site trains in one round, and which rows it draws.

    `row_weights` are the rows' relative chances of being drawn when `training.steps` is set.

    An epoch drops a last batch of fewer than `min_rows`, whose few rows would count for as much as a whole batch.
    `inputs` makes the network's inputs from the features of the rows that were drawn.
    """

    training: Training
    seed: int
    rate_scale: float = 1.0
    row_weights: NDArray[Any] | None = None
    min_rows: int = 1
    inputs: Callable[[Floats], Floats] = np.asarray

    def blocks(self, rows: int, random: np.random.Generator) -> Iterator[NDArray[np.int64]]:
        """Row numbers, a whole number of batches at a time; only an epoch ends on less."""
        training = self.training
        height = max(1, _BLOCK_ROWS // training.batch) * training.batch
        if not training.steps:
            last = rows % training.batch
            used = rows - last if last < self.min_rows else rows
            for _ in range(training.epochs):
                order = random.permutation(rows)[:used]
                yield from (order[top : top + height] for top in range(0, used, height))
        elif rows:
            edges = np.cumsum(np.ones(rows) if self.row_weights is None else self.row_weights, dtype=np.float64)
            draws = training.steps * training.batch
            for done in range(0, draws, height):
                yield edges.searchsorted(random.random(min(height, draws - done)) * edges[-1], side="right")

    def batches(self, rows: int) -> Iterator[slice]:
        """The batches within a block of so many rows."""
        return (slice(top, top + self.training.batch) for top in range(0, rows, self.training.batch))

    def batch_inputs(self, features: Stored, rows: NDArray[np.int64]) -> Iterator[Floats]:
        """The inputs of each batch within a block. Where few rows are drawn again and again, they are made once."""
        if 2 * len(features) <= len(rows):
            inputs = self.inputs(features[:])
            return (inputs[rows[batch]] for batch in self.batches(len(rows)))
        block = features[rows]
        return (self.inputs(block[batch]) for batch in self.batches(len(rows)))


@dataclass(frozen=True)
class Trained:
    """New weights, and totals over the `seen` rows of every batch. Without labels, `correct` is 0."""

    weights: Weights
    seen: int
    loss_sum: float
    correct: int


class Learner(Protocol):
    """One network, reused for any weights. Results depend on the arguments of a call and on nothing before it."""

    def initial_weights(self, seed: int) -> Weights: ...

    def trained_size(self, training: Training) -> int:
        """How many of the parameters, counted from the first, the objective changes."""

    def train(self, weights: Weights, features: Stored, labels: Labels, local: LocalTraining) -> Trained:
        """Train from `weights` on [rows, width] features, with a fresh optimiser and projection head."""

    def logits(self, weights: Weights, features: Floats) -> Floats:
        """[rows, classes]."""

    def embed(self, weights: Weights, features: Floats) -> Floats:
        """What the classifier sees of each row, [rows, size]; for a user's own network, its logits."""

    def to_onnx(self, weights: Weights) -> "onnx.ModelProto":
        """A graph from "features" [rows, width] to "logits" [rows, classes]."""

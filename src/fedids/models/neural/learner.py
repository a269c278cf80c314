"""What a run asks of a network: to be trained, scored and exported, all through NumPy arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from fedids.models.neural.local_training import LocalTraining
from fedids.models.neural.settings import Training

if TYPE_CHECKING:
    import onnx
    from torch import nn

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]
Weights = Mapping[str, Floats]
"""Flat vectors: "parameters", the encoder's first, and batch norm's running "means" and "variances"."""
NetworkFactory = Callable[[int, int], "nn.Module"]
"""A user's own network: (width, classes) to a module that maps [rows, width] to [rows, classes] logits."""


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

    def train(self, weights: Weights, features: Floats, labels: Labels, local: LocalTraining) -> Trained:
        """Train from `weights` on [rows, width] features, with a fresh optimiser and projection head."""

    def logits(self, weights: Weights, features: Floats) -> Floats:
        """[rows, classes]."""

    def embed(self, weights: Weights, features: Floats) -> Floats:
        """What the classifier sees of each row, [rows, size]; for a user's own network, its logits."""

    def to_onnx(self, weights: Weights) -> "onnx.ModelProto":
        """A graph from "features" [rows, width] to "logits" [rows, classes]."""


def loss_and_correct(logits: Floats, labels: Labels) -> tuple[float, int]:
    """The summed cross-entropy of [rows, classes] logits, and how many rows have their largest in the right place."""
    rows, guesses = np.arange(len(labels)), logits.argmax(axis=1)
    logits = logits - logits[rows, guesses, None]
    losses = np.log(np.einsum("ij->i", np.exp(logits))) - logits[rows, labels]
    return float(losses.sum(dtype=np.float64)), int(np.count_nonzero(guesses == labels))

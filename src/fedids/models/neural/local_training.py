"""One party's training in a round: its settings, and the order in which it meets the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedids.models.neural.settings import Training

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class LocalTraining:
    """`row_weights` are the rows' relative chances of being drawn when `training.steps` is set."""

    training: Training
    seed: int
    rate_scale: float = 1.0
    row_weights: NDArray[Any] | None = None

    def blocks(self, rows: int, random: np.random.Generator) -> Iterator[NDArray[np.int64]]:
        """Row numbers, a whole number of batches at a time; only an epoch ends on less."""
        training = self.training
        height = max(1, _BLOCK_ROWS // training.batch) * training.batch
        if not training.steps:
            for _ in range(training.epochs):
                order = random.permutation(rows)
                yield from (order[top : top + height] for top in range(0, rows, height))
        elif rows:
            edges = np.cumsum(np.ones(rows) if self.row_weights is None else self.row_weights, dtype=np.float64)
            draws = training.steps * training.batch
            for done in range(0, draws, height):
                yield edges.searchsorted(random.random(min(height, draws - done)) * edges[-1], side="right")

    def batches(self, rows: int) -> Iterator[slice]:
        """The batches within a block of so many rows."""
        return (slice(top, top + self.training.batch) for top in range(0, rows, self.training.batch))

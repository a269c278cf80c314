"""Learning curves: what each round tallies on training and on validation rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedids.detection.novelty import Matrix
from fedids.federation.step import Array, State
from fedids.privacy.layout import row_sums

_MAX_LOSS = 100.0
_SAMPLE_ROWS = 2048
TALLIES = row_sums(2, 3, each=_MAX_LOSS)


@dataclass(frozen=True)
class Curves:
    """[rounds, 2, 3]: each round's tally on training and on validation rows, as (rows, summed loss, rows right)."""

    curves: Array


def with_tallies(state: State, training: Array, validation: Array) -> State:
    so_far = state.get(Curves) or Curves(np.empty((0, 2, 3)))
    return state.updated(Curves(np.concatenate([so_far.curves, [[training, validation]]])))


def tally(rows: int, loss: float, right: float) -> Array:
    return np.array([rows, min(loss, rows * _MAX_LOSS), right], np.float64)


def sample_tally(labels: Array, logits_of: Callable[[Array], Matrix], min_rows: int) -> Array:
    """The tally of the labelled rows, or of an even sample of them. `logits_of` takes their positions."""
    some = np.flatnonzero(labels >= 0)
    if len(some) < min_rows:
        return tally(0, 0, 0)
    some = some[:: math.ceil(len(some) / _SAMPLE_ROWS)]
    return tally(len(some), *loss_and_correct(logits_of(some), labels[some]))


def loss_and_correct(logits: Matrix, labels: Array) -> tuple[float, int]:
    """The summed cross-entropy of [rows, classes] logits, and how many rows have their largest in the right place."""
    rows, guesses = np.arange(len(labels)), logits.argmax(axis=1)
    logits = logits - logits[rows, guesses, None]
    losses = np.log(np.einsum("ij->i", np.exp(logits))) - logits[rows, labels]
    return float(losses.sum(dtype=np.float64)), int(np.count_nonzero(guesses == labels))

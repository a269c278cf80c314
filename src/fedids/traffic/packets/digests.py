"""Hashes of rows, by which equal rows are found many times faster than by comparing them."""

import numpy as np
from numpy.typing import NDArray

from fedids.traffic.packets.frames import Integers, Mask

Digests = NDArray[np.uint64]

_FACTORS = np.random.default_rng().integers(2**64, size=128, dtype=np.uint64)
"""New in each process, so that nobody can craft a packet that passes for another. No result depends on them."""


def digest(*parts: NDArray[np.generic]) -> Digests:
    """A 64-bit hash of each row of these arrays, whose rows are whole 32-bit words. Final zeros do not change it."""
    total, used = np.zeros(len(parts[0]), np.uint64), 0
    for part in parts:
        words = (part[:, None] if part.ndim == 1 else part).view(np.uint32)
        factors = _FACTORS[used : used + words.shape[1]]
        used += len(factors)
        # A product of matrices pays for each row, and one of columns for each pass over memory.
        if len(factors) > 4:
            total += words @ factors
        else:
            for column, factor in zip(words.T, factors, strict=True):
                total += column * factor
    return total


def grouped(digests: Digests) -> tuple[Integers, Mask]:
    """The stable order that brings equal digests together, and in that order the first of each."""
    row_bits = np.uint64(len(digests).bit_length())
    # Sorting numbers with the row in their low bits is many times faster than a stable argsort.
    packed = np.sort(digests >> row_bits << row_bits | np.arange(len(digests), dtype=np.uint64))
    order = packed.view(np.int64) & (1 << int(row_bits)) - 1
    is_first = _changes(digests.take(order))
    if np.count_nonzero(is_first) != np.count_nonzero(_changes(packed >> row_bits)):
        order = digests.argsort(kind="stable")
        is_first = _changes(digests.take(order))
    return order, is_first


def _changes(values: Digests) -> Mask:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes

"""Parting rows one by one, so that a row more or less moves no other row to another part."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from fedids.features.rows import Rows, StoredRows
from fedids.storage.arrays import spans

TRAINING, VALIDATION, TEST = range(3)

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio, whose multiples spread most evenly."""


def parts_by_row(rows: StoredRows, validation: float, test: float, seed: int) -> NDArray[np.int8]:
    """Each row's part, from a hash of its values. `validation` is a share of the rows that are not `test` rows.

    Equal rows are told apart by how many came before, so they are shared out too, and one more adds to one part.
    """
    hashes = np.concatenate([_hashes(batch, seed.to_bytes(8)) for batch in rows.batches()])
    order, parts = hashes.argsort(kind="stable"), np.empty(len(hashes), np.int8)
    hashes.sort()
    for span in spans(len(hashes)):
        earlier = np.arange(span.start, span.stop) - hashes.searchsorted(hashes[span])
        draws = (hashes[span] + earlier.astype(np.uint64) * _GOLDEN) / 2.0**64
        parts[order[span]] = np.searchsorted([(1 - test) * (1 - validation), 1 - test], draws)
    return parts


def _hashes(rows: Rows, salt: bytes) -> NDArray[np.uint64]:
    """Cryptographic, so that no choice of seed makes different rows count as equal."""
    content = np.ascontiguousarray(np.column_stack([rows.numbers, rows.codes, rows.labels]), "<f4")
    return np.frombuffer(b"".join(hashlib.blake2b(row, digest_size=8, salt=salt).digest() for row in content), "<u8")

"""The rows that one party holds, parted by what they may be used for."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fedids.data.splits import hold_out
from fedids.features.encoder import Encoder
from fedids.features.rows import Rows

Part = Literal["training", "validation", "test"]


@dataclass(frozen=True)
class SiteData:
    """`training` rows train, `validation` rows validate and set thresholds, and `test` rows are only ever scored.

    `behaviours` are those of the site's file, if it has one of its own. A step may keep in `cache` what it could
    work out again.
    """

    training: Rows
    validation: Rows
    test: Rows
    behaviours: frozenset[str] | None = field(default=None, kw_only=True)
    _encoded: dict[Part, tuple[bytes, NDArray[np.float32]]] = field(default_factory=dict, init=False, repr=False)
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def part(cls, rows: Rows, share: float, seed: int, *, by_time: bool, test: Rows | None = None) -> Self:
        training, validation = split_off(rows.labels, share, seed, by_time=by_time)
        return cls(rows.take(training), rows.take(validation), rows.take(slice(0)) if test is None else test)

    def features(self, part: Part, encoder: Encoder) -> NDArray[np.float32]:
        """A part's rows as features, encoded once for as long as the encoder stays the same."""
        key = encoder.center.tobytes() + encoder.scale.tobytes()
        if part not in self._encoded or self._encoded[part][0] != key:
            self._encoded[part] = key, encoder.encode(getattr(self, part))
        return self._encoded[part][1]

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for rows in (self.training, self.validation, self.test):
            for array in (rows.numbers, rows.codes, rows.labels):
                digest.update(array.tobytes())
        return digest.digest()


def split_off(
    labels: NDArray[np.int64], share: float, seed: int, *, by_time: bool
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Positions to keep and to hold out: the last rows where they are in order of time, else a share of each class."""
    if not by_time:
        return hold_out(labels, share, seed)
    kept = len(labels) - int(len(labels) * share)
    return np.arange(kept), np.arange(kept, len(labels))


def derive_seed(*parts: int | str) -> int:
    """A seed for training, never for secrets, that depends on its parts alone."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])

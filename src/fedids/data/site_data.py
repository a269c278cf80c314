"""The rows that one party holds, parted by what they may be used for."""

import hashlib
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fedids.data.splits import Positions, hold_out
from fedids.features.encoder import Encoder
from fedids.features.rows import StoredRows
from fedids.storage.arrays import Stored, batches, store
from fedids.storage.scratch import Scratch

Part = Literal["training", "validation", "test"]


@dataclass(frozen=True)
class SiteData:
    """One party's rows.

    `training` rows train, `validation` rows validate and set thresholds, and `test` rows are only ever scored.

    `behaviours` are those of the site's file, if it has one of its own. A step may keep in `cache` what it could work
    out again, with anything that grows with the rows in `scratch`.
    """

    training: StoredRows
    validation: StoredRows
    test: StoredRows
    behaviours: frozenset[str] | None = field(default=None, kw_only=True)
    scratch: Scratch = field(default_factory=Scratch, kw_only=True, repr=False)
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def part(
        cls, rows: StoredRows, share: float, seed: int, scratch: Scratch, *, by_time: bool, test: StoredRows | None
    ) -> Self:
        """Each part is stored by itself, so that a pass over it reads nothing else."""
        parts = split_off(rows.labels, share, seed, by_time=by_time)
        training, validation = (StoredRows.store(scratch, rows.batches(which)) for which in parts)
        if test is None:
            test = StoredRows.store(scratch, rows.batches(np.empty(0, np.intp)))
        return cls(training, validation, test, scratch=scratch)

    def features(self, part: Part, encoder: Encoder) -> Stored:
        """A part's rows as features, encoded once for as long as the encoder stays the same."""
        key = encoder.center.tobytes() + encoder.scale.tobytes()
        if part not in self.cache or self.cache[part][0] != key:
            encoded = ([encoder.encode(rows)] for rows in getattr(self, part).batches(width=len(encoder.scale)))
            self.cache[part] = key, *store(self.scratch, encoded)
        features: Stored = self.cache[part][1]
        return features

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for rows in (self.training, self.validation, self.test):
            labels = (batch.astype(np.int64) for batch in batches(rows.labels))
            for batch in chain(batches(rows.numbers), batches(rows.codes), labels):
                digest.update(batch.tobytes())
        return digest.digest()


def split_off(labels: NDArray[np.integer], share: float, seed: int, *, by_time: bool) -> tuple[Positions, Positions]:
    """Positions to keep and to hold out: the last rows where they are in order of time, else a share of each class."""
    if not by_time:
        return hold_out(labels, share, seed)
    kept = len(labels) - int(len(labels) * share)
    return np.arange(kept, dtype=np.int32), np.arange(kept, len(labels), dtype=np.int32)


def derive_seed(*parts: int | str) -> int:
    """A seed for training, never for secrets, that depends on its parts alone."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])

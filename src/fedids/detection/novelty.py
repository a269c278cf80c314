"""The novelty score: a row's Mahalanobis distance from benign traffic, whose mean and covariance are sums."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator

from fedids.features.encoder import CLIP, signed_log, undo_signed_log
from fedids.features.sets import feature_set
from fedids.features.windows import WINDOWS_S
from fedids.privacy.layout import Arrays, Layout, counts, row_sums
from fedids.tables.schema import Schema
from fedids.threads import one_thread

Matrix = NDArray[np.float32]

_BLOCK_ROWS = 2048

_Packed = Annotated[
    Matrix,
    PlainValidator(lambda text: np.frombuffer(base64.b64decode(text), "<f4")),
    PlainSerializer(lambda array: base64.b64encode(array.astype("<f4").tobytes()).decode()),
]
"""A flat array too long to rest in JSON as a list."""


def moments_layout(width: int) -> Layout:
    return {
        "benign_rows": counts(1),
        "benign_sums": row_sums(width, each=CLIP),
        "benign_products": row_sums(width * (width + 1) // 2, each=CLIP**2),
    }


def measure_moments(features: Matrix, schema: Schema) -> Arrays:
    """The exact moments of benign rows, as in `moments_layout`. They are for a site's own use."""
    return as_total(len(features), *sums_and_products(features, feature_set(schema).squashed))


def sums_and_products(features: Matrix, squashed: bool = False) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    width = features.shape[1]
    sums, products = np.zeros(width), np.zeros((width, width))
    for block in blocks_of(features, squashed):
        precise = block.astype(np.float64)
        sums += precise.sum(axis=0)
        products += precise.T @ precise
    return sums, products


def as_total(rows: int, sums: NDArray[np.float64], products: NDArray[np.float64]) -> Arrays:
    upper = products[np.triu_indices(len(sums))]
    return {"benign_rows": np.array([rows]), "benign_sums": sums, "benign_products": upper}


@dataclass(frozen=True)
class Baseline:
    """Benign traffic's `mean` [width], and the flattened square matrix that whitens departures from it.

    `windows` holds the positions of a flow's counts: those over any window, and then those over each longer one. Its
    volumes come last, if it has any. Distances are in units of `tolerance` standard deviations.
    """

    mean: _Packed
    whitening: _Packed
    squashed: bool
    windows: tuple[tuple[int, ...], ...]
    tolerance: float = 1

    @classmethod
    def fit(cls, total: Arrays, schema: Schema) -> Self:
        rows = max(total["benign_rows"].item(), 1)
        mean = total["benign_sums"] / rows
        products = np.zeros((len(mean), len(mean)))
        products[np.triu_indices(len(mean))] = total["benign_products"] / rows
        volumes = list(_volumes(schema))
        products[volumes, volumes] += feature_set(schema).volume_ridge
        variances, axes = np.linalg.eigh(products - np.outer(mean, mean), "U")
        # Rounding in the sums can leave a variance just below zero.
        whitening = axes / np.sqrt(np.maximum(variances, 0) + feature_set(schema).ridge)
        return cls.of(mean.astype(np.float32), whitening.astype(np.float32).ravel(), schema)

    @classmethod
    def of(cls, mean: Matrix, whitening: Matrix, schema: Schema) -> Self:
        features = feature_set(schema)
        endings = (tuple(WINDOWS_S)[shortest:] for shortest in range(len(WINDOWS_S) * features.is_traffic))
        windows = (
            tuple(at for at, column in enumerate(schema.numbers) if column.name.endswith(end)) for end in endings
        )
        return cls(
            mean, whitening, features.squashed, tuple(filter(None, (*windows, _volumes(schema)))), features.tolerance
        )

    def rounded(self) -> Self:
        """To about three digits, which is all that a distance needs. More would show what single rows added."""
        mean, whitening = np.rint(self.mean * 2**10) / 2**10, self.whitening.astype(np.float16)
        return replace(self, mean=mean.astype(np.float32), whitening=whitening.astype(np.float32))

    @property
    def usual(self) -> Matrix:
        """Each feature's usual benign value [width]."""
        return undo_signed_log(self.mean) if self.squashed else self.mean

    def as_moments(self, rows: int) -> Arrays:
        """What so many rows of the traffic behind this baseline would add to `moments_layout`."""
        colouring = np.linalg.inv(self._matrix.astype(np.float64))
        mean = self.mean.astype(np.float64)
        return as_total(rows, rows * mean, rows * (colouring.T @ colouring + np.outer(mean, mean)))

    def distances(self, features: Matrix) -> Matrix:
        with one_thread:
            squares: Matrix = np.concatenate([_squares(block) for _, block in self._departures(features)])
        return np.sqrt(np.divide(squares, self.tolerance**2, out=squares))

    def shares(self, features: Matrix) -> Matrix:
        """What each feature adds to a row's squared distance [rows, width]."""
        plain = (block - self.mean for block in blocks_of(features, self.squashed))
        departures = (block for block, _ in self._departures(features)) if self.windows else plain
        with one_thread:
            return np.concatenate([block * (block @ self._precision) for block in departures])

    def _departures(self, features: Matrix) -> Iterator[tuple[Matrix, Matrix]]:
        """Blocks of departures from the mean, plain and whitened.

        Too little traffic is no attack: windows are empty whenever a capture begins, and its last minute is cut short.
        So counts below what the rest of the flow leads one to expect are raised to that, where this brings it nearer.
        """
        for block in blocks_of(features, self.squashed):
            departures = block - self.mean
            whitened = departures @ self._matrix
            if self.windows:
                excesses = self._excesses
                counts = slice(excesses[0].shape[1])
                raised = departures.copy()
                for excess in excesses:
                    raised[:, counts] -= np.minimum(raised @ excess, 0)
                nearer = whitened + (raised[:, counts] - departures[:, counts]) @ self._matrix[counts]
                is_farther = _squares(nearer) >= _squares(whitened)
                raised[is_farther], nearer[is_farther] = departures[is_farther], whitened[is_farther]
                departures, whitened = raised, nearer
            yield departures, whitened

    @property
    def _matrix(self) -> Matrix:
        return self.whitening.reshape(len(self.mean), -1)

    @cached_property
    def _precision(self) -> Matrix:
        return self._matrix @ self._matrix.T

    @cached_property
    def _excesses(self) -> list[Matrix]:
        """For each of `windows`, the map from departures to how far those counts exceed what the others predict.

        Counts are among the first features, and the maps end with the last of them.
        """
        precision, end = self._precision, 1 + max(at for columns in self.windows for at in columns)
        excesses = [np.zeros((len(precision), end), np.float32) for _ in self.windows]
        for excess, columns in zip(excesses, map(list, self.windows), strict=True):
            excess[:, columns] = np.linalg.solve(precision[np.ix_(columns, columns)], precision[columns]).T
        return excesses


def _squares(whitened: Matrix) -> Matrix:
    return np.asarray(np.einsum("ij,ij->i", whitened, whitened))


def _volumes(schema: Schema) -> tuple[int, ...]:
    return tuple(at for at, column in enumerate(schema.numbers) if column.name in feature_set(schema).volumes)


def blocks_of(features: Matrix, squashed: bool = False) -> Iterator[Matrix]:
    """Runs of rows small enough for the processor's cache; one empty run if there are no rows."""
    blocks = (features[top : top + _BLOCK_ROWS] for top in range(0, max(len(features), 1), _BLOCK_ROWS))
    return map(signed_log, blocks) if squashed else blocks

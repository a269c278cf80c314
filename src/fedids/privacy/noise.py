"""Differential privacy for a row: sums with a stated sensitivity, and the noise that each site adds to them.

OpenDP draws the noise, from the operating system's randomness, and does the accounting in zero-concentrated
differential privacy (zCDP), whose costs, rho, add up over sums and over runs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fedids.privacy.layout import MAX_SITE_ROWS, Arrays, Field, Layout

if TYPE_CHECKING:
    from opendp.mod import Measurement

DELTA = 1e-5
LEAST_EPSILON, MOST_EPSILON = 0.1, 100

_SMALLEST_SCALE = 4.0
_MARGIN = 1e-6
"""A sum of discrete Gaussians is not quite one. From `_SMALLEST_SCALE` up, the difference costs far less than this."""
_VARIANCE = Field((1,), 2.0**36, fraction_bits=16, signed=False)
"""How much noise a site added, in squared sensitivities. It follows from the plan and the site's policy alone."""


@dataclass(frozen=True, kw_only=True)
class NoisyField(Field):
    """One row more or less in a site's `part` moves the array by at most `sensitivity`, in Euclidean norm.

    Rows of the other parts do not move it. The fields of a part share the whole budget, by `weight`.
    """

    sensitivity: float
    weight: float
    part: str


def noisy_sums(*shape: int, sensitivity: float, weight: float, part: str = "training", bits: int = 0) -> NoisyField:
    """Sums of whole numbers. The bound leaves as much room for noise as for rows, and the noise has `bits` more."""
    return NoisyField(shape, 2 * sensitivity * MAX_SITE_ROWS, bits, sensitivity=sensitivity, weight=weight, part=part)


def noisy_counts(*shape: int, weight: float, part: str = "training", cells: int = 1) -> NoisyField:
    """Counts, where a row falls in at most so many cells."""
    return noisy_sums(*shape, sensitivity=math.sqrt(cells), weight=weight, part=part, bits=6)


def noisy_layout(**fields: NoisyField) -> Layout:
    return {**fields, **{_variance_of(name): _VARIANCE for name in fields}}


def noisy_fields(layout: Layout) -> dict[str, NoisyField]:
    return {name: field for name, field in layout.items() if isinstance(field, NoisyField)}


def deviations(layout: Layout, total: Arrays) -> dict[str, float]:
    """The standard deviation of the noise in each array of a total. It is above 0 even if nobody contributed."""
    return {
        name: field.sensitivity * math.sqrt(max(total[_variance_of(name)].item(), 2.0**-_VARIANCE.fraction_bits))
        for name, field in noisy_fields(layout).items()
    }


def clipped(vectors: NDArray[Any], norm: float) -> NDArray[np.float64]:
    """Rows [rows, width] scaled down to at most this norm, and rounded toward zero. One that is not finite is zeros."""
    vectors = np.ascontiguousarray(vectors, np.float64)
    lengths = np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    reach = norm * (1 - 1e-9)  # so that no error of floating point can take a row past the norm
    return np.where(np.isfinite(lengths), np.trunc(vectors * (reach / np.maximum(lengths, reach))), 0)


@dataclass(frozen=True)
class Budget:
    """A run's guarantee, and the `weights` of all its fields by part. A row is in one part, so each has all of it."""

    epsilon: float
    delta: float
    weights: Mapping[str, float]

    @classmethod
    def over(cls, layouts: Iterable[Layout], epsilon: float, delta: float) -> Self:
        weights: dict[str, float] = defaultdict(float)
        for field in (field for layout in layouts for field in noisy_fields(layout).values()):
            weights[field.part] += field.weight
        return cls(epsilon, delta, dict(weights))

    @property
    def rho(self) -> float:
        return rho_of(self.epsilon, self.delta)

    def with_noise(self, arrays: Arrays, layout: Layout, honest: int) -> Arrays:
        """A site's arrays with so much noise that `honest` sites together add all that the total needs.

        Fails for an array without a stated sensitivity, or one that is not whole: rounding it later would add to that.
        """
        fields, noisy = noisy_fields(layout), {}
        if arrays.keys() != fields.keys() or any(np.any(array != np.rint(array)) for array in arrays.values()):
            raise ValueError("only sums of whole numbers with a stated sensitivity can take noise")
        for name, field in fields.items():
            rho, steps = self.rho * (1 - _MARGIN) * field.weight / self.weights[field.part], 2**field.fraction_bits
            scale = max(field.sensitivity * steps / math.sqrt(2 * rho * honest), _SMALLEST_SCALE)
            exact = np.asarray(arrays[name]).astype(np.int64) * steps
            noisy[name] = np.reshape(gaussian(scale)(exact.ravel().tolist()), exact.shape) / steps
            noisy[_variance_of(name)] = np.array([(scale / steps / field.sensitivity) ** 2])
        return noisy


def fewest_honest(minimum: int) -> int:
    """How many of a total's `minimum` sites can be trusted to keep their noise secret.

    One site may collude with the coordinator, or fewer than a third if that is more, as with the masks.
    """
    return max(1, minimum - max(1, (minimum - 1) // 3))


def gaussian(scale: float) -> "Measurement":
    """Adds discrete Gaussian noise to a list of integers. Its `map` gives rho for a sensitivity."""
    from opendp import domains, measurements, metrics, mod  # large, and most runs have no use for it

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(integers, metrics.l2_distance(T="f64"), scale)


def epsilon_of(rho: float, delta: float = DELTA) -> float:
    from opendp.combinators import make_zCDP_to_approxDP

    converted: Any = make_zCDP_to_approxDP(gaussian(1.0))
    return float(converted.map(math.sqrt(2 * rho)).epsilon(delta))


@cache
def rho_of(epsilon: float, delta: float = DELTA) -> float:
    """The most that may be spent within ε and δ."""
    from opendp.mod import binary_search

    return float(binary_search(lambda rho: epsilon_of(rho, delta) <= epsilon, (1e-9, 10 * epsilon + 1.0)))


def _variance_of(name: str) -> str:
    return f"{name} variance"

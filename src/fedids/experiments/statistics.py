"""Figures over several seeds: their spread, and whether a difference is more than that."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from scipy.special import stdtrit

BySeed = Mapping[int, float]
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Spread:
    """A mean, and the sample standard deviation if there are several seeds."""

    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: BySeed) -> Self | None:
        if not values:
            return None
        return cls(statistics.fmean(values.values()), statistics.stdev(values.values()) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{100 * self.mean:.2f}" + ("" if self.deviation is None else f" ± {100 * self.deviation:.2f}")


@dataclass(frozen=True)
class Difference:
    """A paired t-test: the mean of the differences seed by seed, and half the width of its confidence interval."""

    mean: float
    margin: float | None

    @classmethod
    def between(cls, values: BySeed, reference: BySeed) -> Self | None:
        # Equal scores that were summed in another order must not pass for a steady difference.
        differences = {seed: round(values[seed] - reference[seed], 12) for seed in values if seed in reference}
        if (spread := Spread.of(differences)) is None:
            return None
        if spread.deviation is None:
            return cls(spread.mean, None)
        pairs = len(differences)
        return cls(spread.mean, float(stdtrit(pairs - 1, (1 + CONFIDENCE) / 2) * spread.deviation / pairs**0.5))

    @property
    def significant(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin

    @property
    def verdict(self) -> str:
        if self.significant:
            return "higher" if self.mean > 0 else "lower"
        return "one seed" if self.margin is None else "within noise"

    def __str__(self) -> str:
        return f"{100 * self.mean:+z.2f}" + ("" if self.margin is None else f" ± {100 * self.margin:.2f}")

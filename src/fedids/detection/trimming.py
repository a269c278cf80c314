"""Finding the rows of an unlabelled table that should not be taken for normal, in a few passes of sums.

Rare benign rows often lie as far out as attacks do, so distance alone would either keep the attacks or break the
false-alarm budget. Two things are left out instead. A swarm is a dense cluster far from the rest: at least 2% of the
rows, all nearly equal. It is found only if some site holds `min_rows` of it. Single outliers are left out beyond a
cut-off, the fence, which is extrapolated from the median and the 90th percentile of the rows' distances. Only number
columns are looked at.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedids.detection.novelty import Matrix, blocks_of
from fedids.detection.thresholds import BINS, NEVER, histogram, threshold
from fedids.features.encoder import CLIP
from fedids.privacy.disclosure import rounded_moments
from fedids.privacy.layout import Arrays, Layout, counts, row_sums

PASSES = 4

# Distances are squared. A radius is a share of its centre's distance from the mean.
_FAR = 2.5
"""A swarm is this many times as far from the mean as the average row."""
_SWARM_SHARE = 0.02
_WIDE, _TIGHT = 0.35, 0.05
_CORE = 1.5
"""The core is the rows within this many times the average distance from the last core."""
_RIDGE = 0.1
_FENCE_POWER = 1.5
_FEWEST_ROWS = 200
_LEAST_SPREAD = 0.25


@dataclass(frozen=True)
class Trim:
    """What the passes so far have found, as a section of the state.

    `mean` [columns] and `spread` [1] are those of all rows. `core` holds the central rows' means and variances, `fence`
    [1] is the cut-off on the distance from them, and `swarms` [swarms, columns] are the clusters' centres.
    """

    mean: NDArray[Any]
    spread: NDArray[Any]
    core: NDArray[Any]
    fence: NDArray[Any]
    swarms: NDArray[Any]

    @classmethod
    def start(cls, columns: int) -> Self:
        """Features are standardised, so that is the first guess."""
        core = np.array([np.zeros(columns), np.ones(columns)])
        return cls(np.zeros(columns), np.array([columns]), core, np.array([NEVER]), np.empty((0, columns)))

    @staticmethod
    def layout(columns: int) -> Layout:
        """Each group's rows and sums. The groups are all rows, the core, and two would-be swarms for each column."""
        return {
            "rows": counts(2 + 2 * columns),
            "sums": row_sums(2 + 2 * columns, columns, each=CLIP),
            "squares": row_sums(2, columns, each=CLIP**2),
            "distances": counts(BINS),
        }

    def measure(self, numbers: Matrix, turn: int, min_rows: int) -> Arrays:
        """What `min_rows` or more rows add to `layout`.

        A smaller group adds nothing or, once swarms have centres, counts as so many rows at its swarm's centre. Groups
        overlap, and change little from pass to pass, so their moments are rounded against subtraction.
        """
        groups = np.concatenate([self._groups(block, turn) for block in blocks_of(numbers)]).T
        rows, (sums, squares) = groups.sum(axis=1), np.zeros((2, len(groups), numbers.shape[1]))
        for group in np.flatnonzero(rows):
            if rows[group] >= min_rows:
                _, sums[group], squares[group] = rounded_moments(numbers[groups[group]], min_rows, _LEAST_SPREAD)
            elif turn >= 2 and group >= 2:
                sums[group] = rows[group] * self.swarms[group - 2]
            else:
                rows[group] = 0
        distances = sum(histogram(self._from_core(block)) for block in blocks_of(numbers))
        return {"rows": rows, "sums": sums, "squares": squares[:2], "distances": np.asarray(distances)}

    def _groups(self, numbers: Matrix, turn: int) -> NDArray[np.bool_]:
        """Would-be swarms start as the far rows most extreme in one column, and close in over the last two passes."""
        in_core = self._from_core(numbers) <= _CORE * np.sum(self.core[1] / (self.core[1] + _RIDGE))
        if turn < 2:
            offsets = numbers - self.mean
            extreme = np.hstack([offsets, -offsets]).argmax(axis=1)
            is_far = np.square(offsets).sum(axis=1) > _FAR * self.spread
            near = (extreme[:, None] == np.arange(2 * numbers.shape[1])) & is_far[:, None]
        else:
            near = self._near_swarms(numbers, _TIGHT if turn == PASSES - 1 else _WIDE)
        return np.column_stack([np.ones(len(numbers), bool), in_core, near])

    def advance(self, total: Arrays, turn: int) -> Self:
        rows = total["rows"]
        divisors = np.maximum(rows, 1)[:, None]
        means = total["sums"] / divisors
        variances = np.maximum(total["squares"] / divisors[:2] - means[:2] ** 2, 0)
        mean, spread, swarms = means[0], variances[0].sum(keepdims=True), means[2:]
        if turn < PASSES - 1:
            return type(self)(mean, spread, np.array([means[1], variances[1]]), self.fence, swarms)
        if rows[0] < _FEWEST_ROWS:
            return self.start(len(mean))
        is_swarm = (rows[2:] >= _SWARM_SHARE * rows[0]) & (np.square(swarms - mean).sum(axis=1) > _FAR * spread)
        middle, high = (max(threshold(total["distances"], share), _RIDGE) for share in (0.5, 0.1))
        fence = max(high * (high / middle) ** _FENCE_POWER, 2 * high)
        return type(self)(mean, spread, self.core, np.array([fence]), swarms[is_swarm])

    def keeps(self, numbers: Matrix) -> NDArray[np.bool_]:
        """Which rows pass for normal, once every pass is done."""
        return np.asarray((self._from_core(numbers) <= self.fence) & ~self._near_swarms(numbers, _WIDE).any(axis=1))

    def _from_core(self, numbers: Matrix) -> Matrix:
        return np.asarray(np.square(numbers - self.core[0]) @ (1 / (self.core[1] + _RIDGE)), np.float32)

    def _near_swarms(self, numbers: Matrix, radius: float) -> NDArray[np.bool_]:
        offsets, centres = numbers - self.mean, self.swarms - self.mean
        reach = np.square(centres).sum(axis=1)
        return np.asarray(np.square(offsets).sum(axis=1)[:, None] - 2 * offsets @ centres.T + reach < radius * reach)

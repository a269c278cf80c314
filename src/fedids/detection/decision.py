"""From a row's features and the classifier's logits to its verdict."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedids.detection.novelty import Baseline, Matrix
from fedids.features.encoder import Encoder, Floats

SURE_MARGIN = -5.5
"""Below this, a lower margin makes a row no likelier to be benign: attacks of a new kind often lie there."""
_MARGIN_PER_E = 3.0
_HIGHEST_MARGIN = 15.0
"""It keeps weighted distances within the histogram that sets their threshold."""


@dataclass(frozen=True)
class Verdicts:
    """Per row. `score` is in multiples of the threshold, and `confidence` is the classifier's own belief in an attack.

    `classes` are positions in the schema. An `unknown` row has the attack class that the classifier finds likeliest.
    """

    attack: NDArray[np.bool_]
    unknown: NDArray[np.bool_]
    classes: NDArray[np.intp]
    score: NDArray[np.float32]
    confidence: NDArray[np.float32]


@dataclass(frozen=True)
class Rule:
    """All that a detector holds beside its network. `offsets` [classes] are added to the logits.

    A row is an attack if its margin is over `margin_threshold`, or its `novelty` is over
    `distance_threshold`. Without a baseline the classifier decides alone, and `false_alarms` is only an expectation.
    """

    encoder: Encoder
    offsets: Floats
    false_alarms: float
    baseline: Baseline | None = None
    margin_threshold: float = 0.0
    distance_threshold: float = 1.0
    calibrated: bool = False
    common: dict[str, int] = field(default_factory=dict)
    """The public behaviours that two or more of the fleet's sites have, each with how many do."""
    sure_margin: float | None = None
    """If set, the distance of a row whose margin is above it counts for more."""

    @property
    def novel_class(self) -> str:
        """What alerts call an attack that only the novelty score caught."""
        return "unknown (novel)" if "unknown" in self.encoder.schema.classes else "unknown"

    def margins(self, logits: Matrix) -> Matrix:
        """How far the likeliest attack class's logit lies above the likeliest benign class's."""
        by_class = (logits + self.offsets).T
        return np.asarray(by_class[self._is_attack].max(axis=0) - by_class[~self._is_attack].max(axis=0))

    def novelty(self, distances: Matrix, margins: Matrix) -> Matrix:
        """Distances from the baseline, weighted by the classifier's doubt.

        A row that is somewhat unusual and somewhat like an attack is then flagged, though neither alone would do.
        """
        if self.sure_margin is None:
            return distances
        doubt = margins.clip(self.sure_margin, min(self.margin_threshold, _HIGHEST_MARGIN)) - self.sure_margin
        return np.asarray(distances * np.exp(doubt / _MARGIN_PER_E))

    def decide(self, features: Matrix, logits: Matrix) -> Verdicts:
        margins = self.margins(logits)
        surprise = np.logaddexp(0, margins)
        score = surprise / np.logaddexp(0, np.float32(self.margin_threshold))
        classified = score > 1
        if self.baseline:
            novelty = self.novelty(self.baseline.distances(features), margins)
            score = np.maximum(score, novelty / self.distance_threshold)
        if self.sure_margin is not None:
            classified |= margins > 0  # its doubt helped to flag these, so it names them
        attack = score > 1
        classes = np.where(self._is_attack == attack[:, None], logits + self.offsets, -np.inf).argmax(axis=1)
        return Verdicts(attack, attack & ~classified, classes, score, -np.expm1(-surprise))

    @property
    def _is_attack(self) -> NDArray[np.bool_]:
        return ~self.encoder.schema.is_benign

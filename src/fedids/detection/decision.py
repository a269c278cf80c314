"""From a row's features and the classifier's logits to its verdict."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedids.detection.novelty import Baseline, Matrix
from fedids.features.encoder import Encoder, Floats

_MOST_DOUBT = 7.0
"""It keeps weighted distances within the histogram that sets their threshold."""


@dataclass(frozen=True)
class Doubt:
    """Makes a distance count for more, the nearer the classifier came to flagging its row.

    The weight grows by a factor of e for each `margin_step` above `sure_margin`. It is 1 below that, where attacks of a
    new kind often lie. A row is an attack if its weighted distance is over `threshold`.
    """

    sure_margin: float
    margin_step: float
    threshold: float = 1.0

    def weighted(self, distances: Matrix, margins: Matrix, margin_threshold: float) -> Matrix:
        doubt = (np.minimum(margins, margin_threshold) - self.sure_margin) / self.margin_step
        return np.asarray(distances * np.exp(doubt.clip(0, _MOST_DOUBT)))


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

    A row is an attack if its margin is over `margin_threshold`, or its distance from the baseline is over
    `distance_threshold`, or its `doubt` says so. Without a baseline the classifier decides alone, and `false_alarms` is
    only an expectation.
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
    doubt: Doubt | None = None

    @property
    def novel_class(self) -> str:
        """What alerts call an attack that only the novelty score caught."""
        return "unknown (novel)" if "unknown" in self.encoder.schema.classes else "unknown"

    def margins(self, logits: Matrix) -> Matrix:
        """How far the likeliest attack class's logit lies above the likeliest benign class's."""
        by_class = (logits + self.offsets).T
        return np.asarray(by_class[self._is_attack].max(axis=0) - by_class[~self._is_attack].max(axis=0))

    def decide(self, features: Matrix, logits: Matrix) -> Verdicts:
        margins = self.margins(logits)
        surprise = np.logaddexp(0, margins)
        score = surprise / np.logaddexp(0, np.float32(self.margin_threshold))
        classified = score > 1
        if self.baseline:
            distances = self.baseline.distances(features)
            score = np.maximum(score, distances / self.distance_threshold)
            if self.doubt:
                weighted = self.doubt.weighted(distances, margins, self.margin_threshold)
                score = np.maximum(score, weighted / self.doubt.threshold)
                classified |= margins > 0  # the classifier helped to flag these, so it names them
        attack = score > 1
        classes = np.where(self._is_attack == attack[:, None], logits + self.offsets, -np.inf).argmax(axis=1)
        return Verdicts(attack, attack & ~classified, classes, score, -np.expm1(-surprise))

    @property
    def _is_attack(self) -> NDArray[np.bool_]:
        return ~self.encoder.schema.is_benign

"""Which of a site's rows a round trains on, as which class, and with what weight."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fedids.data.site_data import derive_seed
from fedids.features.rows import UNLABELLED
from fedids.federation.step import Array, State
from fedids.models.family import FleetProfile, taught_rows
from fedids.models.neural.learner import Floats, Labels
from fedids.models.neural.settings import Training
from fedids.models.unlabelled import Presumed
from fedids.privacy.disclosure import capped, coarse
from fedids.storage.arrays import Selection, Stored, batches, positions_of

if TYPE_CHECKING:
    from fedids.models.neural.family import NeuralFamily


def row_weights(family: "NeuralFamily", state: State, labels: Array, training: Training) -> Array:
    """Each training row's weight, or 0 if it is not trained on. The fleet's rows weigh up to about 1 in all.

    However rare its class, no row has over 1 / `min_rows` of its site's weight. A site with fewer rows has none.
    """
    profile, balance = state[FleetProfile], family.averaging.balance
    if not training.needs_labels:
        return capped(np.full(len(labels), 1 / max(coarse(profile.rows).item(), 1)), family.min_rows)
    class_rows, is_unlabelled = coarse(profile.class_rows), labels == UNLABELLED
    by_class = np.maximum(class_rows, 1) ** -balance
    weights = np.where(labels >= 0, by_class[labels.clip(0)], 0) / max(by_class @ class_rows, 1)
    if presumed := state.get(Presumed):
        total, count = presumed.weight(class_rows, balance), int(is_unlabelled.sum())
        weights[is_unlabelled] = total * presumed.part_of(count, profile.parties.item()) / max(count, 1)
        weights /= 1 + total
    return capped(weights, family.min_rows)


def examples(
    family: "NeuralFamily", state: State, features: Stored, labels: Array, weights: Array, training: Training, seed: int
) -> tuple[Stored, Labels, Array]:
    """The features, classes and weights of the rows to train on, given all the rows' `row_weights`."""
    is_presumed = (labels == UNLABELLED) & (weights > 0) & training.needs_labels
    if is_presumed.any():
        # A sample stands for them all: as many as a round draws or, in epochs, as their weight is worth in labels.
        weight = weights[is_presumed].sum()
        class_rows = coarse(state[FleetProfile].class_rows)
        worth = weight * class_rows.sum() * (1 + state[Presumed].weight(class_rows, 0))
        wanted = max(training.steps * training.batch or math.ceil(worth), family.min_rows)
        random = np.random.default_rng(derive_seed(seed, "presumed"))
        drawn = random.permutation(positions_of(is_presumed))[:wanted]
        weights, labels = np.where(is_presumed, 0, weights), labels.copy()
        classes = [_benign_classes(family, state, batch, random) for batch in batches(features, drawn)]
        weights[drawn], labels[drawn] = weight / len(drawn), np.concatenate(classes)
    if not (used := weights > 0).all():
        features, labels, weights = Selection(features, used), labels[used], weights[used]
    return features, labels.astype(np.int64), weights


def _benign_classes(family: "NeuralFamily", state: State, features: Floats, random: np.random.Generator) -> Labels:
    """Where several classes are benign, each row's is drawn by the network's own odds, so that it favours none."""
    benign = np.flatnonzero(family.schema.is_benign & (taught_rows(state, family.schema) > 0))
    if len(benign) == 1:
        return np.repeat(benign, len(features))
    logits = family.logits(state, features)[:, benign]
    return np.asarray(benign[(logits + random.gumbel(size=logits.shape)).argmax(axis=1)])

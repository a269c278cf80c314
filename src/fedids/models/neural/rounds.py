"""A round of training: each site trains from the shared weights, and the weighted mean of the changes is applied."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedids.data.site_data import Part, SiteData, derive_seed
from fedids.federation.step import Array, State
from fedids.models.curves import TALLIES, sample_tally, tally, with_tallies
from fedids.models.family import FleetProfile, Round
from fedids.models.neural.examples import examples, row_weights
from fedids.models.neural.learner import Floats, LocalTraining
from fedids.models.neural.settings import Training
from fedids.privacy.disclosure import nearest_power
from fedids.privacy.layout import Arrays, Field, Layout
from fedids.storage.arrays import Stored

if TYPE_CHECKING:
    from fedids.models.neural.family import NeuralFamily

MAX_CHANGE = 32.0
"""A site's weighted change to a weight is clipped to this, so that it fits a lane of the sum."""
_SOLE_TRAINER_FACTOR = 4


@dataclass(frozen=True)
class Network:
    """A learner's weights, as a section of the state."""

    parameters: Floats
    means: Floats
    variances: Floats


@dataclass(frozen=True)
class Momentum:
    """The coordinator's momentum, which it carries from round to round."""

    velocity: Floats


@dataclass
class AveragingRound(Round):
    """A round in which each site trains the shared network, and their updates are averaged."""

    family: "NeuralFamily"
    number: int
    expendable = True

    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def _layout(self) -> Layout:
        family = self.family
        sizes = {**family.weight_sizes, "parameters": family.learner.trained_size(family.training)}
        changes = {name: Field((size,), MAX_CHANGE, family.averaging.precision_bits) for name, size in sizes.items()}
        return {
            **changes,
            "share": Field((1,), 1, fraction_bits=40, signed=False),
            "tallies": TALLIES,
        }

    def sent(self, state: State) -> State:
        return self.family.sent(state).updated(state[FleetProfile].for_sites())

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        return self._update(state, site, self.family.training, seed)

    def advance(self, state: State, total: Arrays) -> State:
        return with_tallies(self._apply_mean(state, total), *total["tallies"])

    def _update(self, state: State, site: SiteData, training: Training, seed: int) -> Arrays | None:
        weights = row_weights(self.family, state, site.training.labels, training)
        share = self._share(state, float(weights.sum()))
        if not share:
            return None
        trained, trained_on = self._train(state, site, weights, training, seed)
        before = vars(state[Network])
        changes = {name: np.subtract(after, before[name], dtype=np.float64) for name, after in vars(trained).items()}
        changes["parameters"] = changes["parameters"][: self.family.learner.trained_size(training)]
        # A fleet's variance is the mean of the sites' variances plus the variance of their means.
        changes["variances"] += changes["means"] ** 2
        weight = _gain(state) * share
        return {
            **{name: _clip(np.multiply(change, weight, out=change)) for name, change in changes.items()},
            "share": np.array([share]),
            "tallies": np.array([trained_on, self._validate(state, site)]),
        }

    def _share(self, state: State, share: float) -> float:
        """The site's weight in the mean, given its rows' share of the whole fleet's weight."""
        averaging = self.family.averaging
        if share and averaging.weighting == "equal":
            share = 1 / state[FleetProfile].parties.item()
        elif share and averaging.balance:
            # A round without the site gives its share by subtraction, and an exact share gives its count of each class.
            share = float(nearest_power(share, 2))
        return min(share, 1.0)

    def _features(self, state: State, site: SiteData, part: Part) -> Stored:
        return site.features(part, state[FleetProfile].encoder(self.family.schema, self.family.features))

    def _train(
        self, state: State, site: SiteData, weights: Array, training: Training, seed: int
    ) -> tuple[Network, Array]:
        features, labels = self._features(state, site, "training"), site.training.labels
        features, labels, weights = examples(self.family, state, features, labels, weights, training, seed)
        inputs = self.family.inputs(state)
        local = LocalTraining(training, seed, self._rate_scale(), weights, self.family.min_rows, inputs)
        trained = self.family.learner.train(vars(state[Network]), features, labels, local)
        return Network(**trained.weights), tally(trained.seen, trained.loss_sum, trained.correct)

    def _validate(self, state: State, site: SiteData) -> Array:
        """How the weights that the round began with do on the site's validation rows, or on an even sample of them."""
        features, family = self._features(state, site, "validation"), self.family
        return sample_tally(site.validation.labels, lambda some: family.logits(state, features[some]), family.min_rows)

    def _rate_scale(self) -> float:
        if self.family.averaging.schedule == "cosine":
            return (1 + math.cos(math.pi * self.number / self.family.round_count)) / 2
        return 1.0

    def _apply_mean(self, state: State, total: Arrays) -> State:
        if not total["share"].item():
            return state
        averaging, network, momentum = self.family.averaging, state[Network], state.get(Momentum)
        mean = Network(*(total[name] / (_gain(state) * total["share"].item()) for name in vars(network)))
        velocity = averaging.momentum * (momentum.velocity if momentum else 0) + mean.parameters
        # Momentum could drive a variance below zero, so batch-norm statistics take the plain mean.
        changes = {
            "parameters": np.pad(velocity, (0, len(network.parameters) - len(velocity))),
            "means": mean.means,
            "variances": np.maximum(mean.variances - mean.means**2, -network.variances),
        }
        new = (old + (1 - averaging.keep) * changes[name] for name, old in vars(network).items())
        return state.updated(
            Network(*(array.astype(np.float32) for array in new)), Momentum(velocity.astype(np.float32))
        )


@dataclass
class CoordinatorRound(AveragingRound):
    """The round as a coordinator with rows takes it: as one more site or, if the recipe says so, after the mean."""

    own: SiteData

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        training = self.family.training
        if training.needs_labels and np.sum(site.training.labels >= 0) == state[FleetProfile].class_rows.sum():
            # It holds every label, so no site shares the work.
            training = training.model_copy(update={"steps": _SOLE_TRAINER_FACTOR * training.steps})
        return None if self.family.coordinator else self._update(state, site, training, seed)

    def advance(self, state: State, total: Arrays) -> State:
        if not self.family.coordinator:
            return super().advance(state, total)
        averaged, seed = self._apply_mean(state, total), derive_seed(self.family.seed, "after the mean", self.number)
        weights = row_weights(self.family, averaged, self.own.training.labels, self.family.coordinator)
        trained, trained_on = self._train(averaged, self.own, weights, self.family.coordinator, seed)
        validated_on = total["tallies"][1] + self._validate(state, self.own)
        return with_tallies(averaged.updated(trained), trained_on, validated_on)


def _gain(state: State) -> float:
    """In a large fleet each share is so small that a weighted change would round to nothing, so all are scaled up."""
    return float(max(1, state[FleetProfile].parties.item() // 16))


def _clip(change: NDArray[np.float64]) -> NDArray[np.float64]:
    """Infinities are left as they are, like NaN, for the site's own check to find."""
    may_exceed = MAX_CHANGE**2 < change @ change < math.inf
    return change.clip(-MAX_CHANGE, MAX_CHANGE, out=change) if may_exceed else change

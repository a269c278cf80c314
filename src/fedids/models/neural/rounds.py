"""A round of training: each site trains from the shared weights, and the weighted mean of the changes is applied."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedids.data.site_data import SiteData, derive_seed
from fedids.federation.step import State
from fedids.models.neural.learner import loss_and_correct
from fedids.models.neural.local_training import LocalTraining
from fedids.models.neural.settings import Training
from fedids.privacy.layout import Arrays, Field, Layout, row_sums
from fedids.training.plan import Setup

MAX_CHANGE = 32.0
"""A site's weighted change to a weight is clipped to this, so that it fits a lane of the sum."""
VELOCITY = "velocity"
"""The part of the state that only `advance` reads, so that sites need not be sent it."""
_CURVE_ROWS = 2048
_SOLE_TRAINER_FACTOR = 4
_MAX_LOSS = 100.0
_NO_TALLY = np.zeros(3)


@dataclass(frozen=True)
class TrainStep:
    """A tally is (rows, summed loss, rows right); the state's `curves` gain a round's training and validation ones."""

    setup: Setup
    round: int
    name = "train"

    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def _layout(self) -> Layout:
        recipe, learner = self.setup.recipe, self.setup.learner
        sizes = {**self.setup.weight_sizes, "parameters": learner.trained_size(recipe.training)}
        changes = {name: Field((size,), MAX_CHANGE, recipe.averaging.precision_bits) for name, size in sizes.items()}
        return {
            **changes,
            "share": Field((1,), 1, fraction_bits=40, signed=False),
            "tallies": row_sums(2, 3, each=_MAX_LOSS),
        }

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        recipe = self.setup.recipe
        share = self._share(state, site)
        if not share or (site is self.setup.coordinator_data and recipe.coordinator):
            return None
        trained, tally = self._train(state, site, self._training(state, site), seed)
        changes = {name: np.subtract(trained[name], state[name], dtype=np.float64) for name in trained}
        changes["parameters"] = changes["parameters"][: self.setup.learner.trained_size(recipe.training)]
        # A fleet's variance is the mean of the sites' variances plus the variance of their means.
        changes["variances"] += changes["means"] ** 2
        weight = _gain(state) * share
        return {
            **{name: _clip(np.multiply(change, weight, out=change)) for name, change in changes.items()},
            "share": np.array([share]),
            "tallies": np.array([tally, self._validate(state, site)]),
        }

    def advance(self, state: State, total: Arrays) -> State:
        recipe, own = self.setup.recipe, self.setup.coordinator_data
        training, validation = total["tallies"]
        new = {**state, **self._apply_mean(state, total)} if total["share"].item() else dict(state)
        if own and recipe.coordinator:
            seed = derive_seed(recipe.seed, "after the mean", self.round)
            trained, training = self._train(new, own, recipe.coordinator, seed)
            validation = validation + self._validate(state, own)
            new |= trained
        new["curves"] = np.concatenate([state.get("curves", np.empty((0, 2, 3))), [[training, validation]]])
        return new

    def _share(self, state: State, site: SiteData) -> float:
        """The site's weight in the mean, as a share of the whole fleet's."""
        recipe = self.setup.recipe
        if recipe.training.needs_labels:
            share = self._class_weights(state)[site.training.labels[site.training.labels >= 0]].sum()
        else:
            share = len(site.training) / max(state["rows"].item(), 1)
        if share and recipe.averaging.weighting == "equal":
            share = 1 / state["parties"].item()
        return min(float(share), 1.0)

    def _training(self, state: State, site: SiteData) -> Training:
        """A coordinator that holds every label has no site to share the work with, and takes more steps."""
        training = self.setup.recipe.training
        trains_at_coordinator = site is self.setup.coordinator_data and training.needs_labels
        if trains_at_coordinator and np.sum(site.training.labels >= 0) == state["class_rows"].sum():
            return training.model_copy(update={"steps": _SOLE_TRAINER_FACTOR * training.steps})
        return training

    def _class_weights(self, state: State) -> NDArray[Any]:
        """The weight of a row of each class; the fleet's labelled rows weigh 1 in all."""
        weights = np.maximum(state["class_rows"], 1) ** -self.setup.recipe.averaging.balance
        return np.asarray(weights / np.maximum(weights @ state["class_rows"], 1))

    def _train(self, state: State, site: SiteData, training: Training, seed: int) -> tuple[Arrays, NDArray[Any]]:
        features, labels = site.features("training", self.setup.encoder(state)), site.training.labels
        row_weights = None
        if training.needs_labels:
            features, labels = _labelled(features, labels)
            row_weights = self._class_weights(state)[labels] if training.steps else None
        local = LocalTraining(training, seed, self._rate_scale(), row_weights)
        trained = self.setup.learner.train(self.setup.weights(state), features, labels, local)
        return trained.weights, _tally(trained.seen, trained.loss_sum, trained.correct)

    def _validate(self, state: State, site: SiteData) -> NDArray[Any]:
        """How the weights that the round began with do on the site's validation rows, or on an even sample of them."""
        some = np.flatnonzero(site.validation.labels >= 0)
        if not len(some):
            return _NO_TALLY
        some = some[:: math.ceil(len(some) / _CURVE_ROWS)]
        features, labels = site.features("validation", self.setup.encoder(state))[some], site.validation.labels[some]
        return _tally(
            len(labels), *loss_and_correct(self.setup.learner.logits(self.setup.weights(state), features), labels)
        )

    def _rate_scale(self) -> float:
        averaging = self.setup.recipe.averaging
        if averaging.schedule == "cosine":
            return (1 + math.cos(math.pi * self.round / self.setup.recipe.rounds)) / 2
        return 1.0

    def _apply_mean(self, state: State, total: Arrays) -> Arrays:
        averaging = self.setup.recipe.averaging
        mean = {
            name: total[name] / (_gain(state) * total["share"].item()) for name in ("parameters", "means", "variances")
        }
        velocity = averaging.momentum * state.get(VELOCITY, 0) + mean["parameters"]
        # Momentum could drive a variance below zero, so batch-norm statistics take the plain mean.
        changes = {
            "parameters": np.pad(velocity, (0, len(state["parameters"]) - len(velocity))),
            "means": mean["means"],
            "variances": np.maximum(mean["variances"] - mean["means"] ** 2, -state["variances"]),
        }
        new = {name: state[name] + (1 - averaging.keep) * change for name, change in changes.items()}
        return {name: array.astype(np.float32) for name, array in {**new, VELOCITY: velocity}.items()}


def _gain(state: State) -> float:
    """In a large fleet each share is so small that a weighted change would round to nothing, so all are scaled up."""
    return float(max(1, state["parties"].item() // 16))


def _labelled(features: NDArray[np.float32], labels: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
    known = labels >= 0
    return (features, labels) if known.all() else (features[known], labels[known])


def _clip(change: NDArray[np.float64]) -> NDArray[np.float64]:
    """Infinities are left as they are, like NaN, for the site's own check to find."""
    may_exceed = MAX_CHANGE**2 < change @ change < math.inf
    return change.clip(-MAX_CHANGE, MAX_CHANGE, out=change) if may_exceed else change


def _tally(rows: int, loss: float, right: float) -> NDArray[Any]:
    return np.array([rows, min(loss, rows * _MAX_LOSS), right], np.float64)

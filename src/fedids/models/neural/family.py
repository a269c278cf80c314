"""Neural networks as a family of classifiers, trained by federated averaging."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from fedids.data.site_data import SiteData, derive_seed
from fedids.detection.decision import Doubt
from fedids.errors import FedidsError, needs_extra
from fedids.features.encoder import FeatureSettings, feature_names
from fedids.features.sets import feature_set
from fedids.federation.step import Array, State
from fedids.models.family import Family, FleetProfile, Quantiles, taught_rows
from fedids.models.neural.learner import Floats, Learner, NetworkFactory, Weights
from fedids.models.neural.mlp import MlpLearner
from fedids.models.neural.ramps import Ramps
from fedids.models.neural.rounds import AveragingRound, CoordinatorRound, Network
from fedids.models.neural.settings import Averaging, NetworkSettings, Training
from fedids.models.unlabelled import Presumed
from fedids.privacy.disclosure import coarse
from fedids.tables.schema import Schema

if TYPE_CHECKING:
    import onnx

_EXPANDED_ROWS = 512


@dataclass
class NeuralFamily(Family):
    """The settings are a recipe's. A user's `own_network` takes the place of `network`."""

    schema: Schema
    features: FeatureSettings
    network: NetworkSettings
    training: Training
    averaging: Averaging
    coordinator: Training | None
    round_count: int
    min_rows: int
    seed: int
    device: str
    own_network: NetworkFactory | None

    @cached_property
    def learner(self) -> Learner:
        labelled = all(training.needs_labels for training in (self.training, self.coordinator) if training)
        return make_learner(self.own_network or self.network, *self._shape, self.device, labelled=labelled)

    @cached_property
    def weight_sizes(self) -> dict[str, int]:
        return {name: len(array) for name, array in self.learner.initial_weights(0).items()}

    def needs_quantiles(self) -> bool:
        """The plan alone decides what is summed, so a user's own network changes nothing here.

        A model of traffic is put to networks that it never saw, where ramps made it take normal flows for attacks.
        """
        has_ramps = self.network.ramps and self.network.kind == "mlp" and self.features.scaling != "min-max"
        is_labelled_table = self.schema.label is not None and not feature_set(self.schema).is_traffic
        return bool(has_ramps and is_labelled_table and self.schema.numbers)

    def doubt(self) -> Doubt | None:
        return Doubt(sure_margin=-4.5, margin_step=3) if self._ramp_count else None

    def demands(self) -> dict[str, int]:
        """The last two are estimates that err on the high side."""
        training, sizes, (width, classes) = self.training, self.network.sizes, self._shape
        if self.network.kind == "mlp":
            weights = sum((before + 1) * after for before, after in pairwise([width, *sizes, classes]))
            values = sum(sizes)
        else:
            # No layer outweighs an LSTM's four gates, but for a dense one that sees every position.
            weights = sum(4 * (before + after + 2) * after for before, after in pairwise([1, *sizes, classes]))
            weights += width * sizes[-2] * sizes[-1]
            values = width * sum(sizes)
        pairs = (2 * training.batch) ** 2 if training.objective == "contrastive" else 0
        return {
            "epochs": 0 if training.steps else training.epochs,
            "draws": training.steps * training.batch,
            "weights": weights,
            "batch_values": training.batch * (width + values) + pairs,
        }

    def prepare(self) -> Learner:
        return self.learner

    def start(self, state: State) -> State:
        if self._ramp_count:
            rows, is_benign = coarse(state[FleetProfile].class_rows), self.schema.is_benign
            labels = min(rows[is_benign].sum(), rows[~is_benign].sum())
            state = state.updated(Ramps.between(state[Quantiles].quantiles, self._ramp_count, labels))
        return state.updated(Network(**self.learner.initial_weights(derive_seed(self.seed, "weights"))))

    def rounds(self, coordinator_data: SiteData | None) -> list[AveragingRound]:
        if coordinator_data:
            return [CoordinatorRound(self, number, coordinator_data) for number in range(self.round_count)]
        return [AveragingRound(self, number) for number in range(self.round_count)]

    def sent(self, state: State) -> State:
        return state.only(Network, Ramps, Presumed)

    def inputs(self, state: State) -> Callable[[Floats], Floats]:
        """From features to what the first layer takes. That can be several times as wide, so give it few rows."""
        return state[Ramps].expand if self._ramp_count else np.asarray

    def logits(self, state: State, features: Floats) -> Floats:
        return self._apply(self.learner.logits, state, features)

    def offsets(self, state: State) -> Array:
        """They take back some of the favour that sampling showed to rare classes."""
        favour = self.averaging.unbias * self.averaging.balance
        return np.asarray(favour * np.log(np.maximum(taught_rows(state, self.schema), 1)))

    def embed(self, state: State, features: Floats) -> Floats:
        return self._apply(self.learner.embed, state, features)

    def to_onnx(self, state: State) -> "onnx.ModelProto":
        if not np.isfinite(state[Network].parameters).all():
            raise FedidsError("Training diverged, so there is no model. Lower the recipe's rate.")
        weights = vars(state[Network])
        if not self._ramp_count:
            return self.learner.to_onnx(weights)
        ramps, shape = state[Ramps], (self.network.sizes[0], self._shape[0])
        first, rest = np.split(weights["parameters"], [math.prod(shape)])
        graph, folded = ramps.to_graph(), np.append(ramps.folded(first.reshape(shape)), rest)
        graph.add_chain(self.learner.to_onnx({**weights, "parameters": folded}))
        return graph.model(self._width, len(self.schema.classes))

    def _apply(self, method: Callable[[Weights, Floats], Floats], state: State, features: Floats) -> Floats:
        weights = vars(state[Network])
        if not self._ramp_count:
            return method(weights, features)
        blocks = np.split(features, range(_EXPANDED_ROWS, len(features), _EXPANDED_ROWS))
        return np.concatenate([method(weights, inputs) for inputs in map(self.inputs(state), blocks)])

    @cached_property
    def _ramp_count(self) -> int:
        return self.network.ramps if self.needs_quantiles() and not self.own_network else 0

    @property
    def _width(self) -> int:
        return len(feature_names(self.schema, self.features))

    @property
    def _shape(self) -> tuple[int, int]:
        """The network's inputs and outputs."""
        return self._width + self._ramp_count * len(self.schema.numbers), len(self.schema.classes)


def make_learner(
    network: NetworkSettings | NetworkFactory, width: int, classes: int, device: str = "cpu", *, labelled: bool = True
) -> Learner:
    """PyTorch takes seconds to import, so only a run that needs it does. `labelled` says that all training has labels.

    An MLP's first weights and its file come from NumPy on any device, so that all sites of a fleet agree on them.
    """
    mlp = network if isinstance(network, NetworkSettings) and network.kind == "mlp" else None
    if mlp and labelled and device == "cpu":
        return MlpLearner(mlp, width, classes)
    with needs_extra("train"):
        from fedids.models.neural.torch_learner import TorchLearner

    learner = TorchLearner(network, width, classes, device)
    return MlpLearner(mlp, width, classes, trainer=learner) if mlp else learner

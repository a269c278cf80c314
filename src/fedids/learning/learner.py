"""The one door to PyTorch: a network that is trained, scored and exported through NumPy arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedids.errors import FedidsError
from fedids.learning.backprop import MlpBackprop
from fedids.learning.networks import Network, NetworkFactory, build_network
from fedids.learning.objectives import projection_head, unlabelled_loss
from fedids.learning.optimizers import Optimizer, flatten, flatten_parameters
from fedids.learning.repeatable import find_device, repeatable
from fedids.learning.settings import NetworkSettings, Training

if TYPE_CHECKING:
    import onnx

__all__ = ["Learner", "NetworkFactory", "Trained", "Weights"]

Floats = NDArray[np.float32]
Weights = dict[str, Floats]
"""Flat vectors: "parameters", the encoder's first, and batch norm's running "means" and "variances"."""

CPU = torch.device("cpu")
BLOCK_ROWS = 4096  # rows gathered at a time for training
NORM_BATCHES = 10  # about how many of the latest batches a batch norm's statistics stand for
SCORED_CELLS = 65_536  # rows times width scored at a time: a CNN holds hundreds of numbers per cell


@dataclass(frozen=True)
class Trained:
    """New weights, and totals over the `seen` rows of every batch. Without labels, `correct` is 0."""

    weights: Weights
    loss_sum: float
    correct: int
    seen: int


class Learner:
    """One network, reused for any weights. Results depend on the arguments of a call and on nothing before it."""

    def __init__(self, network: NetworkSettings | NetworkFactory, width: int, classes: int, device: str = "cpu"):
        self._design = network
        self._width = width
        self._classes = classes
        self._device = find_device(device)
        self._network = self._build(seed=0).to(self._device)
        self._vectors, self._gradient = _flatten(self._network, self._device)
        self._norms: list[Any] = [module for module in self._network.modules() if hasattr(module, "running_mean")]
        self._buffers = [(buffer, buffer.clone()) for buffer in self._network.buffers()]
        self._encoder_size = sum(p.numel() for p in self._network.encoder.parameters() if p.requires_grad)
        self._backprop, self._one_hot = None, torch.eye(classes, device=self._device)
        if isinstance(network, NetworkSettings) and network.kind == "mlp":
            self._backprop = MlpBackprop(self._network, network.dropout)
        with repeatable(self._device), torch.no_grad():
            hidden = self._network.eval().encoder(torch.zeros(2, width, device=self._device))
            shape = list(self._network.classifier(hidden).shape)
        if shape != [2, classes]:
            raise FedidsError(f"The network turns 2 rows into shape {shape}. It must give logits, [2, {classes}].")
        self._hidden_size = hidden.shape[1]

    def initial_weights(self, seed: int) -> Weights:
        return _to_arrays(_flatten(self._build(seed), CPU)[0])

    def trained_size(self, training: Training) -> int:
        """How many of the parameters, counted from the first, the objective changes."""
        return self._encoder_size if training.encoder_only else len(self._gradient)

    def train(
        self,
        weights: Mapping[str, NDArray[Any]],
        features: Floats,
        labels: NDArray[np.int64],
        training: Training,
        *,
        seed: int,
        rate_scale: float = 1.0,
        row_weights: NDArray[Any] | None = None,
    ) -> Trained:
        """Train from `weights` on [rows, width] features, with a fresh optimiser and projection head.

        `row_weights` are the relative chances of being drawn when `training.steps` is set.
        """
        loss_sum, correct, seen = 0.0, 0, 0
        with repeatable(self._device, seed):
            self._rows_met = 0
            for buffer, first in self._buffers:  # a user's layers may keep state that is no part of the weights
                buffer.copy_(first)
            _load(self._vectors, weights)
            size = self.trained_size(training)
            optimizers = [Optimizer(self._vectors["parameters"][:size], self._gradient[:size], training, rate_scale)]
            head = None
            if training.objective == "contrastive":
                head = projection_head(self._hidden_size, training).to(self._device)
                local = training.model_copy(update={"proximal": 0.0})
                optimizers.append(Optimizer(*flatten_parameters(head, self._device), local, rate_scale))
            for rows in _blocks(len(features), training, seed, row_weights):
                block = torch.as_tensor(features.take(rows, axis=0), dtype=torch.float32, device=self._device)
                if training.needs_labels:
                    truth = torch.as_tensor(labels[rows], dtype=torch.int64, device=self._device)
                    logits = self._train_with_labels(block, truth, training, optimizers[0])
                    loss_sum += functional.cross_entropy(logits, truth, reduction="sum").item()
                    correct += int(np.count_nonzero(logits.cpu().numpy().argmax(axis=1) == labels[rows]))
                else:
                    loss_sum += self._train_without_labels(block, head, training, optimizers)
                seen += len(rows)
            return Trained(_to_arrays(self._vectors), loss_sum, correct, seen)

    def logits(self, weights: Mapping[str, NDArray[Any]], features: Floats) -> Floats:
        """[rows, classes]."""
        return self._apply(self._network, self._classes, weights, features)

    def embed(self, weights: Mapping[str, NDArray[Any]], features: Floats) -> Floats:
        """What the classifier sees of each row, [rows, size]; for a user's own network, its logits."""
        return self._apply(self._network.encoder, self._hidden_size, weights, features)

    def to_onnx(self, weights: Mapping[str, NDArray[Any]]) -> "onnx.ModelProto":
        """A graph from "features" [rows, width] to "logits" [rows, classes]."""
        from fedids.learning import export  # a worker never exports, and need not import ONNX

        network = self._build(seed=0)
        _load(_flatten(network, CPU)[0], weights)
        if isinstance(self._design, NetworkSettings):
            return export.write_graph(network, self._width, self._classes)
        with repeatable(CPU):
            return export.trace_graph(network.eval(), self._width)

    def _build(self, seed: int) -> Network:
        with repeatable(CPU, seed):
            return build_network(self._design, self._width, self._classes)

    def _train_with_labels(self, block: Tensor, truth: Tensor, training: Training, optimizer: Optimizer) -> Tensor:
        """Take a step per batch, and return the logits that each batch had before its step."""
        outputs = []
        if self._backprop:
            with torch.inference_mode():
                for batch, target in _batches(training, block, self._one_hot.index_select(0, truth)):
                    outputs.append(self._backprop(batch, target))
                    optimizer.step()
            return torch.cat(outputs)
        for batch, target in _batches(training, block, truth):
            self._start_batch(len(batch), training)
            with torch.enable_grad():
                outputs.append(self._network(batch))
                torch.autograd.backward(functional.cross_entropy(outputs[-1], target))
            optimizer.step()
        return torch.cat(outputs).detach()

    def _train_without_labels(
        self, block: Tensor, head: nn.Module | None, training: Training, optimizers: list[Optimizer]
    ) -> float:
        """Take a step per batch, and return the sum of the rows' losses."""
        loss_sum = block.new_zeros(())
        for batch in torch.split(block, training.batch):
            self._start_batch(len(batch), training)
            for optimizer in optimizers[1:]:
                optimizer.gradient.zero_()
            with torch.enable_grad():
                loss = unlabelled_loss(self._network, head, batch, training)
                torch.autograd.backward(loss)
            for optimizer in optimizers:
                optimizer.step()
            loss_sum.add_(loss.detach(), alpha=len(batch))
        return loss_sum.item()

    def _start_batch(self, rows: int, training: Training) -> None:
        self._gradient.zero_()
        if not self._network.training:
            self._network.train()
        self._rows_met += rows
        for norm in self._norms:
            norm.training = rows > 1  # a lone row has no variance, so it takes the running one
            # The statistics start afresh, or a small site would report mostly those that it was sent.
            norm.momentum = rows / min(self._rows_met, NORM_BATCHES * training.batch)

    def _apply(self, module: nn.Module, size: int, weights: Mapping[str, NDArray[Any]], features: Floats) -> Floats:
        result = np.empty((len(features), size), dtype=np.float32)
        height = max(1, SCORED_CELLS // self._width)
        with repeatable(self._device), torch.no_grad():
            _load(self._vectors, weights)
            if self._network.training:
                self._network.eval()
            for top in range(0, len(features), height):
                block = torch.from_numpy(np.array(features[top : top + height], dtype=np.float32, order="C"))
                result[top : top + height] = module(block.to(self._device)).cpu().numpy()
        return result


def _flatten(network: Network, device: torch.device) -> tuple[dict[str, Tensor], Tensor]:
    """Make a network's weights views of the vectors of `Weights`; give those and the vector of gradients."""
    parameters, gradient = flatten_parameters(network, device)
    vectors = {"parameters": parameters}
    for key, ending in [("means", ".running_mean"), ("variances", ".running_var")]:
        vectors[key] = flatten((buffer for name, buffer in network.named_buffers() if name.endswith(ending)), device)
    return vectors, gradient


def _load(vectors: dict[str, Tensor], weights: Mapping[str, NDArray[Any]]) -> None:
    for key, vector in vectors.items():
        if vector.numel():
            vector.copy_(torch.from_numpy(np.require(weights[key], np.float32, "CW")))


def _to_arrays(vectors: dict[str, Tensor]) -> Weights:
    return {key: vector.cpu().numpy().copy() for key, vector in vectors.items()}


def _batches(training: Training, block: Tensor, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(torch.split(block, training.batch), torch.split(targets, training.batch), strict=True)


def _blocks(rows: int, training: Training, seed: int, row_weights: NDArray[Any] | None) -> Iterator[NDArray[np.int64]]:
    """The row numbers of a spell of training, a whole number of batches at a time; only an epoch ends on less."""
    random = np.random.default_rng(seed)
    height = max(1, BLOCK_ROWS // training.batch) * training.batch
    if not training.steps:
        for _ in range(training.epochs):
            order = random.permutation(rows)
            yield from (order[top : top + height] for top in range(0, rows, height))
    elif rows:
        edges = np.cumsum(np.ones(rows) if row_weights is None else row_weights, dtype=np.float64)
        draws = training.steps * training.batch
        for done in range(0, draws, height):
            yield edges.searchsorted(random.random(min(height, draws - done)) * edges[-1], side="right")

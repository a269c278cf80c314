"""Any network in PyTorch, under any objective, on the CPU or a GPU."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedids.errors import FedidsError
from fedids.models.curves import loss_and_correct
from fedids.models.neural.learner import (
    Floats,
    Labels,
    LocalTraining,
    NetworkFactory,
    Trained,
    Weights,
)
from fedids.models.neural.networks import Network, build_network
from fedids.models.neural.objectives import projection_head, unlabelled_loss
from fedids.models.neural.optimizers import Optimizer
from fedids.models.neural.repeatable import find_device, repeatable
from fedids.models.neural.settings import NetworkSettings, Training
from fedids.storage.arrays import Stored

if TYPE_CHECKING:
    import onnx

CPU = torch.device("cpu")
NORM_BATCHES = 10  # about how many of the latest batches a batch norm's statistics stand for
SCORED_CELLS = 65_536  # rows times width scored at a time: a CNN holds hundreds of numbers per cell


class TorchLearner:
    """Trains, scores and exports a network in PyTorch. Its weights come and go as NumPy arrays."""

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
        with repeatable(self._device), torch.no_grad():
            hidden = self._network.eval().encoder(torch.zeros(2, width, device=self._device))
            shape = list(self._network.classifier(hidden).shape)
        if shape != [2, classes]:
            raise FedidsError(f"The network turns 2 rows into shape {shape}. It must give logits, [2, {classes}].")
        self._hidden_size = hidden.shape[1]

    def initial_weights(self, seed: int) -> Weights:
        return _to_arrays(_flatten(self._build(seed), CPU)[0])

    def trained_size(self, training: Training) -> int:
        return self._encoder_size if training.encoder_only else len(self._gradient)

    def train(self, weights: Weights, features: Stored, labels: Labels, local: LocalTraining) -> Trained:
        training, seen, loss_sum, correct = local.training, 0, 0.0, 0
        with repeatable(self._device, local.seed):
            self._rows_met = 0
            for buffer, first in self._buffers:  # a user's layers may keep state that is no part of the weights
                buffer.copy_(first)
            _load(self._vectors, weights)
            size = self.trained_size(training)
            trained = self._vectors["parameters"][:size], self._gradient[:size]
            optimizers, head = [Optimizer(*trained, training, local.rate_scale)], None
            if training.objective == "contrastive":
                head = projection_head(self._hidden_size, training).to(self._device)
                no_proximal = training.model_copy(update={"proximal": 0.0})
                optimizers.append(Optimizer(*flatten_parameters(head, self._device), no_proximal, local.rate_scale))
            for rows in local.blocks(len(features), np.random.default_rng(local.seed)):
                drawn = local.inputs(features[rows])
                block = torch.as_tensor(drawn, dtype=torch.float32, device=self._device)
                if training.needs_labels:
                    loss, right = self._train_with_labels(block, labels[rows], local, optimizers[0])
                else:
                    loss, right = self._train_without_labels(block, head, local, optimizers), 0
                seen, loss_sum, correct = seen + len(rows), loss_sum + loss, correct + right
            return Trained(_to_arrays(self._vectors), seen, loss_sum, correct)

    def logits(self, weights: Weights, features: Floats) -> Floats:
        return self._apply(self._network, self._classes, weights, features)

    def embed(self, weights: Weights, features: Floats) -> Floats:
        return self._apply(self._network.encoder, self._hidden_size, weights, features)

    def to_onnx(self, weights: Weights) -> "onnx.ModelProto":
        from fedids.models.neural import export  # a worker never exports, and need not import ONNX

        network = self._build(seed=0)
        _load(_flatten(network, CPU)[0], weights)
        if isinstance(self._design, NetworkSettings):
            return export.write_graph(network, self._width, self._classes)
        with repeatable(CPU):
            return export.trace_graph(network.eval(), self._width)

    def _build(self, seed: int) -> Network:
        with repeatable(CPU, seed):
            return build_network(self._design, self._width, self._classes)

    def _train_with_labels(
        self, block: Tensor, labels: Labels, local: LocalTraining, optimizer: Optimizer
    ) -> tuple[float, int]:
        """Take a step per batch, and score the logits that each batch had before its step."""
        outputs, truth = [], torch.as_tensor(labels, dtype=torch.int64, device=self._device)
        for batch in local.batches(len(block)):
            self._start_batch(len(labels[batch]), local.training)
            with torch.enable_grad():
                outputs.append(self._network(block[batch]))
                torch.autograd.backward(functional.cross_entropy(outputs[-1], truth[batch]))
            optimizer.step()
        return loss_and_correct(torch.cat(outputs).detach().cpu().numpy(), labels)

    def _train_without_labels(
        self, block: Tensor, head: nn.Module | None, local: LocalTraining, optimizers: list[Optimizer]
    ) -> float:
        """Take a step per batch, and return the sum of the rows' losses."""
        training, loss_sum = local.training, block.new_zeros(())
        for batch in (block[rows] for rows in local.batches(len(block))):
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

    def _apply(self, module: nn.Module, size: int, weights: Weights, features: Floats) -> Floats:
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


def flatten(tensors: Iterable[Tensor], device: torch.device) -> Tensor:
    """Move tensors into one float32 vector, and leave each as a view of its part."""
    tensors = list(tensors)
    sizes = [tensor.numel() for tensor in tensors]
    vector = torch.empty(sum(sizes), dtype=torch.float32, device=device)
    for tensor, part in zip(tensors, torch.split(vector, sizes), strict=True):
        tensor.data = part.view(tensor.shape).copy_(tensor.data)
    return vector


def flatten_parameters(module: torch.nn.Module, device: torch.device) -> tuple[Tensor, Tensor]:
    """Give a module's trainable parameters as one vector, and a second vector in which their gradients collect."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    gradients = [torch.zeros_like(parameter) for parameter in parameters]
    vectors = flatten(parameters, device), flatten(gradients, device)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return vectors


def _flatten(network: Network, device: torch.device) -> tuple[dict[str, Tensor], Tensor]:
    """Make a network's weights views of the vectors of `Weights`; give those and the vector of gradients."""
    parameters, gradient = flatten_parameters(network, device)
    vectors = {"parameters": parameters}
    for key, ending in [("means", ".running_mean"), ("variances", ".running_var")]:
        vectors[key] = flatten((buffer for name, buffer in network.named_buffers() if name.endswith(ending)), device)
    return vectors, gradient


def _load(vectors: dict[str, Tensor], weights: Weights) -> None:
    for key, vector in vectors.items():
        vector.copy_(torch.from_numpy(np.array(weights[key], dtype=np.float32)))


def _to_arrays(vectors: dict[str, Tensor]) -> Weights:
    return {key: vector.cpu().numpy().copy() for key, vector in vectors.items()}

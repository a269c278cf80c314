"""The MLP in NumPy. On so small a network, importing and calling PyTorch costs more than the arithmetic."""

from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from fedids.models.curves import loss_and_correct
from fedids.models.neural.learner import Floats, Labels, Learner, LocalTraining, Trained, Weights
from fedids.models.neural.optimizers import Optimizer
from fedids.models.neural.settings import NetworkSettings, Training
from fedids.storage.arrays import Stored

if TYPE_CHECKING:
    import onnx

Layers = list[tuple[Floats, Floats]]
"""Each layer's weight [outputs, inputs] and bias, as views of a flat vector in PyTorch's order."""

_SCORED_ROWS = 512
_LEAST_EXPONENT = -40.0
"""A smaller chance changes no gradient, and would end as a denormal number, which is slow."""


class MlpLearner:
    """Trains with labels on the CPU. Any other training takes a `trainer` for the same network and weights."""

    def __init__(self, network: NetworkSettings, width: int, classes: int, trainer: Learner | None = None) -> None:
        self._network, self._width, self._classes, self._trainer = network, width, classes, trainer
        self._shapes = [(after, before) for before, after in pairwise([width, *network.sizes, classes])]
        self._sizes = [after * (before + 1) for after, before in self._shapes]

    def initial_weights(self, seed: int) -> Weights:
        """Drawn as PyTorch draws a dense layer's."""
        bounds = np.repeat([before**-0.5 for _, before in self._shapes], self._sizes)
        return _as_weights(np.random.default_rng(seed).uniform(-bounds, bounds).astype(np.float32))

    def trained_size(self, training: Training) -> int:
        return sum(self._sizes[:-1] if training.encoder_only else self._sizes)

    def train(self, weights: Weights, features: Stored, labels: Labels, local: LocalTraining) -> Trained:
        if self._trainer:
            return self._trainer.train(weights, features, labels, local)
        parameters, random = weights["parameters"].copy(), np.random.default_rng(local.seed)
        gradient = np.empty_like(parameters)
        layers, gradients = self._layers(parameters), self._layers(gradient)
        optimizer = Optimizer(parameters, gradient, local.training, local.rate_scale)
        seen, loss_sum, correct = 0, 0.0, 0
        with np.errstate(all="ignore"):  # whoever takes the weights finds what is not finite
            for rows in local.blocks(len(features), random):
                truth, logits = labels[rows], np.empty((len(rows), self._classes), np.float32)
                for batch, drawn in zip(local.batches(len(rows)), local.batch_inputs(features, rows), strict=True):
                    *inputs, logits[batch] = self._forward(layers, drawn, random)
                    self._backward(layers, gradients, inputs, logits[batch], truth[batch])
                    optimizer.step()
                loss, right = loss_and_correct(logits, truth)
                seen, loss_sum, correct = seen + len(rows), loss_sum + loss, correct + right
        return Trained(_as_weights(parameters), seen, loss_sum, correct)

    def logits(self, weights: Weights, features: Floats) -> Floats:
        return self._apply(weights, features, depth=-1)

    def embed(self, weights: Weights, features: Floats) -> Floats:
        return self._apply(weights, features, depth=-2)

    def to_onnx(self, weights: Weights) -> "onnx.ModelProto":
        from fedids.models.graph import Graph  # a worker never exports, and need not import ONNX

        graph = Graph()
        for depth, (weight, bias) in enumerate(self._layers(weights["parameters"])):
            if depth:
                graph.add("Relu")
            graph.add("Gemm", weight, bias, transB=1)
        return graph.model(self._width, self._classes)

    def _layers(self, vector: Floats) -> Layers:
        parts = (vector[start:end] for start, end in pairwise(accumulate(self._sizes, initial=0)))
        shaped = zip(parts, self._shapes, strict=True)
        return [(part[:-after].reshape(after, before), part[-after:]) for part, (after, before) in shaped]

    def _forward(self, layers: Layers, features: Floats, random: np.random.Generator | None = None) -> list[Floats]:
        """Each layer's input, and then the logits. With a generator, dropout acts between the hidden layers."""
        values, dropout = [features], self._network.dropout
        for depth, (weight, bias) in enumerate(layers, 1):
            output = values[-1] @ weight.T
            output += bias
            if depth < len(layers):
                np.maximum(output, 0, out=output)
            if random and dropout and depth < len(layers) - 1:
                output *= (random.random(output.shape, np.float32) >= dropout) / np.float32(1 - dropout)
            values.append(output)
        return values

    def _backward(self, layers: Layers, gradients: Layers, inputs: list[Floats], logits: Floats, truth: Labels) -> None:
        """Overwrite the gradients with those of a batch's mean cross-entropy."""
        by_class = logits.T.copy()  # NumPy reduces many short rows slowly
        by_class = np.exp(np.maximum(by_class - by_class.max(axis=0), _LEAST_EXPONENT))
        by_class /= by_class.sum(axis=0)
        by_class[truth, np.arange(len(truth))] -= 1
        error, ones = by_class.T / len(truth), np.ones(len(truth), np.float32)
        for depth in reversed(range(len(layers))):
            weight_gradient, bias_gradient = gradients[depth]
            np.matmul(error.T, inputs[depth], out=weight_gradient)
            np.matmul(ones, error, out=bias_gradient)
            if depth:
                error = error @ layers[depth][0]
                error *= inputs[depth] > 0  # a dropped unit is zero, so ReLU's mask is dropout's too
                if self._network.dropout and depth < len(layers) - 1:
                    error /= 1 - self._network.dropout

    def _apply(self, weights: Weights, features: Floats, depth: int) -> Floats:
        layers, tops = self._layers(weights["parameters"]), range(0, max(len(features), 1), _SCORED_ROWS)
        with np.errstate(all="ignore"):
            return np.concatenate([self._forward(layers, features[top : top + _SCORED_ROWS])[depth] for top in tops])


def _as_weights(parameters: Floats) -> Weights:
    return {"parameters": parameters, "means": parameters[:0], "variances": parameters[:0]}

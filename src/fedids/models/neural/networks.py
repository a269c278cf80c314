"""The built-in networks. Each maps [rows, width] to logits, as an encoder followed by a classifier.

Sequences are [rows, positions, channels] throughout, so that a convolution is one matrix product.
"""

from collections.abc import Callable
from itertools import pairwise
from math import ceil, log

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedids.models.neural.learner import NetworkFactory
from fedids.models.neural.settings import NetworkSettings

KERNEL = 3
CACHED_ROWS = 512


class Network(nn.Module):
    """An encoder followed by a classifier. Objectives that work on hidden values use the encoder alone."""

    def __init__(self, encoder: nn.Module, classifier: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.classifier = classifier

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.encoder(features))
        return logits


class StridedConvolution(nn.Linear):
    """A convolution whose stride is its kernel, with ReLU, on a flattened sequence padded with zeros at its end."""

    def __init__(self, positions: int, channels: int, filters: int) -> None:
        super().__init__(KERNEL * channels, filters)
        self.padding = -positions % KERNEL * channels
        self.positions = ceil(positions / KERNEL)

    def forward(self, sequence: Tensor) -> Tensor:
        if self.padding:
            sequence = functional.pad(sequence, (0, self.padding))
        windows = sequence.reshape(-1, self.in_features)
        return super().forward(windows).relu_().reshape(-1, self.positions * self.out_features)


class CachedSequential(nn.Sequential):
    """Takes a large batch through its layers in parts that stay in the CPU's cache. Not for batch norm."""

    def forward(self, input: Tensor) -> Tensor:
        forward: Callable[[Tensor], Tensor] = super().forward
        if input.is_cuda or len(input) <= CACHED_ROWS:
            return forward(input)
        return torch.cat([forward(part) for part in torch.split(input, CACHED_ROWS)])


class ConvolutionBlock(nn.Module):
    """Convolution, ReLU, batch norm, and pooling that halves the positions, rounding up."""

    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, filters, (1, KERNEL), padding=(0, KERNEL // 2))
        self.norm = nn.BatchNorm2d(filters)

    def forward(self, sequence: Tensor) -> Tensor:
        # Only the two-dimensional operators have channels-last kernels, hence an image one pixel high.
        image = sequence.unsqueeze(1).permute(0, 3, 1, 2)
        image = self.norm(self.convolution(image).relu_())
        return functional.max_pool2d(image, (1, 2), ceil_mode=True).permute(0, 2, 3, 1).squeeze(1)


class Recurrent(nn.Module):
    """Stacked LSTM or GRU layers over the positions; gives the output at the last one."""

    def __init__(self, layer: type[nn.LSTM | nn.GRU], sizes: list[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer(before, after) for before, after in pairwise(sizes))

    def forward(self, sequence: Tensor) -> Tensor:
        sequence = sequence.transpose(0, 1)
        for layer in self.layers:
            sequence, _ = layer(sequence)
        return sequence[-1]


class SigmoidOutput(nn.Linear):
    """One output z as the logits [0, z]: their softmax is z's sigmoid, and their cross-entropy the binary one."""

    def __init__(self, size: int) -> None:
        super().__init__(size, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        z = super().forward(hidden)
        return torch.cat([torch.zeros_like(z), z], dim=1)


def build_network(network: NetworkSettings | NetworkFactory, width: int, classes: int) -> Network:
    """Make a network with fresh weights from PyTorch's global generator. A user's own network is all encoder."""
    if not isinstance(network, NetworkSettings):
        return Network(network(width, classes), nn.Identity())
    size = network.sizes[-1]
    if network.kind == "mlp":
        return Network(_mlp(network, width), nn.Linear(size, classes))
    if network.kind == "light-cnn":
        return Network(_light_cnn(network, width), nn.Linear(size, classes))
    return _fldid(network, width, classes)


def _mlp(settings: NetworkSettings, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise([width, *settings.sizes]):
        layers += [nn.Dropout(settings.dropout), nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers[1:])


def _light_cnn(settings: NetworkSettings, width: int) -> nn.Module:
    *filters, size = settings.sizes
    layers, positions = [], width
    for before, after in pairwise([1, *filters]):
        layers.append(StridedConvolution(positions, before, after))
        positions = layers[-1].positions
    dense = nn.Linear(positions * filters[-1], size)
    return CachedSequential(*layers, dense, nn.ReLU(), nn.Dropout(settings.dropout))


def _fldid(settings: NetworkSettings, width: int, classes: int) -> Network:
    """FLDID's CNN and LSTM, or one of the two parts alone."""
    *sizes, size = settings.sizes
    blocks = {"cnn-lstm": 2, "cnn": len(sizes)}.get(settings.kind, 0)
    channels, positions = [1, *sizes], ceil(width / 2**blocks)
    layers: list[nn.Module] = [nn.Unflatten(1, (width, 1))]
    layers += [ConvolutionBlock(before, after) for before, after in pairwise(channels[: blocks + 1])]
    if settings.kind == "cnn":
        layers += [nn.Flatten(), nn.Linear(positions * sizes[-1], size)]
    else:
        recurrent = Recurrent(nn.GRU if settings.kind == "gru" else nn.LSTM, channels[blocks:])
        layers += [recurrent, nn.Linear(sizes[-1], size)]
    encoder = nn.Sequential(*layers, nn.Tanh(), nn.Dropout(settings.dropout))
    network = Network(encoder, SigmoidOutput(size) if classes == 2 else nn.Linear(size, classes))
    for layer in network.modules():
        _initialise(layer, positions)
    return network


def _initialise(layer: nn.Module, positions: int) -> None:
    """Start as Keras does, in which FLDID was written, but with a memory as long as the sequence.

    With a shorter one, the first columns are forgotten by the last position, and training stalls without them.
    """
    if isinstance(layer, nn.Linear | nn.Conv2d):
        weight, bias = layer.parameters()
        nn.init.xavier_uniform_(weight)
        nn.init.zeros_(bias)
    elif isinstance(layer, nn.RNNBase):
        entry, loop, entry_bias, loop_bias = layer.parameters()
        nn.init.xavier_uniform_(entry)
        nn.init.orthogonal_(loop)
        nn.init.zeros_(entry_bias)
        nn.init.zeros_(loop_bias)
        keeping_gate = entry_bias.data.view(-1, layer.hidden_size)[1]  # an LSTM's forget gate, a GRU's update gate
        keeping_gate.fill_(log(positions))

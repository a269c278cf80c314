"""Learning without labels, from two noised views of each row."""

import torch
from torch import Tensor, nn

from fedids.models.neural import losses
from fedids.models.neural.networks import Network
from fedids.models.neural.settings import Training


def views(features: Tensor, training: Training) -> Tensor:
    """Stack a weakly and a strongly noised copy, [2 * rows, width]. Each scale is redrawn, within half of its mean."""
    weak, strong = (torch.rand(2) + 0.5).tolist()
    noised = torch.randn(2, *features.shape, device=features.device)
    torch.add(features, noised[0], alpha=weak * training.weak_noise, out=noised[0])
    torch.add(features, noised[1], alpha=strong * training.strong_noise, out=noised[1])
    return noised.flatten(0, 1)


def projection_head(size: int, training: Training) -> nn.Module:
    """Two dense layers; the first batch norm follows the first of them, and the second the second."""
    norms = training.projection_norms
    return nn.Sequential(
        nn.Linear(size, size),
        nn.BatchNorm1d(size) if norms >= 1 else nn.Identity(),
        nn.ReLU(),
        nn.Linear(size, training.projection),
        nn.BatchNorm1d(training.projection) if norms == 2 else nn.Identity(),
    )


def unlabelled_loss(network: Network, head: nn.Module | None, features: Tensor, training: Training) -> Tensor:
    """The mean loss of one batch under any objective but the supervised one. Only the contrastive one has a head."""
    both = views(features, training)
    if head is not None:
        return losses.nt_xent(head(network.encoder(both)), training.temperature)
    if training.objective == "consistency":
        return losses.consistency(*network.encoder(both).chunk(2))
    weak, strong = both.chunk(2)
    with torch.no_grad():
        guess = network(weak)
    if training.objective == "fixmatch":
        return losses.fixmatch(guess, network(strong), training.confidence)
    return losses.uda(guess, network(strong), training.confidence, training.sharpening)

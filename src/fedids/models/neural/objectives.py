"""Learning without labels, by losses between a weakly and a strongly noised view. Each is a mean over the batch."""

from math import sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedids.models.neural.networks import Network
from fedids.models.neural.settings import Training

CPU_STRIP = 128  # views per strip of the similarity matrix: small enough to stay in cache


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
        return nt_xent(head(network.encoder(both)), training.temperature)
    if training.objective == "consistency":
        return consistency(*network.encoder(both).chunk(2))
    weak, strong = both.chunk(2)
    with torch.no_grad():
        guess = network(weak)
    if training.objective == "fixmatch":
        return fixmatch(guess, network(strong), training.confidence)
    return uda(guess, network(strong), training.confidence, training.sharpening)


def nt_xent(projections: Tensor, temperature: float) -> Tensor:
    """SimCLR's contrastive loss on [2 * rows, size]: all the weak views, then the strong ones in the same order."""
    z = functional.normalize(projections) / sqrt(temperature)
    weak, strong = z.chunk(2)
    spread: Tensor = _LogSumOfOthers.apply(z)  # type: ignore[no-untyped-call]
    return (spread - 2 * (weak * strong).sum()) / len(z)


class _LogSumOfOthers(torch.autograd.Function):
    """Σᵢ log sᵢ with sᵢ = Σ_{j≠i} Eᵢⱼ and Eᵢⱼ = exp(zᵢ·zⱼ), whose gradient at zᵢ is Σⱼ Eᵢⱼ (1/sᵢ + 1/sⱼ) zⱼ.

    E is symmetric, so only its upper triangle is computed, in strips, and each entry serves its row and its column.
    """

    @staticmethod
    def forward(context: Any, z: Tensor) -> Tensor:
        height = len(z) if z.is_cuda else CPU_STRIP
        sums = z.new_zeros(len(z))
        strips = {}
        for top in range(0, len(z), height):
            strip = strips[top] = (z[top : top + height] @ z[top:].T).exp_()
            strip.diagonal().zero_()
            sums[top : top + height] += strip.sum(dim=1)
            sums[top + height :] += strip[:, height:].sum(dim=0)
        context.saved = z, sums, strips, height
        return sums.log().sum()

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> Tensor:
        z, sums, strips, height = context.saved
        inverse = outer[0] / sums
        gradient = torch.zeros_like(z)
        for top, strip in strips.items():
            bottom = top + height
            weights = (inverse[top:bottom, None] + inverse[top:]).mul_(strip)
            gradient[top:bottom].addmm_(weights, z[top:])
            gradient[bottom:].addmm_(weights[:, height:].T, z[top:bottom])
        return gradient


def consistency(weak: Tensor, strong: Tensor) -> Tensor:
    """Mean squared error plus cosine distance between two views' representations."""
    return functional.mse_loss(weak, strong) + 1 - functional.cosine_similarity(weak, strong).mean()


def fixmatch(weak: Tensor, strong: Tensor, confidence: float) -> Tensor:
    """Cross-entropy of the strong view's logits against the weak view's class, where that is certain enough."""
    certainty, guess = weak.detach().softmax(dim=1).max(dim=1)
    return (functional.cross_entropy(strong, guess, reduction="none") * (certainty >= confidence)).mean()


def uda(weak: Tensor, strong: Tensor, confidence: float, sharpening: float) -> Tensor:
    """Divergence of the strong view's prediction from the weak view's, sharpened, where that is certain enough."""
    weak = weak.detach()
    target = (weak / sharpening).log_softmax(dim=1)
    divergence = (target.exp() * (target - strong.log_softmax(dim=1))).sum(dim=1)
    return (divergence * (weak.softmax(dim=1).amax(dim=1) >= confidence)).mean()

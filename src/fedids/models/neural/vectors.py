"""A PyTorch module's tensors as views of one flat vector."""

from collections.abc import Iterable

import torch
from torch import Tensor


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

"""SGD and Adam on one flat vector, NumPy's or PyTorch's.

They give torch.optim's results, but a step is a handful of operations whatever the number of layers, and they do
not import PyTorch's compiler, which takes every worker process over a second.
"""

from math import sqrt
from typing import Any

from fedids.models.neural.settings import Training

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
_NEGLIGIBLE, _SWEEP_STEPS = 1e-20, 128


class Optimizer:
    """Moves `parameters` against whatever `gradient` holds at each step, and may overwrite `gradient`."""

    def __init__(self, parameters: Any, gradient: Any, training: Training, rate_scale: float) -> None:
        self.parameters = parameters
        self.gradient = gradient
        self.training = training
        self.rate = training.rate * rate_scale
        self.steps = 0
        self.start = 1 * parameters if training.proximal else None
        # Each becomes a vector at the first step that adds one to it.
        self.velocity: Any = 0.0
        self.square: Any = 0.0

    def step(self) -> None:
        training, gradient = self.training, self.gradient
        rate = self.rate / (1 + training.rate_decay * self.steps)
        self.steps += 1
        if training.max_gradient:
            gradient *= training.max_gradient / max(sqrt(gradient @ gradient), training.max_gradient)
        if training.weight_decay:
            gradient += training.weight_decay * self.parameters
        if training.proximal:
            gradient += training.proximal * (self.parameters - self.start)
        self.velocity *= BETA_1 if training.optimizer == "adam" else training.momentum
        self.velocity += gradient
        if not self.steps % _SWEEP_STEPS:
            # A dead unit's velocity would decay into denormal numbers, which some processors handle very slowly.
            self.velocity *= abs(self.velocity) > _NEGLIGIBLE
        self.parameters -= self._adam(rate) if training.optimizer == "adam" else rate * self.velocity

    def _adam(self, rate: float) -> Any:
        """Both moments are kept as decayed sums, and made means here by the sum of their weights."""
        self.square *= BETA_2
        self.square += self.gradient * self.gradient
        first, second = ((1 - beta**self.steps) / (1 - beta) for beta in (BETA_1, BETA_2))
        return rate * sqrt(second) / first * self.velocity / (self.square**0.5 + EPSILON * sqrt(second))

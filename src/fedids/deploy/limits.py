"""How much work a site lets a recipe ask for. It is judged from the plan, before rows are read or a network built."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, PositiveInt

from fedids.errors import FedidsError, validating
from fedids.training.plan import Plan, Setup


class Limits(BaseModel):
    """`draws` are the rows drawn in a round, and `batch_values` the numbers that one batch keeps in memory."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rounds: PositiveInt = 1000
    epochs: PositiveInt = 50
    draws: PositiveInt = 5_000_000
    features: PositiveInt = 1000
    classes: PositiveInt = 1000
    weights: PositiveInt = 5_000_000
    batch_values: PositiveInt = 100_000_000

    @classmethod
    def of(cls, changes: Mapping[str, Any]) -> Self:
        with validating("--limit is not valid", f"The limits are {', '.join(cls.model_fields)}."):
            return cls.model_validate(changes)

    def check(self, plan: Plan) -> None:
        for name, amount in _demands(plan).items():
            if amount > (limit := getattr(self, name)):
                raise FedidsError(
                    f"The run asks for {amount:,} {name}, and this site allows {limit:,}. "
                    f"To take part, start it with --limit {name}={amount}."
                )


def _demands(plan: Plan) -> dict[str, int]:
    """The last two are estimates that err on the high side."""
    training, network = plan.recipe.training, plan.recipe.network
    width, classes, sizes = Setup(plan).width, len(plan.schema.classes), network.sizes
    if network.kind == "mlp":
        weights, values = sum((before + 1) * after for before, after in pairwise([width, *sizes, classes])), sum(sizes)
    else:
        # No layer outweighs an LSTM's four gates, but for a dense one that sees every position.
        weights = sum(4 * (before + after + 2) * after for before, after in pairwise([1, *sizes, classes]))
        weights += width * sizes[-2] * sizes[-1]
        values = width * sum(sizes)
    pairs = (2 * training.batch) ** 2 if training.objective == "contrastive" else 0
    return {
        "rounds": plan.recipe.rounds,
        "epochs": 0 if training.steps else training.epochs,
        "draws": training.steps * training.batch,
        "features": width,
        "classes": classes,
        "weights": weights,
        "batch_values": training.batch * (width + values) + pairs,
    }

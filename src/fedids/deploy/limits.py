"""How much work a site lets a recipe ask for. The plan tells, before rows are read or a network built."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, PositiveInt

from fedids.errors import FedidsError, validating
from fedids.training.plan import Plan, Setup


class Limits(BaseModel, frozen=True, extra="forbid"):
    """`draws` are the rows drawn in a round, and `batch_values` the numbers that one batch keeps in memory."""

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
        setup = Setup(plan)
        demands = {"rounds": plan.recipe.rounds, "features": setup.width, "classes": len(plan.schema.classes)}
        for name, amount in (demands | setup.family.demands()).items():
            if amount > (limit := getattr(self, name)):
                raise FedidsError(
                    f"The run asks for {amount:,} {name}, and this site allows {limit:,}. "
                    f"To take part, start it with --limit {name}={amount}."
                )

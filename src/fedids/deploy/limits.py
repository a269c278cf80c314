"""How much work a site lets a recipe ask for, and how few rows it lets an answer rest on.

The plan tells, before rows are read or a network built. So a refusal says nothing about the site's rows.
"""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from fedids.errors import FedidsError, validating
from fedids.privacy.noise import MOST_EPSILON, epsilon_of, rho_of
from fedids.training.plan import Plan, Setup
from fedids.training.recipe import Recipe


class Limits(BaseModel, frozen=True, extra="forbid"):
    """What a site checks a run against before it takes part.

    `draws` are the rows drawn in a round, and `batch_values` the numbers that one batch keeps in memory.

    Those named `min_` are floors, and the others ceilings. Trees are taken where the site's owner allows so many, or
    under an ε of at most `trees_epsilon`.
    """

    rounds: PositiveInt = 1000
    epochs: PositiveInt = 50
    draws: PositiveInt = 5_000_000
    features: PositiveInt = 1000
    classes: PositiveInt = 1000
    weights: PositiveInt = 5_000_000
    batch_values: PositiveInt = 100_000_000
    trees: NonNegativeInt = 0
    trees_epsilon: float = Field(default=10, ge=0, le=MOST_EPSILON)
    min_rows: int = Field(default=10, ge=1, le=100)
    min_batch: PositiveInt = 32
    min_draws: PositiveInt = 256
    min_fraction: float = Field(default=0.5, ge=0, le=1)

    @classmethod
    def of(cls, changes: Mapping[str, Any]) -> Self:
        with validating("--limit is not valid", f"The limits are {', '.join(cls.model_fields)}."):
            return cls.model_validate(changes)

    def check(self, plan: Plan) -> None:
        self._check_ceilings(plan)
        self._check_floors(plan.recipe)

    def _check_floors(self, recipe: Recipe) -> None:
        training = recipe.training
        asked = {
            "min_rows": ("min_rows", recipe.min_rows),
            "min_batch": ("training.batch", training.batch),
            "min_draws": ("training.steps times training.batch", training.steps * training.batch or self.min_draws),
            "min_fraction": ("data.fraction", recipe.data.fraction),
        }
        for name, (setting, amount) in asked.items():
            if amount < (limit := getattr(self, name)):
                raise FedidsError(
                    f"The run's {setting} is {amount}, and this site requires {limit}, so that its answers do not show "
                    f"single rows. To take part all the same, start it with --limit {name}={amount}."
                )

    def _check_ceilings(self, plan: Plan) -> None:
        setup = Setup(plan)
        demands = {"rounds": plan.recipe.rounds, "features": setup.width, "classes": len(plan.schema.classes)}
        demands |= setup.family.demands()
        if (epsilon := plan.recipe.epsilon) and epsilon_of(rho_of(epsilon, plan.recipe.delta)) <= self.trees_epsilon:
            demands.pop("trees", None)
        for name, amount in demands.items():
            if amount > (limit := getattr(self, name)):
                why = f"Without --epsilon {self.trees_epsilon:g} or less, totals can show where a single row lies. "
                raise FedidsError(
                    f"The run asks for {amount:,} {name}, and this site allows {limit:,}. {why * (name == 'trees')}"
                    f"To take part, start it with --limit {name}={amount}."
                )

"""What every party knows before a run starts."""

from dataclasses import dataclass
from functools import cached_property

from pydantic import TypeAdapter

from fedids.data.site_data import SiteData
from fedids.errors import FedidsError
from fedids.features.encoder import Encoder, feature_names
from fedids.models.neural.choice import make_learner
from fedids.models.neural.learner import Learner, NetworkFactory
from fedids.privacy.layout import Arrays
from fedids.tables.schema import Schema
from fedids.training.recipe import Recipe

Items = tuple[tuple[float, float], ...]
"""The (data, reward) of each contract on offer; none means that sites take part unpaid."""


@dataclass(frozen=True)
class Plan:
    """Public, and sent with every request."""

    run: str
    recipe: Recipe
    schema: Schema
    menu: Items = ()

    @property
    def blind(self) -> bool:
        """Whether the coordinator never sees a total, so that each site advances the state itself."""
        return self.recipe.privacy == "paillier"

    def to_json(self) -> str:
        return _PLAN.dump_json(self).decode()

    @staticmethod
    def from_json(text: str) -> "Plan":
        return _PLAN.validate_json(text)


_PLAN = TypeAdapter(Plan)


@dataclass(frozen=True)
class Setup:
    """A plan with what one party adds to it and never sends: a device, a user's network, the coordinator's rows."""

    plan: Plan
    device: str = "cpu"
    network: NetworkFactory | None = None
    coordinator_data: SiteData | None = None

    def __post_init__(self) -> None:
        if self.plan.blind and (self.coordinator_data or self.recipe.coordinator):
            raise FedidsError(
                "This run trains on the coordinator's own rows, but under Paillier the coordinator never sees the "
                "model. Use --privacy masked, or keep the labels at the sites."
            )

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    @property
    def schema(self) -> Schema:
        return self.plan.schema

    @cached_property
    def width(self) -> int:
        return len(feature_names(self.schema, self.recipe.features))

    @cached_property
    def learner(self) -> Learner:
        recipe, classes = self.recipe, len(self.schema.classes)
        labelled = all(training.needs_labels for training in (recipe.training, recipe.coordinator) if training)
        return make_learner(self.network or recipe.network, self.width, classes, self.device, labelled=labelled)

    def encoder(self, state: Arrays) -> Encoder:
        return Encoder(self.schema, self.recipe.features, state["center"], state["scale"])

    def weights(self, state: Arrays) -> Arrays:
        return {name: state[name] for name in self.weight_sizes}

    @cached_property
    def weight_sizes(self) -> dict[str, int]:
        return {name: len(array) for name, array in self.learner.initial_weights(0).items()}

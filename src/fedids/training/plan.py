"""What every party knows before a run starts."""

from dataclasses import dataclass
from functools import cached_property

from pydantic import TypeAdapter

from fedids.contracts.menu import Items
from fedids.data.site_data import SiteData
from fedids.errors import FedidsError
from fedids.features.encoder import Encoder, feature_names
from fedids.features.sets import feature_set
from fedids.federation.step import State
from fedids.models.family import Classifier, Family, FleetProfile, NoClassifier
from fedids.models.neural.family import NeuralFamily
from fedids.models.neural.learner import NetworkFactory
from fedids.models.trees.family import TreeFamily
from fedids.models.trees.noisy import NoisyTreeFamily
from fedids.models.unlabelled import LabelCheck
from fedids.tables.schema import Schema
from fedids.training.noisy_recipes import COORDINATOR_ROWS, NETWORKS
from fedids.training.recipe import Recipe


@dataclass(frozen=True)
class Plan:
    """A run's id, recipe, schema and menu of contracts. It is public, and is sent with every request."""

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
        if self.recipe.trees and (self.network or self.device != "cpu"):
            raise FedidsError("This recipe grows trees, on the CPU. Leave out the network and --device.")
        if self.plan.blind and (self.coordinator_data or self.recipe.coordinator):
            raise FedidsError(
                "This run trains on the coordinator's own rows, but under Paillier the coordinator never sees the "
                "model. Use --privacy masked, or keep the labels at the sites."
            )
        if self.recipe.epsilon:
            self._check_noise()

    def _check_noise(self) -> None:
        """Refuse what differential privacy cannot cover.

        Labels on flows are fine: they keep attacks out of the baseline.
        """
        if self.plan.menu:
            raise FedidsError("A contract shows how many rows a site has, without noise. Leave --contracts out.")
        if self.coordinator_data:
            raise FedidsError(COORDINATOR_ROWS)
        if self.schema.label and not (self.recipe.trees or feature_set(self.schema).is_traffic):
            raise FedidsError(NETWORKS)

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    @property
    def schema(self) -> Schema:
        return self.plan.schema

    @cached_property
    def width(self) -> int:
        return len(feature_names(self.schema, self.recipe.features))

    @property
    def can_classify(self) -> bool:
        """Under differential privacy only trees are trained, and no budget is kept for them if there is no label."""
        return not self.recipe.epsilon or bool(self.recipe.trees and self.schema.label)

    @cached_property
    def family(self) -> Family:
        """The one place that knows which families there are."""
        recipe = self.recipe
        if recipe.trees:
            kind = NoisyTreeFamily if recipe.epsilon else TreeFamily
            return kind(self.schema, recipe.features, recipe.trees, recipe.rounds, recipe.min_rows, recipe.seed)
        tables = recipe.features, recipe.network, recipe.training, recipe.averaging, recipe.coordinator
        return NeuralFamily(
            self.schema, *tables, recipe.rounds, recipe.min_rows, recipe.seed, self.device, self.network
        )

    @property
    def label_check(self) -> LabelCheck:
        """A run that hides its sites' labels knows that their rows hold attacks. Noise hides whether a table's do."""
        recipe = self.recipe
        is_hidden = recipe.epsilon and not feature_set(self.schema).is_traffic
        is_known = recipe.unlabelled == "auto" and (recipe.data.coordinator_rows or is_hidden)
        return LabelCheck(self.schema, "mixed" if is_known else recipe.unlabelled, recipe.min_rows)

    def classifier(self, state: State) -> Classifier:
        return self.family if state[FleetProfile].has_labels else NoClassifier(self.schema)

    def encoder(self, state: State) -> Encoder:
        return state[FleetProfile].encoder(self.schema, self.recipe.features)

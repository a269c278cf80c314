"""A recipe: every setting of a run, as validated data."""

import difflib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, ValidationError, model_validator

from fedids.contracts.menu import ContractSettings
from fedids.detection.thresholds import MOST_FALSE_ALARMS
from fedids.errors import FedidsError, validating
from fedids.features.encoder import FeatureSettings
from fedids.files import File, read_toml
from fedids.models.neural.settings import Averaging, NetworkSettings, RecipeTable, Training
from fedids.models.trees.settings import TreeSettings
from fedids.models.unlabelled import Unlabelled
from fedids.privacy.noise import DELTA, LEAST_EPSILON, MOST_EPSILON
from fedids.privacy.policy import Mode
from fedids.training.noisy_recipes import SMALLER_TREES, refusal

log = logging.getLogger(__name__)

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
_TRAINING = """objective optimizer rate rate_decay momentum weight_decay max_gradient proximal batch epochs steps
    weak_noise strong_noise temperature projection projection_norms confidence sharpening"""
_FORMAT_1 = {
    "": "format base seed rounds privacy novelty trim false_alarms deadline_s",
    "data.": "split classes fraction coordinator_rows test validation coordinator_validation",
    "features.": "scaling categories min_correlation",
    "network.": "kind hidden dropout",
    "training.": _TRAINING,
    "averaging.": "weighting balance unbias momentum keep schedule precision_bits",
    "contracts.": "value reward_cost effort_cost rows_per_unit offer",
}
"""The settings that every stored recipe holds, by table: those of the first release that cannot be empty."""


class DataSettings(RecipeTable):
    """Who holds which rows. `sites`, `split`, `fraction` and `coordinator_rows` apply to a run on one machine."""

    sites: int | None = Field(default=None, ge=1)
    split: str = "iid"
    classes: Literal["all", "binary"] = "all"
    fraction: float = Field(default=1.0, gt=0, le=1)
    coordinator_rows: int = Field(default=0, ge=0)
    test: float = Field(default=0.2, ge=0, le=0.5)
    test_split: str = Field(default="random", pattern="^(random|last|(time|site)(:.+)?)$")
    validation: float = Field(default=0.15, ge=0, le=0.5)
    coordinator_validation: float = Field(default=0.15, ge=0, le=0.5)


class Recipe(RecipeTable):
    """Settings that are not given come from the built-in recipe named by `base`.

    A stored recipe, which holds every setting that its `format` began with, takes nothing from there. A setting that it
    lacks came later, so a field's default here must be what runs did before it existed; new behaviour goes in the
    built-in files. `min_rows` is the exception, since no stored recipe should go on showing rows.
    """

    format: Literal[1] = 1
    base: str = "default"
    seed: int = Field(default=0, ge=0, lt=2**63)
    rounds: int = Field(default=40, ge=1, le=10_000)
    privacy: Mode = "masked"
    epsilon: float | None = Field(default=None, ge=LEAST_EPSILON, le=MOST_EPSILON)
    delta: float = Field(default=DELTA, ge=1e-12, le=0.01)
    min_rows: int = Field(default=10, ge=1, le=100)
    novelty: bool = False
    trim: bool = True
    unlabelled: Unlabelled = "mixed"
    false_alarms: float = Field(default=0.01, gt=0, le=MOST_FALSE_ALARMS)
    deadline_s: float = Field(default=3600.0, gt=0)
    data: DataSettings = DataSettings()
    features: FeatureSettings = FeatureSettings()
    network: NetworkSettings = NetworkSettings()
    training: Training = Training()
    averaging: Averaging = Averaging()
    coordinator: Training | None = None
    trees: TreeSettings | None = None
    contracts: ContractSettings = ContractSettings()

    @model_validator(mode="before")
    @classmethod
    def _fill_from_base(cls, values: dict[str, Any]) -> dict[str, Any]:
        base = str(values.get("base", "default"))
        if base not in BUILT_IN:
            raise ValueError(f"base must be one of {', '.join(BUILT_IN)}")
        if _is_complete(values):
            return values
        built_in = _built_in(base)
        return _merge(_under_epsilon(built_in) if values.get("epsilon") else built_in, {**values, "base": base})

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.averaging.balance and not self.training.steps:
            raise ValueError("averaging.balance draws rows at random, so set training.steps, or averaging.balance=0")
        if self.trees and (self.features.scaling != "log-histogram" or self.coordinator):
            raise ValueError("trees need features.scaling=log-histogram, and take no [coordinator] table")
        if self.epsilon and self.data.test_split != "random":
            raise ValueError("under epsilon no row may decide another's part, so data.test_split must be random")
        if self.epsilon and (reason := refusal(self)):
            raise FedidsError(reason)
        return self

    @classmethod
    def load(cls, recipe: File) -> Self:
        """A built-in recipe by name, or a TOML file."""
        if str(recipe) in BUILT_IN:
            return cls(base=str(recipe))
        if not Path(recipe).is_file():
            raise FedidsError(f"There is no recipe {recipe}. Give a TOML file or one of {', '.join(BUILT_IN)}.")
        return cls._checked(read_toml(Path(recipe)), f"Recipe {recipe}")

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """A copy with some settings changed, as in `{"training.rate": 0.1}`."""
        if "base" in settings:
            raise FedidsError("A recipe's base cannot be changed by a setting. Choose it with --recipe.")
        values = self.model_dump()
        if settings.get("epsilon") and not self.epsilon:
            values = _under_epsilon(values)
        return self._checked(_changed(values, settings), "The recipe")

    def settings(self) -> dict[str, Any]:
        """Every setting under its dotted key."""
        return dict(_flatten(self.model_dump()))

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))

    @classmethod
    def _checked(cls, values: Mapping[str, Any], source: str) -> Self:
        with validating(f"{source} is not valid"):
            try:
                return cls.model_validate(values)
            except ValidationError as error:
                if (first := error.errors()[0])["type"] != "extra_forbidden":
                    raise
                key = ".".join(map(str, first["loc"]))
                raise FedidsError(f"{source} has no setting {key}. Did you mean {_nearest_setting(key)}?") from error


def resolve_recipe(recipe: File | Recipe, changes: Mapping[str, Any]) -> Recipe:
    """A recipe by name or file, changed by dotted settings."""
    resolved = (recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)).with_settings(changes)
    if "false_alarms" in changes and not resolved.novelty:
        log.warning("Recipe %s decides by the classifier alone. For a budget, add --set novelty=true.", resolved.base)
    return resolved


def _is_complete(values: Mapping[str, Any]) -> bool:
    tables = _FORMAT_1 | ({"coordinator.": _TRAINING} if values.get("coordinator") is not None else {})
    given = dict(_flatten(values))
    return all(table + name in given for table, names in tables.items() for name in names.split())


def _built_in(name: str) -> dict[str, Any]:
    values = read_toml(BUILT_IN[name])
    return _merge(_built_in(values["base"]), values) if "base" in values else values


def _under_epsilon(values: dict[str, Any]) -> dict[str, Any]:
    """Trees are smaller under differential privacy, in each setting that is still as the recipe `trees` has it."""
    if values.get("trees") is None:
        return values
    usual, given = Recipe(base="trees").settings(), dict(_flatten(values))
    return _changed(values, {key: new for key, new in SMALLER_TREES.items() if given.get(key) in (None, usual[key])})


def _changed(values: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in settings.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        values = _merge(values, value)
    return values


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merge(merged[key], value) if both_tables else value
    return merged


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _nearest_setting(key: str) -> str:
    keys = list(Recipe(coordinator=Training()).settings() | Recipe(base="trees").settings())
    in_another_table = [known for known in keys if known.split(".")[-1] == key.split(".")[-1]]
    return difflib.get_close_matches(key, in_another_table or keys, n=1, cutoff=0)[0]

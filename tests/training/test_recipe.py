import pytest

from fedids import FedidsError, Recipe
from fedids.training.recipe import BUILT_IN


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_saved_recipe_loads_as_it_was(name, tmp_path):
    recipe = Recipe.load(name).with_settings({"training.rate": 0.125})
    (tmp_path / "recipe.toml").write_text(recipe.to_toml())
    assert Recipe.load(tmp_path / "recipe.toml") == recipe


def test_a_file_gives_only_what_differs_from_its_base(tmp_path):
    (tmp_path / "mine.toml").write_text("\ufeffrounds = 3\r\n[training]\r\nbatch = 7\r\n")
    assert Recipe.load(tmp_path / "mine.toml") == Recipe().with_settings({"rounds": 3, "training.batch": 7})
    assert Recipe().averaging.momentum > Recipe(base="fedavg").averaging.momentum == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training.rte": 1}, "Did you mean training.rate"),
        ({"round": 1}, "Did you mean rounds"),
        ({"scaling": "min-max"}, "Did you mean features.scaling"),
        ({"rounds": 0}, "rounds: Input should be greater"),
        ({"training.rate": float("nan")}, "training.rate"),
        ({"privacy": "secret"}, "'masked', 'paillier' or 'none'"),
        ({"training.steps": 0}, "set training.steps"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(FedidsError, match=message):
        Recipe().with_settings(settings)


def test_an_unknown_recipe_lists_the_built_in_ones():
    with pytest.raises(FedidsError, match="fedavg"):
        Recipe.load("fedavgg")

"""Which recipes can run under differential privacy, and the settings that trees take there."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedids.training.recipe import Recipe

SMALLER_TREES = {"trees.depth": 4, "trees.cuts": 16}
"""Every level and every cut takes a share of the budget."""

NETWORKS = (
    "--epsilon cannot train a network: a site's update is no sum over rows, so one row's effect on it has no useful "
    "bound. Use --recipe trees, or the default recipe with --label none."
)
COORDINATOR_ROWS = "The coordinator's rows are added without noise. Under --epsilon, give them to a site."


def refusal(recipe: "Recipe") -> str | None:
    """Why the guarantee would not hold for a recipe, if it would not."""
    if not (recipe.trees or recipe.novelty) or recipe.coordinator:
        return NETWORKS
    if recipe.data.coordinator_rows:
        return COORDINATOR_ROWS
    if recipe.data.fraction < 1:
        return "With data.fraction, one row more changes which others are used. Under --epsilon, leave it at 1."
    if recipe.features.min_correlation or recipe.features.scaling == "min-max":
        return "Under --epsilon there are no sums for features.min_correlation or features.scaling=min-max."
    return None

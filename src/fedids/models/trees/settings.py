"""What a recipe may say about boosted trees."""

from pydantic import Field

from fedids.models.neural.settings import RecipeTable


class TreeSettings(RecipeTable):
    """A recipe's [trees] table. A round grows one tree, for all classes."""

    depth: int = Field(default=7, ge=1, le=10)
    cuts: int = Field(default=96, ge=1, le=1024, description="the random cuts that each node is asked about")
    rate: float = Field(default=0.5, gt=0, le=1, description="the share of its Newton step that a leaf takes")
    l2: float = Field(default=1.0, gt=0, le=1e9, description="added to each sum of Hessians")

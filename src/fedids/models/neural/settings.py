"""What a recipe may say about the network and its training. Importing this does not import PyTorch."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

USUAL_SIZES = {
    "mlp": (128, 64),
    "light-cnn": (16, 32, 96),
    "cnn-lstm": (128, 64, 50, 50, 100),
    "cnn": (128, 64, 100),
    "lstm": (50, 50, 100),
    "gru": (50, 50, 100),
}
MAX_CONTRASTIVE_BATCH = 8192  # the loss holds a number for every pair of views


class RecipeTable(BaseModel):
    """A table of a recipe's TOML file, which refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NetworkSettings(RecipeTable):
    """A built-in network.

    `hidden` lists the layers' sizes from the input on; empty means the kind's usual sizes. The last is always a dense
    layer. `dropout` acts between the hidden layers of an MLP, and after the dense layer of the other kinds.
    An MLP sees each number through so many `ramps` too.
    """

    kind: Literal["mlp", "light-cnn", "cnn-lstm", "cnn", "lstm", "gru"] = "mlp"
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(default=(), max_length=8)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    ramps: int = Field(default=0, ge=0, le=60)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.hidden or USUAL_SIZES[self.kind]

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.kind == "cnn-lstm" and len(self.sizes) != 5:
            raise ValueError("hidden needs 5 sizes for cnn-lstm: two convolutions, two LSTM layers and a dense layer")
        if self.kind != "mlp" and len(self.sizes) < 2:
            raise ValueError(f"hidden needs at least 2 sizes for {self.kind}: its own layers, then a dense layer")
        return self


class Training(RecipeTable):
    """A round of training, at a site or at the coordinator.

    With `steps` above 0 it is that many batches drawn with replacement, otherwise `epochs` shuffled passes.
    """

    objective: Literal["supervised", "contrastive", "consistency", "fixmatch", "uda"] = "supervised"
    optimizer: Literal["sgd", "adam"] = "sgd"
    rate: float = Field(default=0.05, gt=0, le=100)
    rate_decay: float = Field(default=0.0, ge=0, le=1, description="batch n of a round uses rate / (1 + n * this)")
    momentum: float = Field(default=0.0, ge=0, lt=1, description="for SGD; Adam's is always 0.9")
    weight_decay: float = Field(default=0.0, ge=0, le=1)
    max_gradient: float = Field(default=0.0, ge=0, description="clips the norm of the gradient; 0 is no limit")
    proximal: float = Field(default=0.0, ge=0, le=1000, description="FedProx's pull toward the round's first weights")
    batch: int = Field(default=128, ge=1, le=1_000_000)
    epochs: int = Field(default=1, ge=0, le=10_000)
    steps: int = Field(default=0, ge=0, le=10_000_000)

    # For the objectives that need no labels.
    weak_noise: float = Field(default=0.05, ge=0, le=100, description="mean standard deviation in the weak view")
    strong_noise: float = Field(default=0.2, ge=0, le=100, description="the same in the strong view")
    # Below 0.02, exp(1 / temperature) summed over a batch nears the end of float32.
    temperature: float = Field(default=0.5, ge=0.02, le=100, description="contrastive")
    projection: int = Field(default=16, ge=2, le=1024, description="contrastive: size of the projection head's output")
    projection_norms: int = Field(default=0, ge=0, le=2, description="contrastive: batch norms in the projection head")
    confidence: float = Field(default=0.95, ge=0, le=1, description="fixmatch, uda: rows less certain are left out")
    sharpening: float = Field(default=0.4, ge=0.01, le=1, description="uda: temperature of the target")

    @property
    def needs_labels(self) -> bool:
        return self.objective == "supervised"

    @property
    def encoder_only(self) -> bool:
        """Whether the objective leaves the classifier as it is."""
        return self.objective in ("contrastive", "consistency")

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.objective == "contrastive" and self.batch > MAX_CONTRASTIVE_BATCH:
            raise ValueError(f"batch is at most {MAX_CONTRASTIVE_BATCH} for the contrastive objective")
        return self


class Averaging(RecipeTable):
    """How sites' updates are weighted, and what is done with their mean."""

    weighting: Literal["rows", "equal"] = "rows"
    balance: float = Field(default=0.0, ge=0, le=1)
    unbias: float = Field(default=0.5, ge=0, le=1)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    keep: float = Field(default=0.0, ge=0, le=1)
    schedule: Literal["constant", "cosine"] = "constant"
    precision_bits: int = Field(default=20, ge=8, le=40)

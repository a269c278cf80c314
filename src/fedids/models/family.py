"""What a run asks of a family of classifiers, and what stands in for one when there are no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from fedids.data.site_data import SiteData
from fedids.detection.decision import Doubt
from fedids.detection.model import NO_CLASSIFIER, benign_logits
from fedids.detection.novelty import Matrix
from fedids.features.encoder import Encoder, FeatureSettings
from fedids.federation.step import Array, State, Step
from fedids.models.unlabelled import Presumed
from fedids.privacy.disclosure import coarse
from fedids.tables.schema import Schema

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class FleetProfile:
    """What the first step finds: counts over every party's training rows, and how the encoder scales them."""

    parties: Array
    rows: Array
    site_rows: Array
    class_rows: Array
    present: Array
    center: Array
    scale: Array

    @property
    def has_labels(self) -> bool:
        return bool(self.class_rows.any())

    def encoder(self, schema: Schema, settings: FeatureSettings) -> Encoder:
        return Encoder(schema, settings, self.center, self.scale)

    def for_sites(self) -> "FleetProfile":
        """A site needs the encoder, and only a rough idea of the counts."""
        rough = {"rows": coarse(self.rows), "class_rows": coarse(self.class_rows)}
        return replace(self, **rough, site_rows=np.empty(0), present=np.empty(0))


def taught_rows(state: State, schema: Schema) -> Array:
    """Roughly how many rows teach each class. Those taken for normal in full are spread over the benign classes."""
    rows, presumed = coarse(state[FleetProfile].class_rows), state.get(Presumed)
    if not presumed or presumed.labels_suffice:
        return rows
    benign = rows * schema.is_benign if rows[schema.is_benign].any() else schema.is_benign
    return np.asarray(rows + presumed.presumed_rows * benign / benign.sum())


@dataclass(frozen=True)
class Quantiles:
    """[numbers, parts + 1]: the fleet's quantiles of each encoded number, where the profile summed histograms."""

    quantiles: Matrix


class Round(Step):
    """A step that trains the classifier. Without labels there is nothing to train."""

    name = "train"

    def is_needed(self, state: State) -> bool:
        return state[FleetProfile].has_labels


class Classifier(Protocol):
    """The classifier that a state holds, put to encoded features [rows, width]."""

    def sent(self, state: State) -> State:
        """The sections that hold the classifier, without what only trains it."""
        return State()

    def logits(self, state: State, features: Matrix) -> Matrix:
        """[rows, classes]."""

    def offsets(self, state: State) -> Array:
        """What to add to each class's logit, to undo a bias of training."""
        return np.zeros(len(state[FleetProfile].class_rows))

    def embed(self, state: State, features: Matrix) -> Matrix:
        """What the classifier sees of each row."""
        return features

    def to_onnx(self, state: State) -> "onnx.ModelProto":
        """A graph from "features" to "logits". Fails if training came to nothing."""


class Family(Classifier, Protocol):
    """Making one must be cheap, since a site checks its `demands` before it agrees to any work."""

    def demands(self) -> dict[str, int]:
        """The work that a run asks of a site, under the names of the site's limits."""

    def needs_quantiles(self) -> bool:
        """Whether `start` must find `Quantiles` in the state, even under a scaling that does not give them."""
        return False

    def doubt(self) -> Doubt | None:
        """None unless margins below 0 still tell likelier attacks from others, on the rows that the model will meet."""
        return None

    def prepare(self) -> object:
        """Do the slow imports. Fails if this machine cannot train the family."""

    def start(self, state: State) -> State:
        """The profiled state with an untrained classifier."""

    def rounds(self, coordinator_data: SiteData | None) -> Sequence[Round]:
        """The steps that train it, each adding to `Curves`. Only the coordinator has its data."""


@dataclass
class NoClassifier(Classifier):
    """It takes every row for benign, which leaves the verdict to the novelty score."""

    schema: Schema

    def logits(self, state: State, features: Matrix) -> Matrix:
        return benign_logits(self.schema, len(features))

    def to_onnx(self, state: State) -> "onnx.ModelProto":
        from fedids.models.graph import Graph  # a worker never exports, and need not import ONNX

        graph, classes = Graph(), len(self.schema.classes)
        graph.add("Slice", [0], [0], [1])
        graph.add("Pad", [0, 0, 0, classes])
        graph.add("Add", benign_logits(self.schema, 1))
        return graph.model(len(state[FleetProfile].scale), classes, NO_CLASSIFIER)

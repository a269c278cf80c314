"""The model and the metrics that a deployed run ends with, from its totals alone."""

from fedids.detection.metrics import Metrics
from fedids.detection.model import Model
from fedids.federation.step import State
from fedids.training.export import figures_of, model_of, scores_of
from fedids.training.plan import Setup


def results_from_totals(setup: Setup, state: State) -> tuple[Model, Metrics]:
    """The test scores are those of all the sites' test rows together."""
    model = Model.parse(model_of(setup, state), "The new model")
    return model, {"format": 1, **scores_of(setup, state["test_confusion"]), **figures_of(setup, state)}

"""The model and the metrics that a run on one machine ends with."""

from fedids.detection.evaluation import evaluate_frames
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model
from fedids.simulation.partition import Holdings
from fedids.simulation.run import Finished
from fedids.training.export import attendance_of, figures_of, model_of


def conclude(finished: Finished, holdings: Holdings) -> tuple[Model, Metrics]:
    """The test rows are scored from the model file itself, as `evaluate` would score them."""
    model = Model.parse(model_of(finished.setup, finished.state), "The new model")
    metrics = {
        **evaluate_frames(model, holdings.test, model.schema.label),
        **figures_of(finished.setup, finished.state),
        **attendance_of(finished.checkpoint),
        "left_out_columns": holdings.left_out,
        "data_sha256": holdings.hashes,
    }
    return model, metrics

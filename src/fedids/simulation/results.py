"""The model and the metrics that a run on one machine ends with."""

from fedids.detection.evaluation import evaluate_frames
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model
from fedids.simulation.partition import Partition
from fedids.simulation.run import Finished
from fedids.training.export import attendance_of, figures_of, model_of


def results_from_rows(finished: Finished, partition: Partition) -> tuple[Model, Metrics]:
    """The test rows are scored from the model file itself, as `evaluate` would score them."""
    model = Model.parse(model_of(finished.setup, finished.state), "The new model")
    metrics = {
        **evaluate_frames(model, partition.test, model.schema.label),
        **figures_of(finished.setup, finished.state),
        **attendance_of(finished.checkpoint),
        "left_out_columns": partition.left_out,
        "data_sha256": partition.hashes,
    }
    return model, metrics

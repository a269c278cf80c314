"""A run's progress and curves, as the events that FLARE's receivers for TensorBoard, MLflow and W&B take."""

from collections.abc import Iterator, Mapping

from fedids.detection.metrics import Metrics
from fedids.models.curves import Curves
from fedids.training.checkpoint import Checkpoint
from fedids.training.export import curves_of

Point = tuple[str, float, int]
"""A scalar's name, its value, and the step or round that it belongs to."""


def points_since(checkpoint: Checkpoint, earlier: Checkpoint, steps: int) -> Iterator[Point]:
    """What the steps after `earlier` have added. A blind coordinator has no curves."""
    for step, record in enumerate(checkpoint.history.records[earlier.step :], earlier.step + 1):
        yield "run/progress", step / steps, step
        if not record.skipped:
            yield "run/sites", len(record.contributors), step
    known = len(curves.curves) if (curves := earlier.state.get(Curves)) else 0
    for part, figures in curves_of(checkpoint.state).items():
        for name, values in figures.items():
            rounds = enumerate(values[known:], known + 1)
            yield from ((f"{part}/{name}", value, number) for number, value in rounds if value is not None)


def scores(metrics: Metrics, step: int) -> Iterator[Point]:
    figures: Mapping[str, object] = {**metrics.get("binary", {}), "accuracy": metrics.get("accuracy")}
    return ((f"test/{name}", value, step) for name, value in figures.items() if isinstance(value, float))

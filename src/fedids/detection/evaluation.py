"""A model's scores on labelled rows, counted batch by batch."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.detection.metrics import Metrics, summarise
from fedids.detection.model import Model
from fedids.detection.overlapped import overlapped
from fedids.errors import FedidsError
from fedids.features.sets import feature_set
from fedids.tables.infer import MAX_CLASSES
from fedids.tables.labels import is_benign_class
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.text import listed


def evaluate_frames(model: Model, frames: Iterable[pl.DataFrame], label: str | None) -> Metrics:
    """Score conformed frames. A label that the model never saw becomes a class of its own, which it always misses."""
    return score_frames(model.schema, lambda frame: model.decide(frame).classes, frames, label)


def score_frames(
    schema: Schema,
    classify: Callable[[pl.DataFrame], NDArray[np.intp]],
    frames: Iterable[pl.DataFrame],
    label: str | None,
) -> Metrics:
    """The same for anything that gives each row a position among the schema's classes."""
    pairs: Counter[tuple[str | None, int]] = Counter()
    met: set[str] = set()
    for frame, classes_given in overlapped(lambda frame: (frame, classify(frame)), frames):
        truth = frame[label] if label and label in frame.columns else pl.repeat(None, frame.height, eager=True)
        batch = pl.DataFrame({"truth": truth, "predicted": classes_given})
        counted = batch.group_by("truth", "predicted").len().sort("truth")
        if counted["truth"].n_unique() > 2 * MAX_CLASSES:
            raise FedidsError(f"Column {label} holds over {2 * MAX_CLASSES} different labels. Is it the label column?")
        met.update(counted["truth"].drop_nulls())
        for name, predicted, rows in counted.iter_rows():
            pairs[_class_of(name, schema), predicted] += rows
    if (
        schema.label is None
        and not feature_set(schema).is_traffic
        and len(met) > 1
        and all(name != BENIGN for name, _ in pairs)
    ):
        raise FedidsError(f"Which of {listed(sorted(met), 16)} is normal traffic? Say so with --benign NAME.")
    new_labels = sorted({name for name, _ in pairs if name is not None} - set(schema.classes))
    classes = [*schema.classes, *new_labels]
    confusion = np.zeros((len(classes) + 1, len(classes)), int)
    for (name, predicted), rows in pairs.items():
        confusion[-1 if name is None else classes.index(name), predicted] = rows
    metrics = summarise(confusion, classes, [name for name in classes if is_benign_class(name, schema)])
    return {**metrics, "unseen_labels": new_labels}


def _class_of(name: str | None, schema: Schema) -> str | None:
    """Place a new label with the model's one benign class, or its catch-all attack class, where it has such."""
    if name is None or name in schema.classes:
        return name
    if is_benign_class(name, schema):
        return schema.benign[0] if len(schema.benign) == 1 else name
    return ATTACK if ATTACK in schema.classes else name

"""A model's scores on labelled rows, counted batch by batch."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.detection.metrics import Metrics, summarise
from fedids.detection.model import Model
from fedids.detection.overlapped import overlapped
from fedids.detection.ranking import Ranking
from fedids.errors import FedidsError
from fedids.features.sets import feature_set
from fedids.tables.cells import is_word, key
from fedids.tables.classes import MAX_CLASSES
from fedids.tables.labels import are_flags, is_benign_class
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.tables.vocabulary import is_any_attack, names_attack
from fedids.text import listed

Classes = NDArray[np.intp]
Pairs = Counter[tuple[str | None, int]]


def evaluate_frames(model: Model, frames: Iterable[pl.DataFrame], label: str | None) -> Metrics:
    """Score conformed frames. A label that the model never saw becomes a class of its own, which it always misses.

    Labels that only say whether a row is an attack are scored as that, whichever attack the model names.
    """

    def classify(frame: pl.DataFrame) -> tuple[Classes, NDArray[np.float32]]:
        verdicts = model.decide(frame)
        return verdicts.classes, verdicts.score

    return score_frames(model.schema, classify, frames, label)


def score_frames(
    schema: Schema,
    classify: Callable[[pl.DataFrame], Classes | tuple[Classes, NDArray[Any]]],
    frames: Iterable[pl.DataFrame],
    label: str | None,
) -> Metrics:
    """The same for anything that gives each row a position among the schema's classes, and perhaps a score."""
    pairs, ranking, met = Pairs(), Ranking(), set[str]()
    for frame, given in overlapped(lambda frame: (frame, classify(frame)), frames):
        truth = frame[label] if label and label in frame.columns else pl.repeat(None, frame.height, eager=True)
        batch = pl.DataFrame({"truth": truth, "predicted": given[0] if isinstance(given, tuple) else given})
        counted = batch.group_by("truth", "predicted").len()
        met.update(counted["truth"].drop_nulls())
        if len(met) > 2 * MAX_CLASSES:
            raise FedidsError(f"Column {label} holds over {2 * MAX_CLASSES} different labels. Is it the label column?")
        if isinstance(given, tuple):
            ranking.add(truth, given[1])
        for name, predicted, rows in counted.iter_rows():
            pairs[_class_of(name, schema), predicted] += rows
    benign = [name for name in met if is_benign_class(name, schema)]
    if len(met) > 1 and not benign and _may_hide_benign(met, schema, label):
        raise FedidsError(f"Which of {listed(sorted(met), 16)} is normal traffic? Say so with --benign NAME.")
    attacks = met.difference(benign)
    is_flag = len(attacks) == 1 and all(are_flags([name]) or not is_word(name) for name in attacks)
    if attacks and attacks.isdisjoint(schema.classes) and (is_flag or all(map(is_any_attack, attacks))):
        pairs, schema = _attack_or_benign(pairs, schema), schema.binary()
    metrics = _summary(pairs, schema)
    metrics["binary"] |= ranking.areas(benign)
    return metrics


def _may_hide_benign(labels: set[str], schema: Schema, column: str | None) -> bool:
    """Whether labels that are all taken for attacks seem to be of another vocabulary than the model's."""
    unknown = [name for name in labels if name not in schema.classes and not names_attack(name)]
    is_other = key(column or "") != key(schema.label or "") or any(map(is_any_attack, labels))
    is_other = is_other or (len(unknown) == len(labels) and not any(map(is_word, labels)))
    return bool(unknown) and is_other and not feature_set(schema).is_traffic


def _summary(pairs: Pairs, schema: Schema) -> Metrics:
    new_labels = sorted({name for name, _ in pairs if name is not None} - set(schema.classes))
    classes = [*schema.classes, *new_labels]
    confusion = np.zeros((len(classes) + 1, len(classes)), int)
    for (name, predicted), rows in pairs.items():
        confusion[-1 if name is None else classes.index(name), predicted] = rows
    metrics = summarise(confusion, classes, [name for name in classes if is_benign_class(name, schema)])
    return {**metrics, "unseen_labels": new_labels}


def _attack_or_benign(pairs: Pairs, schema: Schema) -> Pairs:
    merged = Pairs()
    for (name, predicted), rows in pairs.items():
        truth = name and (BENIGN if is_benign_class(name, schema) else ATTACK)
        merged[truth, int(not schema.is_benign[predicted])] += rows
    return merged


def _class_of(name: str | None, schema: Schema) -> str | None:
    """Place a new label with the model's one benign class, or its catch-all attack class, where it has such."""
    if name is None or name in schema.classes:
        return name
    if is_benign_class(name, schema):
        return schema.benign[0] if len(schema.benign) == 1 else name
    if ATTACK in schema.classes:
        return ATTACK
    first, *others = (known for known in schema.classes if known not in schema.benign)
    return first if is_any_attack(first) and not others else name

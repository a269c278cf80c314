"""Settling the schema of a run on one machine, from its training rows alone."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from fedids.data.known import KnownSet, recognise
from fedids.data.sources import Sources, Table
from fedids.errors import FedidsError
from fedids.tables.cells import as_names, key, labels_in
from fedids.tables.conform import conform
from fedids.tables.infer import MAX_CLASSES, find_column, find_label, infer_schema
from fedids.tables.labels import is_benign_label
from fedids.tables.leaks import LABEL
from fedids.tables.samples import stack
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.text import listed

LeftOut = dict[str, str]


def choose_label(tables: Sequence[Table], sources: Sources) -> str | None:
    """The label column. Some sites may lack it: their rows are unlabelled."""
    if sources.label is not None and key(sources.label) == "none":
        return None
    frame = stack([table.frames.head(1000) for table in tables])
    if sources.schema is not None and not (sources.label and frame.width):
        return sources.label or Schema.load(Path(sources.schema)).label
    known = recognise(frame)
    if sources.label is None and known and key(known.label) in map(key, frame.columns):
        return known.label
    return find_label(frame, sources.label, tables[0].source)


def agree_schema(training: Table, label: str | None, sources: Sources) -> tuple[Schema, LeftOut]:
    """The schema given, built in or inferred, and the reason for each column that it leaves out."""
    benign = as_names(sources.benign)
    if sources.schema is not None:
        return _given_schema(Path(sources.schema), label, benign), {}
    if training.flows:
        return _flow_schema(sources.features.schema, training.sample, label, benign), {}
    left_out: LeftOut = {}
    if known := recognise(training.sample):
        used = {key(name) for name in (*known.features, label or "")}
        reasons = {key(name): reason for name, reason in (dict.fromkeys(known.classes, LABEL) | known.left_out).items()}
        unused = [name for name in training.sample.columns if key(name) not in used]
        if not benign and (schema := _known_schema(known, training, label)):
            return schema, {name: reasons.get(key(name), f"not a feature of {known.name}") for name in unused}
        left_out = {name: reasons[key(name)] for name in unused if key(name) in reasons}
        present = {key(name) for name in _labels(training.sample, label)}
        benign = benign or [name for name in known.benign if key(name) in present]
    frame = training.sample.drop(*left_out)
    schema, unusable = infer_schema(
        frame, label and find_column(frame, label, training.source), benign, training.source, training.sampled_share
    )
    labels = [name for name, reason in unusable.items() if reason == LABEL]
    if labels and label is None and sources.label is None:
        # To go on would be to learn the labelled attacks as normal.
        raise FedidsError(
            f"{training.source} seems to have labels in {listed(labels)}. "
            "Name their column with --label, or use --label none to learn every row as normal."
        )
    return schema, left_out | unusable


def keep_shared(schema: Schema, tables: Sequence[Table]) -> tuple[Schema, LeftOut]:
    """An inferred schema without the columns that some site lacks. If those are half of them, the files do not fit."""
    shared = set.intersection(*({key(name) for name in table.frames.empty.columns} for table in tables))
    lacking = [column.name for column in schema.columns if key(column.name) not in shared]
    if 2 * len(lacking) >= len(schema.columns):
        return schema, {}
    columns = tuple(column for column in schema.columns if column.name not in lacking)
    return schema.model_copy(update={"columns": columns}), dict.fromkeys(lacking, "not at every site")


def _given_schema(path: Path, label: str | None, benign: Sequence[str]) -> Schema:
    schema = Schema.load(path)
    if benign:
        raise FedidsError(f"{path} already says which classes are benign. Leave --benign out.")
    if not schema.columns:
        raise FedidsError(f"{path} names no column to learn from. See a run's schema.json.")
    if label is not None and key(label) in (key(column.name) for column in schema.columns):
        raise FedidsError(f"{path} has the label {label!r} among its features. Take it out, or check --label.")
    return schema.model_copy(update={"label": label})


def _known_schema(known: KnownSet, training: Table, label: str | None) -> Schema | None:
    """The set's own schema, if the labels are the set's own and of more than one class."""
    if label is None:
        return known.schema("none")
    if key(label) not in map(key, known.classes):
        return None
    schema = known.schema(label)
    labels_only = schema.model_copy(update={"columns": ()})
    classes = set(_labels(conform(training.sample, labels_only, training.source), label))
    return schema if len(classes) > 1 and classes <= set(schema.classes) else None


def _flow_schema(plain: Schema, flows: pl.DataFrame, label: str | None, benign: Sequence[str]) -> Schema:
    """Flows have fixed columns; their classes are the attacks that the labels name."""
    named = {key(name): name for name in reversed(_labels(flows, label))}
    benign = benign or [name for name in named.values() if name != BENIGN and is_benign_label(name, label)]
    attacks = sorted(name for name in named.values() if key(name) not in map(key, (BENIGN, *benign)))
    if len(attacks) >= MAX_CLASSES:
        raise FedidsError(f"The flows have {len(attacks):,} kinds of label; the limit is {MAX_CLASSES}. Merge some.")
    classes = (BENIGN, *(attacks or [ATTACK]))
    fallback = ATTACK if classes == plain.classes else None
    changes = {"label": label, "classes": classes, "aliases": dict.fromkeys(benign, BENIGN), "fallback": fallback}
    return plain.model_copy(update=changes)


def _labels(frame: pl.DataFrame, label: str | None) -> list[str]:
    """The different labels, sorted."""
    return sorted(labels_in(frame, label).drop_nulls().unique())

"""Settling the schema of a run on one machine, from its training rows alone."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from pathlib import Path

import polars as pl

from fedids.data.class_files import refuse_class_files
from fedids.data.known import KnownSet, recognise
from fedids.data.sources import Sources, Table
from fedids.errors import FedidsError
from fedids.features.sets import feature_set
from fedids.tables.cells import as_names, has_column, key, labels_in
from fedids.tables.classes import MAX_CLASSES
from fedids.tables.column_types import typed
from fedids.tables.conform import conform
from fedids.tables.infer import find_column, find_label, infer_schema
from fedids.tables.labels import is_benign_label, matching
from fedids.tables.leaks import LABEL, possible_labels
from fedids.tables.samples import stack
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.tables.vocabulary import is_undecided
from fedids.text import listed

log = logging.getLogger(__name__)

LeftOut = dict[str, str]


def choose_label(tables: Sequence[Table], sources: Sources, tests: Sequence[Table] = ()) -> str | None:
    """The label column. Some sites may lack it, or all of them if the test rows have it: their rows are unlabelled."""
    if sources.label is not None and key(sources.label) == "none":
        return None
    frame = stack([table.frames.head(1000) for table in tables])
    if sources.given_schema and not (sources.label and frame.width):
        return sources.label or sources.given_schema.label
    known = recognise(frame)
    if sources.label is None and known and has_column(frame, known.label):
        return known.label
    source, with_tests = tables[0].source, stack([frame, *(table.frames.head(1000) for table in tests)])
    if sources.label is not None:
        return find_label(with_tests, sources.label, source)
    dropped = [name for wanted in as_names(sources.drop) for name in matching(with_tests.columns, wanted)]
    found = (find_label(each.drop(set(dropped), strict=False), None, source) for each in (frame, with_tests))
    return next(filter(None, found), None)


def without_undecided(tables: Mapping[str, Table], label: str | None) -> dict[str, Table]:
    """Among several inputs, one whose every row is called "unknown" has no labels: that is no class of attack."""
    kept = dict(tables)
    for name, table in tables.items() if label and len(tables) > 1 else ():
        labels = (text for frame in table.frames for text in _labels(frame, label))
        if not table.flows and is_undecided(next(labels, "")) and all(map(is_undecided, labels)):
            column = find_column(table.frames.empty, str(label), table.source)
            kept[name] = replace(table, frames=table.frames.map(methodcaller("drop", column)))
    return kept


def agree_schema(
    training: Table, label: str | None, sources: Sources, test: Table | None = None
) -> tuple[Schema, LeftOut]:
    """The schema given, built in or inferred, and the reason for each column that it leaves out."""
    schema, left_out = _agreed(training, label, sources, test)
    is_unlabelled = not has_column(training.sample, label)
    if is_unlabelled and sources.label is None and training.frames.height and not training.flows:
        _check_no_labels(training, None if label else test, left_out, sources)
    return schema, left_out


def _agreed(training: Table, label: str | None, sources: Sources, test: Table | None) -> tuple[Schema, LeftOut]:
    benign = as_names(sources.benign)
    if sources.schema is not None:
        return drop_columns(_given_schema(Path(sources.schema), label, benign), sources)
    if training.flows:
        return drop_columns(_flow_schema(sources.features.schema, training.sample, label, benign), sources)
    left_out = _dropped(training.sample.columns, label, sources, training.source)
    if known := recognise(training.sample):
        used = {key(name) for name in (*known.features, label or "")}
        reasons = {key(name): reason for name, reason in (dict.fromkeys(known.classes, LABEL) | known.left_out).items()}
        unused = [name for name in training.sample.columns if key(name) not in used]
        if not benign and (schema := _known_schema(known, training, label)):
            left_out |= {name: reasons.get(key(name), f"not a feature of {known.name}") for name in unused}
            return schema.without(left_out), left_out
        left_out |= {name: reasons[key(name)] for name in unused if key(name) in reasons}
        present = {key(name) for name in _labels(training.sample, label)}
        benign = benign or [name for name in known.benign if key(name) in present]
    frame, test_rows = training.sample.drop(*left_out), test.sample if test else None
    if label is not None and not has_column(frame, label):
        frame = frame.with_columns(labels_in(frame, label).alias(label))
    label = label and find_column(frame, label, training.source)
    schema, unusable = infer_schema(frame, label, benign, training.source, training.sampled_share, test_rows)
    return schema, left_out | unusable


def drop_columns(schema: Schema, sources: Sources) -> tuple[Schema, LeftOut]:
    """A settled schema without the columns of --drop."""
    if as_names(sources.drop) and feature_set(schema).is_traffic:
        raise FedidsError("--drop leaves out a table's columns, but the features of traffic are fixed.")
    dropped = _dropped([column.name for column in schema.columns], schema.label, sources, "The schema")
    return schema.without(dropped), dropped


def keep_shared(schema: Schema, tables: Sequence[Table]) -> tuple[Schema, LeftOut]:
    """An inferred schema without the columns that some site lacks. If those are half of them, the files do not fit."""
    shared = set.intersection(*({key(name) for name in table.frames.empty.columns} for table in tables))
    lacking = [column.name for column in schema.columns if key(column.name) not in shared]
    if 2 * len(lacking) >= len(schema.columns):
        return schema, {}
    return schema.without(lacking), dict.fromkeys(lacking, "not at every site")


def _dropped(columns: Sequence[str], label: str | None, sources: Sources, source: str) -> LeftOut:
    frame, found = pl.DataFrame(schema=list(columns)), []
    for wanted in as_names(sources.drop):
        found += matching(columns, wanted) or [find_column(frame, wanted, source)]
    if found and all(name in found or key(name) == key(label or "") for name in columns):
        raise FedidsError("--drop leaves no column to learn from.")
    return {name: "named by --drop" for name in found if key(name) != key(label or "")}


def _check_no_labels(training: Table, test: Table | None, left_out: LeftOut, sources: Sources) -> None:
    """To go on where there are labels after all would be to learn the labelled attacks as normal."""
    advice = "or use --label none to learn every row as normal"

    def ask_about(columns: list[str], source: str) -> None:
        if columns:
            raise FedidsError(
                f"{source} seems to have labels in {listed(columns)}. Name their column with --label, {advice}."
            )

    ask_about([name for name, reason in left_out.items() if reason == LABEL], training.source)
    refuse_class_files(sources.inputs, advice)
    if sources.schema is not None or recognise(training.sample):  # What their columns are is settled.
        return
    for table in filter(None, [test, training]):
        frame = pl.DataFrame([typed(column, table.source) for column in table.sample if column.name not in left_out])
        extra = [name for name in frame.columns if not has_column(training.sample, name)]
        ask_about(possible_labels(frame, extra), table.source)
    if flags := [column.name for column in frame if column.n_unique() == 2]:
        log.info("These features have only two values: %s. If one is a label, name it with --label.", listed(flags))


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
    attacks = sorted(name for name in named.values() if not any(matching([name], own) for own in (BENIGN, *benign)))
    if len(attacks) >= MAX_CLASSES:
        raise FedidsError(f"The flows have {len(attacks):,} kinds of label; the limit is {MAX_CLASSES}. Merge some.")
    classes = (BENIGN, *(attacks or [ATTACK]))
    fallback = ATTACK if classes == plain.classes else None
    changes = {"label": label, "classes": classes, "aliases": dict.fromkeys(benign, BENIGN), "fallback": fallback}
    return plain.model_copy(update=changes)


def _labels(frame: pl.DataFrame, label: str | None) -> list[str]:
    """The different labels, sorted."""
    return sorted(labels_in(frame, label).drop_nulls().unique())

"""The one way from records to verdicts, for files, frames and live traffic."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fedids.data.inputs import is_flows, read_batches
from fedids.detection.model import Model
from fedids.detection.reasons import give_reasons
from fedids.features.sets import check_kind, feature_set
from fedids.features.windows import Windows
from fedids.tables.conform import conform
from fedids.tables.frames import as_polars
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.traffic.exclude import Exclusions

log = logging.getLogger(__name__)

VERDICT_COLUMNS = ("verdict", "class", "score", "confidence", "reasons")
EVIDENCE_COLUMNS = ("is_novel", "main_reason")
"""What the verdict's text says, as data: that only novelty flagged the row, and the column that counted most."""


@dataclass(frozen=True)
class Batch:
    """`rows` are conformed to a schema. `flows` are the same rows with all their columns, or nothing for a table."""

    rows: pl.DataFrame
    flows: pl.DataFrame


def featurise(records: pl.DataFrame, schema: Schema, windows: Windows, source: str) -> Batch:
    """Flows must come in event order, with the same `windows` throughout."""
    features = feature_set(schema)
    if not features.is_traffic:
        return Batch(conform(records, schema, source), pl.DataFrame())
    check_kind(schema, source, is_traffic=is_flows(records))
    flows = features.add(records, windows)
    return Batch(conform(flows, schema, source), flows)


def score(model: Model, batch: Batch, *, reasons: bool = True) -> pl.DataFrame:
    """The batch's flows, then `VERDICT_COLUMNS` and `EVIDENCE_COLUMNS`."""
    rule, features = model.rule, model.encode(batch.rows)
    verdicts = rule.decide(features, model.logits(features))
    classes = pl.Series([*model.schema.classes, rule.novel_class])
    texts, main = give_reasons(rule, batch.rows, features, verdicts) if reasons else (None, None)
    columns = {
        "verdict": pl.Series([BENIGN, ATTACK]).gather(verdicts.attack.astype(np.uint8)),
        "class": classes.gather(np.where(verdicts.unknown, len(classes) - 1, verdicts.classes)),
        "score": verdicts.score,
        "confidence": verdicts.confidence,
        "reasons": texts,
        "is_novel": verdicts.unknown,
        "main_reason": main,
    }
    return pl.DataFrame([*batch.flows, *pl.DataFrame(columns)])


def read(inputs: Iterable[Any], schema: Schema, exclusions: Exclusions | None = None) -> Iterator[Batch]:
    """The batches of files, folders or frames of one network. After a table, its missing values are counted."""
    windows = Windows()
    for data in inputs:
        missing, name = Counter[str](), name_of(data)
        for records in read_batches(Path(data), schema) if isinstance(data, str | PathLike) else [as_polars(data)]:
            kept = records.filter(exclusions.keep(records)) if exclusions and is_flows(records) else records
            batch = featurise(kept, schema, windows, name)
            missing.update({column.name: batch.rows[column.name].null_count() for column in schema.numbers})
            yield batch
        if missing.total():
            columns = ", ".join(f"{name} ({count:,})" for name, count in (+missing).most_common(5))
            log.info("%s has %s missing values, most in %s.", name, f"{missing.total():,}", columns)


def name_of(data: Any) -> str:
    return str(data) if isinstance(data, str | PathLike) else "The frame"

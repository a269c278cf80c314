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

from fedids.data.inputs import is_flows, read_batches, read_records
from fedids.detection.decision import Rule
from fedids.detection.mismatch import Mismatch
from fedids.detection.model import Model
from fedids.detection.reasons import give_reasons
from fedids.features.rows import Rows
from fedids.features.sets import FLOW_FEATURES, check_kind, feature_set
from fedids.features.windows import Windows
from fedids.site.suspects import Suspects
from fedids.tables.conform import conform
from fedids.tables.frames import as_polars
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.traffic.exclude import Exclusions
from fedids.traffic.flows import FLOW_COLUMNS
from fedids.traffic.order import Continuity, in_batches
from fedids.traffic.records import Records

log = logging.getLogger(__name__)

VERDICT_COLUMNS = ("verdict", "class", "score", "confidence", "reasons")
EVIDENCE_COLUMNS = ("is_novel", "main_reason")
"""What the verdict's text says, as data: that only novelty flagged the row, and the column that counted most."""
_FRAME_BATCH_FLOWS = 25_000
_SAMPLE_ROWS, _MOST_DISTINCT = 1000, 900
"""If more of a batch's first rows are distinct, looking for repeats would cost more than it saves."""


@dataclass(frozen=True)
class Batch:
    """Rows that are ready for the model.

    `rows` are conformed to a schema. `flows` are the same rows with all their columns, or nothing for a table.
    """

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


def score(model: Model, batch: Batch, rule: Rule | None = None, *, reasons: bool = True) -> pl.DataFrame:
    """The batch's flows, then `VERDICT_COLUMNS` and `EVIDENCE_COLUMNS`. A site has a `rule` of its own."""
    rows, rule = batch.rows.rechunk(), rule or model.rule
    if batch.flows.width or rows.height < _SAMPLE_ROWS or rows.head(_SAMPLE_ROWS).n_unique() > _MOST_DISTINCT:
        return pl.DataFrame([*batch.flows, *_verdicts(model, rows, rule, reasons=reasons)])
    # A flood fills a table with copies of a few rows, and each is scored once.
    firsts = rows.to_struct("cells").to_frame().with_row_index().select(pl.first("index").over("cells"))
    distinct, copies = np.unique(firsts["index"], return_inverse=True)
    return _verdicts(model, rows[distinct], rule, reasons=reasons)[copies]


def _verdicts(model: Model, frame: pl.DataFrame, rule: Rule, *, reasons: bool) -> pl.DataFrame:
    rows = Rows.from_frame(frame, model.schema)
    features = rule.encoder.encode(rows)
    is_same = rule.encoder is model.rule.encoder or model.session is None
    verdicts = rule.decide(features, model.logits(features if is_same else model.rule.encoder.encode(rows)))
    classes = pl.Series([*model.schema.classes, rule.novel_class])
    texts, main = give_reasons(rule, frame, features, verdicts) if reasons else (None, None)
    columns = {
        "verdict": pl.Series([BENIGN, ATTACK]).gather(verdicts.attack.astype(np.uint8)),
        "class": classes.gather(np.where(verdicts.unknown, len(classes) - 1, verdicts.classes)),
        "score": verdicts.score,
        "confidence": verdicts.confidence,
        "reasons": texts,
        "is_novel": verdicts.unknown,
        "main_reason": main,
    }
    return pl.DataFrame(columns)


def read(
    inputs: Iterable[Any],
    schema: Schema,
    rule: Rule,
    exclusions: Exclusions | None = None,
    suspects: Suspects | None = None,
) -> Iterator[Batch]:
    """The batches of files, folders or frames. After a table come notes on missing values and unfamiliar columns."""
    windows, continuity = Windows(), Continuity()
    for data in inputs:
        missing, mismatch, name = Counter[str](), Mismatch(rule), name_of(data)
        batches = read_batches(Path(data), schema) if isinstance(data, str | PathLike) else [as_polars(data)]
        for number, records in enumerate(batches):
            if is_flows(records) and continuity.is_broken_by(records, is_new_input=not number):
                windows = Windows()
            kept = records.filter(exclusions.keep(records)) if exclusions and is_flows(records) else records
            kept = kept.filter(suspects.keep(kept)) if suspects and is_flows(kept) else kept
            batch = featurise(kept, schema, windows, name)
            missing.update({column.name: batch.rows[column.name].null_count() for column in schema.numbers})
            mismatch.add(batch.rows)
            yield batch
        mismatch.warn(name)
        if suspects:
            suspects.log_left_out(name)
        if missing.total():
            columns = ", ".join(f"{name} ({count:,})" for name, count in (+missing).most_common(5))
            log.info("%s has %s missing values, most in %s.", name, f"{missing.total():,}", columns)


def records_of(data: Any) -> Iterator[Records]:
    """The records of a file, a folder or a frame of flows, in event order."""
    if isinstance(data, str | PathLike):
        return read_records(Path(data))
    flows = as_polars(data)
    check_kind(FLOW_FEATURES.schema, name_of(data), is_traffic=is_flows(flows))
    flows = flows.with_columns(label=flows.get_column("label", default=None)).select(FLOW_COLUMNS.names())
    return in_batches(Records(flows.cast(FLOW_COLUMNS)), _FRAME_BATCH_FLOWS)


def name_of(data: Any) -> str:
    return str(data) if isinstance(data, str | PathLike) else "The frame"

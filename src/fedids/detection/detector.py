"""A trained detector, put to frames and files."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

import numpy as np
import polars as pl

from fedids.data.inputs import is_flows, read_batches
from fedids.detection.calibration import Flagged, calibrate
from fedids.detection.decision import UNKNOWN
from fedids.detection.evaluation import evaluate_frames
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model, free_path
from fedids.detection.overlapped import overlapped
from fedids.detection.reasons import give_reasons
from fedids.detection.thresholds import MOST_FALSE_ALARMS
from fedids.errors import FedidsError
from fedids.features.sets import FeatureSet, check_kind, feature_set
from fedids.features.windows import Windows
from fedids.files import File, write_atomically
from fedids.tables.cells import as_names
from fedids.tables.conform import conform
from fedids.tables.frames import as_polars, like
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.traffic.exclude import Exclusions

log = logging.getLogger(__name__)

Frame = TypeVar("Frame")


@dataclass(frozen=True)
class Detector:
    model: Model

    @classmethod
    def load(cls, path: File) -> Self:
        """Open a model file, or the run's folder that holds it."""
        return cls(Model.load(path))

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def features(self) -> FeatureSet:
        return feature_set(self.schema)

    def predict(self, frame: Frame) -> Frame:
        """`verdict`, `class`, `score`, `confidence` and `reasons` for each row of a Polars or pandas frame."""
        [(_, rows)] = _read(as_polars(frame), self.schema, Windows())
        result: Frame = like(frame, self.judge(rows))
        return result

    def scan(self, *paths: File, reasons: bool = True) -> Iterator[pl.DataFrame]:
        """The verdicts on files or folders, a batch at a time and in flat memory. Flows keep their own columns.

        Where most rows are flagged, leaving out the `reasons` saves about a quarter of the time.
        """
        context = Windows()
        batches = (pair for path in map(Path, paths) for pair in _read(path, self.schema, context))
        return overlapped(lambda pair: self._judged(*pair, reasons=reasons), batches)

    def evaluate(self, data: Any, label: str | None = None, benign: str | Sequence[str] = ()) -> Metrics:
        """Scores on a labelled file, folder or frame.

        `label` is for a column other than the one trained on, and `benign` for normal labels that the model never saw.
        """
        aliases = self.schema.aliases | dict.fromkeys(as_names(benign), self.schema.benign[0])
        label = (self.schema.label or "label") if label is None else str(label)
        schema = self.schema.model_copy(update={"label": label, "aliases": aliases})
        frames = (rows for _, rows in _read(data, schema, Windows()))
        metrics = evaluate_frames(self.model, frames, schema.label)
        if not metrics["rows"]:
            raise FedidsError(
                f"{_name(data)} has no labels in a column {schema.label}. Name it with --label, or use `detect`."
            )
        return metrics

    def calibrate(
        self,
        *data: Any,
        exclude: File | None = None,
        flagged: Flagged | None = None,
        false_alarms: float | None = None,
    ) -> Self:
        """A detector fitted to these files, folders or frames of one site's recent traffic. Labels are not read.

        Rows that this detector flags are logged and left out. If they are over 5%, it fails unless `flagged` says
        that they are "normal", and to be learned, or an "attack".
        """
        rate = self.model.rule.false_alarms if false_alarms is None else false_alarms
        if not data or not 0 < rate <= MOST_FALSE_ALARMS or flagged not in (None, *get_args(Flagged)):
            raise FedidsError(
                f"Give traffic to calibrate on, a false-alarm rate above 0 and up to {MOST_FALSE_ALARMS}, "
                "and 'normal' or 'attack' for what is flagged."
            )
        if exclude is not None and not self.features.is_traffic:
            raise FedidsError("--exclude leaves out hosts and periods of traffic, but the model reads a table.")
        exclusions = None if exclude is None else Exclusions.load(Path(exclude))
        context, judged, features = Windows(), [], []
        for item in data:
            for batch, rows in _read(item, self.schema, context, exclusions):
                judged.append(self._judged(batch, rows))
                features.append(self.model.encode(rows))
        matrix = np.concatenate(features)
        features.clear()
        return type(self)(calibrate(self.model, pl.concat(judged, how="diagonal_relaxed"), matrix, flagged, rate))

    def save(self, path: File, *, overwrite: bool = False) -> None:
        """Write the model file in one step, so that a running detector never reads half of it."""
        write_atomically(free_path(path, overwrite=overwrite), self.model.content)

    def judge(self, frame: pl.DataFrame, *, reasons: bool = True) -> pl.DataFrame:
        """The verdicts on a conformed frame."""
        rule, features = self.model.rule, self.model.encode(frame)
        verdicts = rule.decide(features, self.model.logits(features))
        unknown = f"{UNKNOWN} (novel)" if UNKNOWN in self.schema.classes else UNKNOWN
        return pl.DataFrame(
            {
                "verdict": pl.Series([BENIGN, ATTACK]).gather(verdicts.attack.astype(np.uint8)),
                "class": pl.Series([*self.schema.classes, unknown]).gather(
                    np.where(verdicts.unknown, len(self.schema.classes), verdicts.classes)
                ),
                "score": verdicts.score,
                "confidence": verdicts.confidence,
                "reasons": give_reasons(rule, frame, features, verdicts) if reasons else None,
            }
        )

    def _judged(self, batch: pl.DataFrame, rows: pl.DataFrame, *, reasons: bool = True) -> pl.DataFrame:
        verdicts = self.judge(rows, reasons=reasons)
        return batch.hstack(verdicts) if self.features.is_traffic else verdicts


def _name(data: Any) -> str:
    return str(data) if isinstance(data, str | PathLike) else "The frame"


def _read(
    data: Any, schema: Schema, context: Windows, exclusions: Exclusions | None = None
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Each batch of a file, folder or frame beside its conformed features. At the end, counts the missing values."""
    features, missing = feature_set(schema), Counter[str]()
    for read in read_batches(Path(data), schema) if isinstance(data, str | PathLike) else [as_polars(data)]:
        if features.is_traffic:
            check_kind(schema, _name(data), is_traffic=is_flows(read))
        kept = read.filter(exclusions.keep(read)) if exclusions else read
        batch = features.add(kept, context)
        rows = conform(batch, schema, _name(data))
        missing.update({column.name: rows[column.name].null_count() for column in schema.numbers})
        yield batch, rows
    if not features.is_traffic and missing.total():
        columns = ", ".join(f"{name} ({count:,})" for name, count in (+missing).most_common(5))
        log.info("%s has %s missing values, most in %s.", _name(data), f"{missing.total():,}", columns)

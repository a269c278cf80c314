"""A trained detector, put to frames and files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

import numpy as np
import polars as pl

from fedids.data.class_files import ClassFiles
from fedids.detection.calibration import Flagged, calibrate
from fedids.detection.evaluation import evaluate_frames
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model, free_path, model_path
from fedids.detection.novelty import Matrix
from fedids.detection.overlapped import overlapped
from fedids.detection.pipeline import EVIDENCE_COLUMNS, VERDICT_COLUMNS, Batch, name_of, read, score
from fedids.detection.thresholds import MOST_FALSE_ALARMS
from fedids.errors import FedidsError
from fedids.features.sets import FeatureSet, feature_set
from fedids.files import File, write_atomically
from fedids.site import file
from fedids.site.suspects import Suspects
from fedids.storage.arrays import store
from fedids.storage.frames import FrameWriter
from fedids.storage.scratch import Scratch
from fedids.tables.cells import as_names, key
from fedids.tables.frames import as_polars, like
from fedids.tables.labels import to_classes
from fedids.tables.schema import ATTACK, Schema
from fedids.traffic.exclude import Exclusions

Frame = TypeVar("Frame")


@dataclass(frozen=True)
class Detector:
    """A trained model, ready to judge rows and traffic. `path` is the model's file, if it came from one."""

    model: Model
    path: Path | None = field(default=None, compare=False)

    @classmethod
    def load(cls, path: File) -> Self:
        """Open a model file, or the run's folder that holds it."""
        return cls(Model.load(path), model_path(path).absolute())

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def features(self) -> FeatureSet:
        return feature_set(self.schema)

    def predict(self, frame: Frame, *, probabilities: bool = False) -> Frame:
        """`verdict`, `class`, `score`, `confidence` and `reasons` for each row of a Polars or pandas frame.

        `probabilities` adds the classifier's own, as a column `probability_CLASS` for each class.
        """
        [batch] = read([as_polars(frame)], self.schema, self.model.rule)
        verdicts = score(self.model, batch).select(VERDICT_COLUMNS)
        result: Frame = like(frame, verdicts.hstack(self._probabilities(batch)) if probabilities else verdicts)
        return result

    def _probabilities(self, batch: Batch) -> pl.DataFrame:
        if self.model.session is None:
            raise FedidsError("This model learned no attacks, so it has no class probabilities. Use its `score`.")
        logits = self.model.logits(self.model.encode(batch.rows)) + self.model.rule.offsets
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        names = [f"probability_{name}" for name in self.schema.classes]
        return pl.DataFrame(odds / odds.sum(axis=1, keepdims=True), names, orient="row")

    def scan(self, *paths: File, reasons: bool = True) -> Iterator[pl.DataFrame]:
        """The verdicts on files or folders, a batch at a time and in flat memory. Flows keep their own columns.

        Where most rows are flagged, leaving out the `reasons` saves up to a quarter of the time.
        """
        batches = read(map(Path, paths), self.schema, self.model.rule)
        return overlapped(lambda batch: score(self.model, batch, reasons=reasons).drop(EVIDENCE_COLUMNS), batches)

    def evaluate(
        self, data: Any, label: str | None = None, benign: str | Sequence[str] = (), *, label_from_names: bool = False
    ) -> Metrics:
        """Scores on a labelled file, folder or frame.

        `label` is for a column other than the one trained on, and `benign` for normal labels that the model never saw.
        With `label_from_names`, each table's label is its file's or folder's name.
        """
        label = (self.schema.label or "label") if label is None else str(label)
        if any(key(label) in map(key, column.names) for column in self.schema.columns):
            raise FedidsError(
                f"The model has {label!r} among its features, so a score against it would mean nothing. "
                "Train again with that column as --label, or with --drop."
            )
        aliases = dict(self.schema.aliases)
        if key(label) != key(self.schema.label or ""):
            aliases.pop("", None)  # another column's blanks
        aliases |= dict.fromkeys(as_names(benign), self.schema.benign[0])
        # With a catch-all class of attacks, nothing would show that a benign label was not recognised.
        fallback = None if self.schema.fallback == ATTACK else self.schema.fallback
        schema = self.schema.model_copy(update={"label": label, "aliases": aliases, "fallback": fallback})
        frames = self._named(data, schema) if label_from_names else self._rows(data, schema)
        metrics = evaluate_frames(self.model, frames, schema.label)
        if not metrics["rows"]:
            raise FedidsError(
                f"{name_of(data)} has no labels in a column {schema.label}. Name it with --label, or use `detect`."
            )
        return metrics

    def _rows(self, data: Any, schema: Schema) -> Iterator[pl.DataFrame]:
        return (batch.rows for batch in read([data], schema, self.model.rule))

    def _named(self, data: Any, schema: Schema) -> Iterator[pl.DataFrame]:
        files = ClassFiles.of_one(data, str(schema.label))
        for path, name in files.classes.items():
            label = pl.lit(to_classes(pl.Series([name]), schema)[0], pl.String).alias(files.label)
            yield from (rows.with_columns(label) for rows in self._rows(path, schema))

    def calibrate(
        self,
        *data: Any,
        exclude: File | None = None,
        flagged: Flagged | None = None,
        false_alarms: float | None = None,
        site: File | None = None,
        scratch: File | None = None,
    ) -> Self:
        """A detector fitted to these files, folders or frames of one site's recent traffic. Labels are not read.

        Rows that this detector flags are logged and left out. If they are over 5%, it fails unless `flagged` says
        that they are "normal", and to be learned, or an "attack". Incidents that are not marked harmless are
        always left out: those of `site`, a name or a file, and of any site file beside the model.

        Rows that do not fit in memory are kept meanwhile in the folder `scratch`, by default the model's.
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
        with Scratch(Path(scratch) if scratch is not None else self.path.parent if self.path else Path()) as room:
            scored = FrameWriter(room)

            def encoded(batch: Batch) -> list[Matrix]:
                scored.add(score(self.model, batch))
                return [self.model.encode(batch.rows)]

            batches = read(data, self.schema, self.model.rule, exclusions, self._suspects(site))
            [features] = store(room, map(encoded, batches))
            return replace(self, model=calibrate(self.model, scored.frames, features, flagged, rate))

    def _suspects(self, site: File | None) -> Suspects:
        beside = file.site_files(self.path.parent) if self.path else []
        own = file.named(site, beside) if site is not None else beside[0] if len(beside) == 1 else None
        return Suspects.load(own, beside)

    def save(self, path: File, *, overwrite: bool = False) -> None:
        """Write the model file in one step, so that a running detector never reads half of it."""
        write_atomically(free_path(path, overwrite=overwrite), self.model.content)

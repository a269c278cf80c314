"""What can be learned from a run's rows, where one machine holds them all."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.detection.decision import Verdicts
from fedids.detection.evaluation import score_frames
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model
from fedids.features.rows import Rows
from fedids.report.audit.checks import audit_of
from fedids.report.audit.leakage import telling_columns
from fedids.report.audit.overlap import is_unseen, training_rows
from fedids.report.embedding import Embedding, embedding_of
from fedids.report.figures import Scores
from fedids.report.tsne import Matrix
from fedids.simulation.partition import Partition
from fedids.simulation.run import Finished
from fedids.tables.labels import is_benign_class


@dataclass(frozen=True)
class Inspection:
    """`frame` and `test` are the same test rows, conformed and as arrays."""

    model: Model
    training: Rows
    frame: pl.DataFrame
    test: Rows

    @classmethod
    def of(cls, model: Model, partition: Partition) -> Self:
        frame = pl.concat(partition.test, how="diagonal")
        return cls(model, training_rows(partition), frame, Rows.from_frame(frame, model.schema))

    def audit(self, metrics: Metrics) -> Metrics:
        schema, classes = self.model.schema, self._verdicts.classes[self._unseen]
        unseen = score_frames(schema, lambda _: classes, [self.frame.filter(self._unseen)], schema.label)
        return audit_of(metrics, unseen, telling_columns(self.training, self.test, schema))

    def scores(self) -> dict[str, Scores]:
        """Of all the test rows and, if that leaves any out, of those unseen in training."""
        groups = {"all test rows": self._scores}
        return groups if self._unseen.all() else groups | {"unseen rows": self._scores.take(self._unseen)}

    def novel(self) -> tuple[int, int]:
        """How many attacks, and how many benign rows, the novelty score alone flagged."""
        unknown = self._verdicts.unknown
        return int(unknown[self._scores.attack].sum()), int(unknown[self._scores.benign].sum())

    def embedding(self, finished: Finished) -> Embedding | None:
        """Rows by label, or else by verdict. Without labels to train on, a network has learned nothing to show."""
        setup, state, scores = finished.setup, finished.state, self._scores

        def embed(rows: Rows) -> Matrix:
            features = setup.encoder(state).encode(rows)
            return setup.learner.embed(setup.weights(state), features) if state["class_rows"].any() else features

        verdicts = pl.Series(["no label, passed", "no label, flagged"]).gather(scores.flagged.astype(np.uint8))
        wrong = np.where(scores.flagged, scores.benign, scores.attack)
        return embedding_of(self.test, self._labels.fill_null(verdicts), wrong, embed)

    @cached_property
    def _unseen(self) -> NDArray[np.bool_]:
        return is_unseen(self.test, self.training)

    @cached_property
    def _labels(self) -> pl.Series:
        blank = pl.repeat(None, self.frame.height, dtype=pl.String, eager=True)
        return self.frame.get_column(self.model.schema.label or "", default=blank)

    @cached_property
    def _verdicts(self) -> Verdicts:
        return self.model.decide(self.frame)

    @cached_property
    def _scores(self) -> Scores:
        schema, verdicts = self.model.schema, self._verdicts
        benign = self._labels.is_in(
            [name for name in self._labels.drop_nulls().unique() if is_benign_class(name, schema)]
        )
        sides = (side.fill_null(False).to_numpy() for side in (benign, ~benign))
        return Scores(verdicts.score, verdicts.attack, *sides)

"""What can be learned from a run's rows, where one machine holds them all."""

import numpy as np
import polars as pl

from fedids.detection.evaluation import score_frames
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model
from fedids.features.rows import Rows
from fedids.report.audit.checks import audit_of
from fedids.report.audit.leakage import telling
from fedids.report.audit.overlap import held_out_rows, is_unseen, training_rows
from fedids.report.embedding import Embedding, Matrix, embedding_of
from fedids.report.figures import Scores
from fedids.simulation.partition import Partition
from fedids.simulation.run import Finished
from fedids.storage.frames import Frames
from fedids.tables.labels import is_benign_class


class Inspection:
    """A model's verdicts on the test rows, beside the rows that it was trained on."""

    def __init__(self, model: Model, partition: Partition) -> None:
        self._schema = schema = model.schema
        self._training, self._test = training_rows(partition), held_out_rows(partition)
        self._unseen = is_unseen(self._test, self._training)
        self._judged = judged = pl.concat(_judged(model, frame) for frame in partition.test)
        labels = judged["label"]
        benign = labels.is_in([name for name in labels.drop_nulls().unique() if is_benign_class(name, schema)])
        sides = (side.fill_null(False).to_numpy() for side in (benign, ~benign))
        self._scores = Scores(judged["score"].to_numpy(), judged["attack"].to_numpy(), *sides)

    def audit(self, metrics: Metrics) -> Metrics:
        schema, judged = self._schema, Frames.of(self._judged.select("label", "class", "score").filter(self._unseen))
        unseen = score_frames(
            schema, lambda frame: (frame["class"].to_numpy(), frame["score"].to_numpy()), judged, "label"
        )
        return audit_of(metrics, unseen, telling(self._training, self._test, schema))

    def scores(self) -> dict[str, Scores]:
        """Of all the test rows and, if that leaves any out, of those unseen in training."""
        groups = {"all test rows": self._scores}
        return groups if self._unseen.all() else groups | {"unseen rows": self._scores.take(self._unseen)}

    def novel(self) -> tuple[int, int]:
        """How many attacks, and how many benign rows, the novelty score alone flagged."""
        unknown = self._judged["unknown"].to_numpy()
        return int(unknown[self._scores.attack].sum()), int(unknown[self._scores.benign].sum())

    def embedding(self, finished: Finished) -> Embedding | None:
        """Rows by label, or else by verdict. Without labels to train on, a network has learned nothing to show."""
        setup, state, scores = finished.setup, finished.state, self._scores

        def embed(rows: Rows) -> Matrix:
            return setup.classifier(state).embed(state, setup.encoder(state).encode(rows))

        verdicts = pl.Series(["no label, passed", "no label, flagged"]).gather(scores.flagged.astype(np.uint8))
        wrong = np.where(scores.flagged, scores.benign, scores.attack)
        return embedding_of(self._test, self._judged["label"].fill_null(verdicts), wrong, embed)


def _judged(model: Model, frame: pl.DataFrame) -> pl.DataFrame:
    """The little that is kept of each row of a conformed frame."""
    verdicts, blank = model.decide(frame), pl.repeat(None, frame.height, dtype=pl.String, eager=True)
    columns = {name: getattr(verdicts, name) for name in ("score", "attack", "unknown")}
    label = frame.get_column(model.schema.label or "", default=blank)
    return pl.DataFrame({**columns, "class": verdicts.classes.astype(np.int16), "label": label})

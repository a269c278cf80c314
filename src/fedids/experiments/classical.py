"""Classical learners from scikit-learn, fitted to all labelled rows in one place."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from fedids.features.encoder import Encoder, FeatureSettings
from fedids.features.profile import Profile
from fedids.features.rows import Rows
from fedids.tables.schema import Schema

_NEIGHBOURS = 5
_LEARNERS: dict[str, Callable[[int], Any]] = {
    # Without the penalty, a rare class's tiny curvature makes boosting diverge.
    "boosted-trees": lambda seed: HistGradientBoostingClassifier(
        l2_regularization=1.0, min_samples_leaf=1, early_stopping=False, random_state=seed
    ),
    "decision-tree": lambda seed: DecisionTreeClassifier(random_state=seed),
    "linear-svm": lambda seed: LinearSVC(dual=False, tol=1e-3, random_state=seed),
    "logistic-regression": lambda _: LogisticRegression(max_iter=1000),
}


@dataclass(frozen=True)
class Classical:
    """A fitted learner behind the same encoder as the networks'."""

    encoder: Encoder
    learner: Any

    @classmethod
    def fit(cls, name: str, rows: Rows, schema: Schema, settings: FeatureSettings, seed: int) -> Self:
        """Copies of a row become its weight, which is the same problem and far quicker; k-NN takes no weights."""
        profile = Profile(schema, settings)
        encoder = profile.encoder(profile.measure(rows))
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if name == "k-nn":
                learner = KNeighborsClassifier(min(_NEIGHBOURS, len(rows)), algorithm="brute")
                return cls(encoder, learner.fit(encoder.encode(rows), rows.labels))
            keys = rows.fingerprints() + rows.labels.astype(np.uint64)
            _, first, copies = np.unique(keys, return_index=True, return_counts=True)
            order = np.argsort(first)
            rows = rows.take(first[order])
            learner = _LEARNERS[name](seed % 2**32)
            return cls(encoder, learner.fit(encoder.encode(rows), rows.labels, sample_weight=copies[order]))

    def classify(self, frame: pl.DataFrame) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """For each row of a conformed frame, its class's position in the schema and a score for being an attack."""
        if frame.is_empty():
            return np.empty(0, np.intp), np.empty(0)
        rows = Rows.from_frame(frame, self.encoder.schema)
        _, first, copy_of = np.unique(rows.fingerprints(), return_index=True, return_inverse=True)
        features = self.encoder.encode(rows.take(first))
        with threadpool_limits(1):
            if hasattr(self.learner, "predict_proba"):
                beliefs = np.log(self.learner.predict_proba(features) + 1e-30)
            else:
                margins = self.learner.decision_function(features)
                beliefs = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
        is_benign = self.encoder.schema.is_benign[self.learner.classes_]
        attack, benign = (beliefs.max(axis=1, where=side, initial=beliefs.min()) for side in (~is_benign, is_benign))
        return self.learner.classes_[beliefs.argmax(axis=1)].astype(np.intp)[copy_of], (attack - benign)[copy_of]

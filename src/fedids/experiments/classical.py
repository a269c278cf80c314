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

    def classify(self, frame: pl.DataFrame) -> NDArray[np.intp]:
        """The class of each row of a conformed frame, as its position in the schema."""
        if frame.is_empty():
            return np.empty(0, np.intp)
        rows = Rows.from_frame(frame, self.encoder.schema)
        _, first, copy_of = np.unique(rows.fingerprints(), return_index=True, return_inverse=True)
        with threadpool_limits(1):
            return np.asarray(self.learner.predict(self.encoder.encode(rows.take(first)))[copy_of], np.intp)

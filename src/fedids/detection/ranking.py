"""Scores that need no threshold, ROC-AUC and PR-AUC, from counts that add across batches."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

_DROPPED_BITS = 10
"""Scores within about a ten-thousandth of each other count as equal, so memory does not grow with the rows."""


class Ranking:
    """How many rows of each label have each score."""

    def __init__(self) -> None:
        self._counts = pl.DataFrame(schema={"label": pl.String, "score": pl.Float32, "rows": pl.Int64})

    def add(self, labels: pl.Series, scores: NDArray[Any]) -> None:
        coarse = (scores.astype(np.float32).view(np.uint32) >> _DROPPED_BITS << _DROPPED_BITS).view(np.float32)
        batch = pl.DataFrame({"label": labels.cast(pl.String), "score": coarse, "rows": np.ones(len(coarse), np.int64)})
        self._counts = pl.concat([self._counts, batch.drop_nulls()]).group_by("label", "score").sum()

    def areas(self, benign: list[str]) -> dict[str, float | None]:
        """Of attack against benign; None without rows of both. PR-AUC is the average precision."""
        rows, is_benign = pl.col("rows"), pl.col("label").is_in(benign)
        by_score = self._counts.group_by("score").agg(
            benign=rows.filter(is_benign).sum(), attack=rows.filter(~is_benign).sum()
        )
        negatives, positives = by_score.sort("score", descending=True).drop("score").to_numpy().astype(float).T
        if not negatives.sum() or not positives.sum():
            return {"roc_auc": None, "pr_auc": None}
        false_alarms, caught = negatives.cumsum(), positives.cumsum()
        return {
            "roc_auc": float(negatives @ (caught - positives / 2) / (false_alarms[-1] * caught[-1])),
            "pr_auc": float(positives @ (caught / (caught + false_alarms)) / caught[-1]),
        }

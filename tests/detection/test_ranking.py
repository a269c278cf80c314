import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from fedids.detection.ranking import Ranking


@pytest.mark.parametrize("decimals", [0, 8])
def test_the_areas_are_scikit_learns_in_any_batches(decimals):
    random = np.random.default_rng(0)
    labels = random.choice(["idle", "busy", "dos"], 3000)
    scores, ranking = random.normal(labels == "dos").round(decimals), Ranking()
    for rows in np.array_split(np.arange(3000), 7):
        ranking.add(pl.Series(labels[rows]), scores[rows])
    ranking.add(pl.Series([None]), np.array([9.0]))
    expected = {
        "roc_auc": roc_auc_score(labels == "dos", scores),
        "pr_auc": average_precision_score(labels == "dos", scores),
    }
    assert ranking.areas(["idle", "busy"]) == pytest.approx(expected, abs=1e-4)
    assert ranking.areas([]) == Ranking().areas([]) == {"roc_auc": None, "pr_auc": None}

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.manifold import TSNE, trustworthiness

from fedids.report.charts import Axis
from fedids.report.embedding import tsne
from fedids.report.figures import Scores, detection_chart, learning_charts
from fedids.report.run import interval


def test_tsne_keeps_neighbours_as_well_as_the_exact_method():
    random = np.random.default_rng(0)
    points = random.normal(size=(150, 10)) + 4 * random.normal(size=(5, 10)).repeat(30, axis=0)
    reference = TSNE(method="exact", max_iter=400, random_state=0).fit_transform(points)
    assert trustworthiness(points, tsne(points)) > trustworthiness(points, reference) - 0.01
    assert (tsne(points) == tsne(points)).all()


@pytest.mark.parametrize("points", [np.zeros((25, 3)), np.arange(25.0)[:, None] * 1e15, np.eye(25) * 1e-20])
def test_tsne_of_degenerate_points_is_finite(points):
    assert np.isfinite(tsne(points)).all()


@given(st.floats(1e-9, 1), st.floats(1e-9, 1))
def test_an_axis_holds_its_range(one, other):
    low, high = sorted((one, other))
    for make in (Axis.linear, Axis.log, Axis.nines):
        axis = make("", low, high)
        assert min(axis.ticks) <= low * (1 + 1e-9)
        assert max(axis.ticks) >= min(high, 0.99999) * (1 - 1e-9)
        assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7
        assert axis.place([min(axis.ticks), max(axis.ticks), -1, 1e9]).tolist() == [0, 100, 0, 100]


def test_the_detection_curve_by_hand():
    score = np.array([1, 2, 3, 6, 2, 4, 5, 7, 9])
    benign = np.arange(9) < 4
    [line] = detection_chart({"rows": Scores(score, score > 3, benign, ~benign)}).series
    assert list(line.x) == [0, 0.25, 0.5, 0.75, 1]
    assert list(line.y) == pytest.approx([0.4, 0.8, 0.8, 1, 1])
    assert line.mark == (0.25, 0.8)


def test_validation_is_drawn_before_its_round_and_skipped_rounds_are_gaps():
    curves = {
        "training": {"loss": [0.9, None, 0.5], "accuracy": [0.0, None, 0.0]},
        "validation": {"loss": [1.1, None, 0.6], "accuracy": [None, None, None]},
    }
    charts = learning_charts(curves)
    assert list(charts) == ["loss"]
    assert [line.x for line in charts["loss"].series] == [[1, 3], [0, 2]]


@pytest.mark.parametrize(("count", "rows"), [(0, 10), (3, 2500), (40, 40)])
def test_the_interval_is_wilsons(count, rows):
    reference = stats.binomtest(count, rows).proportion_ci(method="wilson")
    assert interval(count / rows, rows) == pytest.approx(tuple(reference), abs=1e-4)

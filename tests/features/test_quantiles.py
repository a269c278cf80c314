import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedids.features.encoder import Encoder, FeatureSettings, signed_log
from fedids.features.quantiles import CELLS, PARTS, encoded_quantiles, histograms, log_moments, pooled
from fedids.tables.schema import Column, Schema

PLAIN_LOGS = Encoder(
    Schema(columns=(Column(name="x"),)),
    FeatureSettings(scaling="log-histogram"),
    np.zeros(1, np.float32),
    np.full(1, 0.1, np.float32),
)


def column(values):
    return np.array(values, np.float32)[:, None]


def quantiles(values, min_rows=1):
    """In the column's own units."""
    return PLAIN_LOGS.decode(encoded_quantiles(histograms(column(values)), PLAIN_LOGS, min_rows).T).ravel()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(2**-10, 2**40, width=32), st.sampled_from([1, -1]))
def test_a_value_lies_within_its_cell_which_is_narrow_above_zero(size, sign):
    low, high = quantiles([sign * size])[[0, -1]]
    assert low - 1e-3 * size <= sign * size <= high + 1e-3 * size
    assert high - low <= size * (0.13 if sign > 0 else 1.01)


def test_missing_values_are_not_counted_and_the_largest_are():
    assert histograms(column([np.nan, -np.nan, 0, -0.0, 3e38, -3e38])).sum() == 4


def test_the_moments_are_nearly_those_of_the_values():
    values = column(np.random.default_rng(0).lognormal(5, 2, 5000))
    found, logs = log_moments(histograms(values)), signed_log(values)
    assert found["present"] == 5000
    assert [found["logs"], found["log_squares"]] == pytest.approx([logs.sum(), np.square(logs).sum()], rel=0.002)


def test_a_value_that_most_rows_share_does_not_take_all_the_cuts():
    found = quantiles([0] * 9000 + list(range(1, 1001)))
    assert len(found) == PARTS + 1
    assert (np.diff(found) >= 0).all()
    assert np.mean(found >= 1) > 0.5


def test_the_ends_are_no_single_rows():
    found = quantiles([-5000, *range(100, 200), 7_000_000], min_rows=10)
    assert 100 <= found[0] < found[-1] <= 200


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e6, 1e6, width=32) | st.integers(0, 50), max_size=200), st.integers(1, 20))
def test_pooling_leaves_no_count_under_the_floor_and_moves_no_value_far(values, min_rows):
    exact = histograms(column(values))
    found = pooled(exact, min_rows)
    assert not ((found > 0) & (found < min_rows)).any()
    assert (found >= exact * (exact >= min_rows)).all()
    blocks = np.arange(0, CELLS, 64)
    left_out = np.add.reduceat(exact - found, blocks, axis=1)
    assert ((left_out >= 0) & (left_out < min_rows)).all()


def test_a_rare_value_leaves_no_trace_and_scattered_ones_are_counted_together():
    common = [0] * 50 + list(range(1000, 2000, 50))
    with_rare, without = (pooled(histograms(column(values)), 10) for values in ([*common, 3, 7e9], common))
    assert (with_rare == without).all()
    assert without.sum() > 60

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedids.privacy.disclosure import capped, coarse, rounded_moments, winsorised


@given(st.integers(0, 2**40))
def test_a_coarse_count_is_at_most_two_fifths_higher_and_stays_as_it_is(count):
    rough = coarse(count)
    assert count <= rough * (1 + 1e-9) <= max(8.01, 1.42 * count)
    assert (rough == 0) == (count == 0)
    assert coarse(rough) == rough


def test_capping_by_hand():
    assert capped(np.array([9.0, 1, 1, 0]), 2).tolist() == [2, 1, 1, 0]
    assert capped(np.array([9.0, 1, 1, 0]), 3).tolist() == [1, 1, 1, 0]
    assert not capped(np.array([9.0, 1, 1, 0]), 4).any()
    assert not capped(np.ones(3), 4).any()


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=40), st.integers(1, 12))
def test_weights_are_cut_as_far_as_needed_and_no_further(weights, rows):
    cut = capped(np.array(weights, float), rows)
    assert rows * cut.max() <= cut.sum() * (1 + 1e-9)
    assert cut.tolist() == weights or rows * cut.max() == pytest.approx(cut.sum())
    assert cut.any() == (np.count_nonzero(weights) >= rows)


def test_winsorising_hides_a_few_odd_values_and_leaves_ordinary_ones():
    ordinary = np.random.default_rng(0).normal(size=1000)
    assert np.array_equal(winsorised(ordinary, 10), ordinary)
    assert winsorised(np.r_[np.full(500, 3.0), np.arange(9) + 10], 10).tolist() == [3] * 509
    far, farther = (winsorised(np.r_[ordinary, value], 10) for value in (100, 1e9))
    assert far == pytest.approx(farther)


def test_rounded_moments_are_near_the_true_ones_and_do_not_give_a_row_by_subtraction():
    values = np.random.default_rng(0).normal(5, 3, (401, 200))
    (rows, sums, squares), (_, fewer, _) = (rounded_moments(part, 10, 0.01) for part in (values, values[1:]))
    assert sums / rows == pytest.approx(values.mean(axis=0), abs=0.51)
    assert squares / rows - (sums / rows) ** 2 == pytest.approx(values.var(axis=0), rel=0.1)
    assert np.median(np.abs(sums - fewer - values[0])) > 1.5
    exact = [rounded_moments(part, 1, 0.01)[1] for part in (values, values[1:])]
    assert exact[0] - exact[1] == pytest.approx(values[0])


def test_a_column_with_too_few_values_gives_nothing():
    values = np.ones((50, 2))
    values[9:, 1] = np.nan
    assert rounded_moments(values, 10, 0.01).T.tolist() == [[50, 50, 50], [0, 0, 0]]


def test_a_columns_moments_do_not_depend_on_the_columns_beside_it():
    random = np.random.default_rng(0)
    values = random.standard_cauchy((3000, 30)) * (random.random((3000, 30)) < random.random(30) ** 4)
    values[:40, ::3] = np.nan
    alone = [rounded_moments(column[~np.isnan(column), None], 10, 0.01) for column in values.T]
    assert np.array_equal(rounded_moments(values, 10, 0.01), np.hstack(alone))

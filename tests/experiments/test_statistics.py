import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedids.experiments.statistics import Difference, Spread


def test_spread_by_hand():
    assert str(Spread.of({0: 0.8, 1: 0.9, 2: 1.0})) == "90.00 ± 10.00"
    assert str(Spread.of({0: 0.8})) == "80.00"
    assert Spread.of({}) is None


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=2, max_size=8))
def test_difference_is_a_paired_t_test(pairs):
    ours, theirs = zip(*pairs, strict=True)
    difference = Difference.between(dict(enumerate(ours)), dict(enumerate(theirs)))
    if len({one - other for one, other in pairs}) == 1:
        assert difference.significant == (ours != theirs)
    else:
        test = stats.ttest_rel(ours, theirs)
        assert difference.mean + difference.margin == pytest.approx(test.confidence_interval().high, abs=1e-9)
        assert difference.significant == (test.pvalue < 0.05)


def test_pairing_finds_a_small_steady_gain_among_large_swings():
    reference = {0: 0.5, 1: 0.7, 2: 0.9}
    assert Difference.between({2: 0.911, 1: 0.709, 0: 0.51}, reference).verdict == "higher"
    assert Difference.between({0: 0.9, 1: 0.5, 2: 0.8}, reference).verdict == "within noise"
    assert Difference.between({0: 0.1 + 0.2, 1: 0.1 + 0.2}, {0: 0.3, 1: 0.3}).verdict == "within noise"
    assert Difference.between({0: 0.1, 7: 0.1}, reference).verdict == "one seed"

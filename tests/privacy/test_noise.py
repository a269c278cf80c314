import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from privacy.rig import Rig, assert_no_total
from scipy.stats import norm

from fedids.privacy.codec import Codec
from fedids.privacy.denoising import merged, non_negative, significant, spread
from fedids.privacy.layout import MAX_SITE_ROWS, counts
from fedids.privacy.noise import (
    LEAST_EPSILON,
    MOST_EPSILON,
    Budget,
    clipped,
    deviations,
    epsilon_of,
    fewest_honest,
    gaussian,
    noisy_counts,
    noisy_layout,
    noisy_sums,
    rho_of,
)

LAYOUT = noisy_layout(
    sums=noisy_sums(4000, sensitivity=100, weight=3),
    counts=noisy_counts(2, 2, cells=4, weight=1),
    scores=noisy_counts(3, weight=0.1, part="test"),
)
ZEROS = {"sums": np.zeros(4000), "counts": np.zeros((2, 2)), "scores": np.zeros(3)}


def budget(epsilon=3.0):
    return Budget.over([LAYOUT], epsilon, 1e-5)


@pytest.mark.parametrize("epsilon", [LEAST_EPSILON, 1, 3, 8, MOST_EPSILON])
@pytest.mark.parametrize("delta", [1e-12, 1e-5, 1e-2])
def test_the_budget_lies_between_the_textbook_bound_and_the_exact_gaussian(epsilon, delta):
    rho = rho_of(epsilon, delta)
    shift = math.sqrt(2 * rho)
    exact_delta = norm.cdf(shift / 2 - epsilon / shift) - math.exp(epsilon) * norm.cdf(-shift / 2 - epsilon / shift)
    assert exact_delta <= delta
    assert rho + 2 * math.sqrt(rho * math.log(1 / delta)) >= epsilon
    assert epsilon * 0.999 < epsilon_of(rho, delta) <= epsilon


@pytest.mark.parametrize("honest", [1, 5])
def test_the_noise_of_the_honest_sites_spends_the_budget_on_each_part_and_no_more(honest):
    shares = [budget().with_noise(ZEROS, LAYOUT, honest) for _ in range(honest)]
    total = {name: sum(share[name] for share in shares) for name in LAYOUT}
    noise = deviations(LAYOUT, total)
    assert total["sums"].std() == pytest.approx(noise["sums"], rel=0.08)
    cost = {name: gaussian(deviation).map(float(LAYOUT[name].sensitivity)) for name, deviation in noise.items()}
    for spent in (cost["sums"] + cost["counts"], cost["scores"]):
        assert 0.999 * rho_of(3) < spent <= rho_of(3)


def test_the_noise_comes_from_no_seed():
    drawn = []
    for _ in range(2):
        np.random.seed(0)
        random.seed(0)
        drawn.append(budget().with_noise(ZEROS, LAYOUT, 1)["sums"])
    assert abs(np.corrcoef(*drawn)[0, 1]) < 0.1


def test_no_share_is_so_narrow_that_shares_would_not_add_up_like_gaussians():
    layout = noisy_layout(sums=noisy_sums(4000, sensitivity=1, weight=1))
    share = Budget.over([layout], MOST_EPSILON, 1e-5).with_noise({"sums": np.zeros(4000)}, layout, 1000)
    assert share["sums"].std() > 3.5


@pytest.mark.parametrize("rows", [0, MAX_SITE_ROWS])
def test_the_lanes_hold_the_noise_exactly(rows):
    exact = {name: array + rows * math.floor(LAYOUT[name].sensitivity) for name, array in ZEROS.items()}
    share, codec = budget(LEAST_EPSILON).with_noise(exact, LAYOUT, 1), Codec(LAYOUT, 1000)
    decoded = codec.decode(codec.encode(share), 1)
    assert all(np.array_equal(decoded[name], share[name]) for name in ZEROS)
    assert share["sums"].min() < exact["sums"].min()


def test_nothing_leaves_without_a_sensitivity_or_before_it_is_rounded():
    with pytest.raises(ValueError, match="whole numbers"):
        budget().with_noise({**ZEROS, "scores": np.full(3, 0.5)}, LAYOUT, 1)
    with pytest.raises(ValueError, match="stated sensitivity"):
        budget().with_noise({**ZEROS, "rows": np.ones(1)}, {**LAYOUT, "rows": counts(1)}, 1)


@settings(derandomize=True, deadline=None)
@given(arrays(np.float64, (5, 7)), st.floats(1, 2000))
def test_a_clipped_row_is_whole_and_within_the_norm_whatever_it_held(vectors, bound):
    with np.errstate(all="ignore"):
        rows = clipped(vectors, bound)
    assert np.array_equal(rows, np.rint(rows))
    assert (np.square(rows).sum(axis=1) <= bound**2).all()


def test_a_short_row_is_kept_and_a_long_one_keeps_its_direction():
    assert clipped(np.array([[3, -4], [3000, -4000]]), 101).tolist() == [[3, -4], [60, -80]]


def test_noise_is_not_counted_on_from_one_site_or_from_those_that_may_collude():
    assert [fewest_honest(sites) for sites in (1, 2, 3, 4, 6, 7, 51)] == [1, 1, 2, 3, 5, 5, 35]
    assert all(fewest_honest(sites) <= fewest_honest(sites + 1) for sites in range(1, 1000))


def noisy_fleet():
    layout = {"sums": noisy_sums(2, sensitivity=1, weight=1)}
    return Rig(9, minimum=3, layout=layout, values={f"s{number}": {"sums": np.ones(2)} for number in range(9)})


def test_a_site_that_was_in_a_total_without_confirming_it_joins_no_other_group_for_that_step():
    rig = noisy_fleet()
    rig.lose({"s0": "confirm"})
    rig.assert_sum(rig.collect(sites=rig.sites[:5]), rig.sites[:5])
    rig.lose({})
    rig.restart("s0")
    outcome = rig.collect(sites=["s0", *rig.sites[5:]])
    rig.assert_sum(outcome, rig.sites[5:])
    assert outcome.left_out == {"s0": "refused: reopened"}


def test_a_noisy_sum_that_failed_is_taken_again_by_most_of_its_sites():
    rig = noisy_fleet()
    rig.lose(dict.fromkeys(rig.sites[:4], "mask"))
    assert_no_total(rig.collect())
    rig.lose({})
    rig.assert_sum(rig.collect(sites=rig.sites[2:]), rig.sites[2:])


def test_counts_that_noise_could_have_made_are_dropped():
    assert significant(np.array([-50, 39.0, 41.4]), 10).tolist() == [0, 0, 41]


def test_removing_negative_counts_adds_no_rows_to_empty_cells():
    assert non_negative(np.array([100.2, 3, -4, 2, -1])).tolist() == [100, 0, 0, 0, 0]
    assert non_negative(np.array([5.0, 0, 7])).tolist() == [5, 0, 7]


def test_wide_cells_keep_the_rows_of_their_narrow_ones():
    starts = np.array([0, 1, 4])
    assert spread(merged(np.array([1.0, 2, 0, 4, 8, 0]), starts), starts, 6).tolist() == [1, 2, 2, 2, 4, 4]

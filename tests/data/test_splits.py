import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedids.data.splits import hold_out, split_rows
from fedids.errors import FedidsError
from fedids.storage.frames import Frames

LABELS = np.repeat([0, 1, 2, 3, -1], [1000, 500, 2, 1, 50])
FRAME = Frames.of(pl.DataFrame({"Plant": ["Oslo", "oslo", None, "Lima"], "line": [2.0, 1.0, 2.0, 1.0]}))


def test_each_class_gives_its_share_and_a_lone_row_stays():
    kept, held = hold_out(LABELS, 0.2, seed=0)
    assert np.bincount(LABELS[held] + 1, minlength=5).tolist() == [10, 200, 100, 1, 0]
    assert sorted([*kept, *held]) == list(range(len(LABELS)))
    assert np.array_equal(held, hold_out(LABELS, 0.2, seed=0)[1])
    assert not np.array_equal(held, hold_out(LABELS, 0.2, seed=1)[1])
    assert not len(hold_out(LABELS, 0, seed=0)[1])


@given(
    st.lists(st.integers(-1, 3), min_size=12, max_size=60).map(np.array),
    st.sampled_from(["iid", "dirichlet:1e-6", "dirichlet:0.1", "Dirichlet:50"]),
    st.integers(1, 12),
    st.integers(0, 99),
)
def test_every_row_has_one_site_and_every_site_a_row(labels, split, sites, seed):
    rows = split_rows(FRAME, labels, split, sites, seed)
    assert list(rows) == [f"site-{site:02}" for site in range(1, sites + 1)]
    assert all(map(len, rows.values()))
    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(labels)))
    assert all(map(np.array_equal, rows.values(), split_rows(FRAME, labels, split, sites, seed).values()))


def test_a_small_alpha_gathers_a_class_at_few_sites():
    def largest_share(split):
        return max((LABELS[rows] == 0).sum() for rows in split_rows(FRAME, LABELS, split, None, 0).values()) / 1000

    assert largest_share("iid") < 0.13
    assert largest_share("dirichlet:100") < 0.16
    assert largest_share("dirichlet:0.01") > 0.5


@pytest.mark.parametrize(
    ("split", "sites"),
    [("by:plant", {"(missing)": [2], "Lima": [3], "Oslo": [0, 1]}), ("by:line", {"1": [1, 3], "2": [0, 2]})],
)
def test_a_column_names_the_sites(split, sites):
    assert {name: rows.tolist() for name, rows in split_rows(FRAME, np.zeros(4, int), split, None, 0).items()} == sites


@pytest.mark.parametrize(
    ("split", "sites", "message"),
    [
        ("iid", 5, r"more sites \(5\) than training rows \(4\)"),
        ("iid", 0, "at least 1"),
        ("random", 2, "not a split"),
        ("by:", 2, "not a split"),
        *[(f"dirichlet{alpha}", 2, "number above 0") for alpha in ("", ":0", ":-1", ":nan", ":inf", ":0,1")],
        ("by:plnat", None, "Did you mean 'Plant'"),
        ("by:line", 3, "makes 2 sites, not 3"),
    ],
)
def test_refusals(split, sites, message):
    with pytest.raises(FedidsError, match=message):
        split_rows(FRAME, np.zeros(4, int), split, sites, 0)

"""A deployed site refuses a recipe that would make its answers rest on a few rows."""

import pytest
from deploy.bench import SCHEMA, SITES

from fedids import FedidsError, Recipe
from fedids.deploy.limits import Limits
from fedids.training.plan import Plan, Setup

TOO_FEW = [
    ({"training.batch": 1, "training.steps": 1}, {"min_batch": 1, "min_draws": 1}),
    ({"training.batch": 1, "training.steps": 0, "averaging.balance": 0}, {"min_batch": 1}),
    ({"training.batch": 32, "training.steps": 1}, {"min_draws": 32}),
    ({"data.fraction": 0.001}, {"min_fraction": 0.001}),
    ({"min_rows": 1}, {"min_rows": 1}),
]


@pytest.mark.parametrize(("settings", "lowered"), TOO_FEW)
def test_a_floor_is_named_and_is_the_sites_own_to_lower(settings, lowered):
    plan = Plan("", Recipe().with_settings(settings), SCHEMA)
    with pytest.raises(FedidsError, match="--limit {}={}".format(*next(iter(lowered.items())))):
        Limits().check(plan)
    Limits.of(lowered).check(plan)


def test_a_site_can_raise_the_floor_on_rows():
    with pytest.raises(FedidsError, match="min_rows is 10, and this site requires 50"):
        Limits(min_rows=50).check(Plan("", Recipe(), SCHEMA))


@pytest.mark.parametrize("settings", [settings for settings, _ in TOO_FEW])
def test_sites_turn_such_a_run_down_before_they_read_a_row(bench, settings):
    bench.start(SITES)
    bench.plan(**settings)
    with pytest.raises(FedidsError, match="turned down"):
        bench.advance()
    assert not list(bench.folder.glob("kits/*/rows-*"))


def test_no_site_takes_a_contract_for_a_few_rows(bench):
    bench.start(SITES, willingness=10)
    bench.plan()
    plan = bench.setup.plan
    bench.setup = Setup(Plan(plan.run, plan.recipe, SCHEMA, menu=((0.05, 100.0),)))
    with pytest.raises(FedidsError, match="0 of 5 sites accept"):
        bench.advance()


def test_sites_grow_trees_only_where_their_owners_allow_it(bench):
    trees = {"features.scaling": "log-histogram", "trees.depth": 2, "trees.cuts": 8}
    with pytest.raises(FedidsError, match=r"can show where a single row lies.*--limit trees=30"):
        Limits().check(Plan("", Recipe(base="trees"), SCHEMA))
    bench.start(SITES)
    with pytest.raises(FedidsError, match="turned down"):
        bench.run_through(**trees)
    bench.start(SITES, limits=Limits(trees=4))
    assert bench.run_through("2" * 32, **trees) == list(SITES)
    assert b"TreeEnsembleRegressor" in bench.model()

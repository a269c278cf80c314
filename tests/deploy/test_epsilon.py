"""Deployed sites under differential privacy: what they accept, how much noise they add, and their ledgers."""

import pytest
from deploy.bench import SCHEMA, SITES, WaitedError
from samples import traffic_table

from fedids import FedidsError, Recipe
from fedids.deploy.limits import Limits
from fedids.federation.step import Schedule
from fedids.privacy.ledger import LEDGER_FILE, Ledger
from fedids.privacy.policy import Policy
from fedids.training.plan import Plan

TREES = {"features.scaling": "log-histogram", "trees.depth": 2, "trees.cuts": 4, "rounds": 2, "epsilon": 8}


def ledger(bench, name="a"):
    return Ledger(bench.folder / "kits" / name / LEDGER_FILE)


def test_a_site_takes_trees_under_a_real_guarantee_only():
    def plan(**settings):
        return Plan("", Recipe.load("trees").with_settings(settings), SCHEMA)

    Limits().check(plan(epsilon=10))
    for weak in (plan(epsilon=11), plan(epsilon=10, delta=0.01)):
        with pytest.raises(FedidsError, match="--limit trees="):
            Limits().check(weak)
        Limits(trees_epsilon=20).check(weak)


@pytest.mark.parametrize(
    ("privacy", "minimum", "honest"), [("masked", None, 2), ("masked", 5, 4), ("paillier", None, 2), ("none", 5, 1)]
)
def test_each_site_sizes_its_noise_by_its_own_policy(bench, privacy, minimum, honest):
    bench.start(SITES, policy=Policy(modes=(privacy,), min_contributors=minimum))
    assert bench.run_through(**TREES, privacy=privacy) == list(SITES)
    assert b"TreeEnsembleRegressor" in bench.model()
    [entry] = ledger(bench).runs()
    assert (entry.epsilon, entry.last.honest) == (8, honest)


def test_a_bound_turns_down_runs_without_noise_and_those_that_would_pass_it(bench, caplog):
    bench.start(SITES, epsilon=10)
    with pytest.raises(FedidsError, match="turned down"):
        bench.run_through()
    assert "requires differential privacy" in caplog.text
    assert bench.run_through("2" * 32, **TREES) == list(SITES)
    bench.start(SITES, epsilon=10)
    with pytest.raises(FedidsError, match="turned down"):
        bench.run_through("3" * 32, **TREES)
    assert "from 8 to 12.2" in caplog.text
    assert bench.run_through("4" * 32, **TREES | {"epsilon": 4}) == list(SITES)
    assert 9 < ledger(bench).spent() <= 10


def test_a_server_that_goes_back_gets_the_same_total_or_none(bench):
    bench.start(SITES, policy=Policy(modes=("none",)))
    bench.plan(**TREES, privacy="none")
    checkpoints = [bench.checkpoint]
    for step in (1, 2):
        bench.advance(step)
        checkpoints.append(bench.checkpoint)
    bench.start(SITES, policy=Policy(modes=("none",)))
    bench.checkpoint = checkpoints[0]
    with pytest.raises(WaitedError, match="reopened"):
        bench.advance(1)
    answer = ledger(bench).runs()[0].answer
    bench.checkpoint = checkpoints[1]
    assert len(bench.advance(2)[-1].contributors) == len(SITES)
    assert ledger(bench).runs()[0].answer == answer


def test_a_site_with_one_row_adds_its_noise_like_any_other(bench):
    traffic_table(1).write_csv(bench.folder / "a.csv")
    bench.start(SITES, policy=Policy(modes=("none",)))
    bench.plan(**TREES, privacy="none")
    assert all("a" in record.contributors for record in bench.advance())


def test_zeros_do_not_make_up_the_sites_that_the_noise_is_sized_for(bench, monkeypatch):
    contribute = Schedule.contribute

    def failing_at_one(schedule, number, state, party, *rest):
        if party == "e":
            raise MemoryError
        return contribute(schedule, number, state, party, *rest)

    monkeypatch.setattr(Schedule, "contribute", failing_at_one)
    monkeypatch.setattr(Policy, "fewest_participants", lambda *_: len(SITES))  # as a majority of nine would be
    bench.start(SITES)
    bench.plan(**TREES)
    assert not bench.advance(1)[0].contributors

"""What every step owes the protocol. A new step is covered once some run in RUNS lists it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import traffic_table

from fedids import Recipe
from fedids.data.site_data import SiteData
from fedids.data.sources import Sources
from fedids.features.rows import Rows
from fedids.federation.step import State, Step
from fedids.models.family import Round
from fedids.models.trees.rounds import TreeRound
from fedids.simulation.partition import load_partition
from fedids.training.loop import schedule_of
from fedids.training.plan import Plan, Setup
from fedids.training.steps.novelty import NoveltyStep

# A round is linear in a site's rows only if it is one step on all of them.
ONE_STEP = {
    "rounds": 2,
    "network.hidden": [8],
    "training.steps": 0,
    "training.batch": 100_000,
    "training.max_gradient": 0,
    "averaging.balance": 0,
}
TABLES = [traffic_table(), traffic_table(seed=1), traffic_table(seed=2).drop("label")]
LOGS = [Path(__file__).parents[1] / f"stored/inputs/{site}.conn.log.gz" for site in ("assembly", "warehouse")]
BEHAVIOURS = [frozenset({"local modbus read"}), frozenset({"internet ntp connect"})]
RUNS = {
    "labels at some sites": (Sources(TABLES), {}),
    "no labels": (Sources(TABLES, label="none"), {}),
    "flows": (Sources(LOGS), {}),
    "min-max": (Sources(TABLES), {"features.scaling": "min-max", "features.min_correlation": 0.1}),
    "trees": (Sources(TABLES), {"features.scaling": "log-histogram", "trees.depth": 2, "trees.cuts": 8}),
    "rows at the coordinator": (Sources(TABLES[:2], coordinator_data=TABLES[0]), {}),
    "training at the coordinator": (Sources(TABLES[:2], coordinator_data=TABLES[0]), {"coordinator.epochs": 1}),
}


def walk(sources, settings, min_rows):
    """The schedule, the sites' data, and each step that is needed with the state before it and the sites' shares."""
    recipe = Recipe().with_settings(ONE_STEP | settings | {"min_rows": min_rows})
    partition = load_partition(sources, recipe)
    if partition.schema.name == "flows":
        own = zip(partition.sites.items(), BEHAVIOURS, strict=True)
        partition = replace(partition, sites={name: replace(data, behaviours=has) for (name, data), has in own})
    plan, own = Plan("run", recipe, partition.schema), partition.coordinator
    theirs, schedule = schedule_of(Setup(plan)), schedule_of(Setup(plan, coordinator_data=own))
    state, turns = State(), []
    for number, step in enumerate(schedule.steps):
        shares = [theirs.contribute(number, state, name, data) for name, data in partition.sites.items()]
        if step.is_needed(state):
            turns.append((number, state, [share for share in shares if share]))
        state = schedule.advance(number, state, *shares, own and schedule.contribute(number, state, "own", own))
    return theirs, schedule, list(partition.sites.values()), turns


@pytest.fixture(scope="module")
def runs():
    return {name: walk(*run, Recipe().min_rows) for name, run in RUNS.items()}


@pytest.fixture(params=RUNS)
def run(request, runs):
    return runs[request.param]


def kinds(base):
    return {kind for child in base.__subclasses__() for kind in (child, *kinds(child))}


def as_bytes(arrays):
    return {name: array.tobytes() for name, array in (arrays or {}).items()}


def test_the_runs_take_every_kind_of_step(runs):
    taken = {type(own.steps[number]) for _, own, _, turns in runs.values() for number, _, shares in turns if shares}
    # Those with noise owe other things, which test_noisy.py checks.
    exact = {kind for kind in kinds(Step) if kind.__module__.startswith("fedids") and "noisy" not in kind.__module__}
    assert taken == exact - {Round, TreeRound, NoveltyStep}


def test_shares_keep_within_the_layout(run):
    _, schedule, _, turns = run
    for number, _, shares in turns:
        layout = schedule.steps[number].layout()
        for share in shares:
            assert {name: array.shape for name, array in share.items()} == {name: layout[name].shape for name in layout}
            for name, field in layout.items():
                assert np.all((share[name] >= -field.bound * field.signed) & (share[name] <= field.bound)), name


@pytest.mark.parametrize("name", RUNS)
def test_without_a_floor_shares_add_up_to_that_of_the_pooled_rows(name):
    schedule, _, sites, turns = walk(*RUNS[name], min_rows=1)
    parts = ("training", "validation", "test")
    pool = SiteData(*(Rows.concatenate([getattr(site, part) for site in sites]) for part in parts))
    pool = replace(pool, behaviours=frozenset().union(*BEHAVIOURS))
    for number, state, shares in turns:
        pooled = schedule.contribute(number, state, "pool", pool)
        assert bool(pooled) == bool(shares)
        # The first two count sites, and not rows. Each site rounds the last.
        for array in set(pooled or ()) - {"parties", "site_thresholds", "sample_moments"}:
            total = sum(share[array] for share in shares)
            np.testing.assert_allclose(total, pooled[array], rtol=1e-4, atol=1e-5, err_msg=f"{number} {array}")


def test_a_total_of_zeros_leaves_a_state_from_which_the_run_can_end(run):
    theirs, schedule, sites, turns = run
    for empty, state, _ in turns:
        for number in range(empty, len(schedule.steps)):
            share = None if number == empty else theirs.contribute(number, state, "site", sites[0])
            state = schedule.advance(number, state, share)
            assert all(np.isfinite(array).all() for array in state.arrays.values()), (empty, number)


def test_a_site_without_rows_has_nothing_to_add(run):
    schedule, _, sites, turns = run
    nothing = SiteData(*[sites[0].training.take(slice(0))] * 3)
    assert all(schedule.contribute(number, state, "site", nothing) is None for number, state, _ in turns)


def test_a_step_changes_nothing_and_needs_nothing_that_is_not_sent(run):
    theirs, schedule, sites, turns = run
    for number, state, shares in turns:
        before = as_bytes(state.arrays)
        sent = schedule.sent(number, state)
        first, second = (theirs.contribute(number, given, "site", sites[0]) for given in (state, sent))
        assert as_bytes(first) == as_bytes(second)
        first, second = (schedule.advance(number, state, *shares).arrays for _ in range(2))
        assert as_bytes(first) == as_bytes(second)
        assert as_bytes(state.arrays) == before

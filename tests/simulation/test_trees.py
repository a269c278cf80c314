import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from samples import model_bytes, traffic_table

import fedids
from fedids import FedidsError, Recipe
from fedids.data.site_data import SiteData
from fedids.data.sources import Sources
from fedids.federation.step import State
from fedids.models.trees.cuts import Cuts
from fedids.models.trees.forest import NO_SPLIT, Forest, Tree
from fedids.models.trees.rounds import SplitStep
from fedids.simulation import run as simulation
from fedids.simulation.partition import load_partition
from fedids.training.loop import schedule_of
from fedids.training.plan import Plan, Setup

SMALL = {"rounds": 4, "trees.depth": 3, "trees.cuts": 16}


def overlapping_table(rows=3000, seed=0):
    """A tenth of the labels are wrong and some numbers are missing, so that the trees never finish."""
    table, random = traffic_table(rows, seed), np.random.default_rng(seed)
    label = pl.when(pl.Series(random.random(rows) < 0.1)).then(pl.col("label").shuffle(seed)).otherwise("label")
    return table.with_columns(label=label, jitter=pl.when(pl.Series(random.random(rows) < 0.9)).then("jitter"))


def train(data, out, settings=None, **options):
    return fedids.train(data, out, recipe="trees", settings=SMALL | (settings or {}), workers=1, **options)


def states(recipe, schema, sites):
    """Each step, with the state before it. The last state has no step."""
    schedule, state = schedule_of(Setup(Plan("run", recipe, schema))), State()
    for number, step in enumerate(schedule.steps):
        yield step, state
        state = schedule.advance(number, state, *(schedule.contribute(number, state, "site", site) for site in sites))
    yield None, state


@pytest.fixture(scope="module")
def pooled():
    recipe = Recipe(base="trees").with_settings(SMALL | {"data.sites": 1, "trees.depth": 5, "novelty": False})
    partition = load_partition(Sources(overlapping_table()), recipe)
    return recipe, partition.schema, list(partition.sites.values())


def test_one_site_and_a_hundred_skewed_ones_grow_the_same_trees(pooled):
    recipe, schema, [whole] = pooled
    order, nothing = np.lexsort((whole.training.numbers[:, 0], whole.training.labels)), whole.test
    ends = [0, 1, 3, *np.sort(np.random.default_rng(0).choice(np.arange(4, len(order)), 97, replace=False)), None]
    sites = [SiteData(whole.training.take(order[first:end]), nothing, nothing) for first, end in pairwise(ends)]
    one, many = (list(states(recipe, schema, fleet))[-1][1][Forest] for fleet in ([replace(whole)], sites))
    assert len(sites) == 100
    assert np.sum(one.forest_thresholds < NO_SPLIT) > 30
    assert [array.tobytes() for array in vars(one).values()] == [array.tobytes() for array in vars(many).values()]


def test_no_node_below_the_floor_is_asked_about_or_made_a_leaf(pooled):
    recipe, schema, [whole] = pooled
    recipe, closed = recipe.with_settings({"min_rows": 60}), 0
    for step, state in states(recipe, schema, [whole]):
        if isinstance(step, SplitStep):
            features = step.family.gradients(state, whole).features
            rows = np.bincount(state[Tree].places(features, step.level), minlength=2**step.level)
            assert (rows[state[Cuts].open_nodes] >= 120).all()
            assert (rows[rows > 0] >= 60).all()
            closed += np.count_nonzero(rows) - len(state[Cuts].open_nodes)
    assert closed


def test_trees_name_attacks_with_reasons_and_keep_the_budget(tmp_path):
    run = train(traffic_table(12_000), tmp_path, {"rounds": 8}, sites=3)
    fresh = traffic_table(5000, seed=1)
    verdicts, is_attack = run.detector.predict(fresh), fresh["label"] != "benign"
    assert (verdicts["class"] == fresh["label"]).filter(is_attack).mean() > 0.99
    assert verdicts["reasons"].filter(is_attack).null_count() < 10
    assert (verdicts["verdict"] == "attack").filter(~is_attack).mean() < 0.02
    assert run.metrics["federation"]["rounds"] == len(run.metrics["curves"]["training"]["loss"]) == 8


def test_the_three_modes_and_a_resumed_run_give_the_same_model(tmp_path, monkeypatch):
    def stop(what, done, total):
        if what == "split" and done == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(simulation, "issue_keys", partial(simulation.issue_keys, paillier_bits=512))
    table = overlapping_table(600)
    runs = [train(table, tmp_path / mode, sites=3, privacy=mode) for mode in ("masked", "paillier", "none")]
    with pytest.raises(KeyboardInterrupt):
        train(table, tmp_path / "resumed", sites=3, progress=stop)
    runs.append(train(table, tmp_path / "resumed", sites=3, resume=True))
    assert len({model_bytes(run) for run in runs}) == 1


def test_a_contract_pays_by_the_tree(tmp_path):
    sites = {name: overlapping_table(900, seed) for seed, name in enumerate("abc")}
    offer = {"contracts": {"willingness": [5, 10], "share": [1, 1]}, "willingness": dict.fromkeys(sites, 10)}
    ledger = train(sites, tmp_path, {"contracts.rows_per_unit": 10}, **offer).path / "ledger.json"
    assert [site["rounds_delivered"] for site in json.loads(ledger.read_text())["sites"].values()] == [4, 4, 4]


def test_labels_on_a_few_attacks_alone_teach_trees_without_false_alarms(tmp_path):
    table = traffic_table(9000)
    few = table.filter(label="scan").head(40)
    normal = table.filter(label="benign").with_columns(label=pl.lit(None, pl.String))
    sites = {"a": pl.concat([normal[:2500], few]), "b": normal[2500:]}
    fresh = traffic_table(3000, seed=1)
    classes = train(sites, tmp_path, {"rounds": 8}, benign=["benign"]).detector.predict(fresh)["class"]
    assert (classes.filter(fresh["label"] == "scan") == "scan").mean() > 0.9
    assert (classes.filter(fresh["label"] == "benign") != "benign").mean() < 0.02


def test_trees_need_no_pytorch(tmp_path):
    traffic_table().write_csv(tmp_path / "table.csv")
    code = "import sys, fedids; "
    code += f"fedids.train('table.csv', 'run', recipe='trees', settings={SMALL}, sites=2, workers=1); "
    code += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "run/model.onnx").exists()


def test_what_trees_cannot_use_is_refused(tmp_path):
    with pytest.raises(FedidsError, match="grows trees, on the CPU"):
        train(traffic_table(), tmp_path, sites=2, device="cuda")
    with pytest.raises(FedidsError, match="log-histogram"):
        Recipe(base="trees").with_settings({"features.scaling": "min-max"})

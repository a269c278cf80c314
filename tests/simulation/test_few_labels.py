"""Few or biased labels must not cost any site its false-alarm budget."""

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from samples import model_bytes, quick_train, traffic_table

import fedids
from fedids.data.synthetic import write_fleet

IS_ATTACK = pl.col("label") != "benign"
IS_MODBUS = (pl.col("dst_port") == 502) & ~IS_ATTACK
ROW = pl.int_range(pl.len())
BRIEF = {"rounds": 10, "training.steps": 20, "training.batch": 64, "network.hidden": [32]}
FRESH = traffic_table(5000, seed=1)


def keeping(frame, labelled):
    return frame.with_columns(label=pl.when(labelled).then("label"))


def flagged(run, frame):
    return (run.detector.predict(frame)["verdict"] == "attack").mean()


def classified(run, frame):
    return (run.detector.predict(frame)["class"] == "attack").mean()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    fleet = write_fleet(tmp_path_factory.mktemp("logs"), 0)
    return {path.name: fedids.read(path) for path in fleet.sites}, fedids.read(fleet.fresh_labelled)


@pytest.mark.parametrize("modbus_flows", [0, 30, 10_000])
def test_the_demos_attacks_and_some_modbus_flows_keep_the_budget_and_name_the_attacks(demo, tmp_path, modbus_flows):
    logs, fresh = demo
    labelled = IS_ATTACK | IS_MODBUS & (IS_MODBUS.cum_sum() <= modbus_flows)
    run = quick_train({name: keeping(log, labelled) for name, log in logs.items()}, tmp_path, BRIEF)
    assert run.metrics["federation"]["privacy"] == "masked"
    assert run.metrics["over_budget"] == {"fleet": False, "sites": []}
    assert min(site["checked"] for site in run.metrics["sites"].values()) > 500
    classes = run.detector.evaluate(fresh)["classes"]
    assert classes["benign"]["recall"] > 0.985
    assert min(classes[name]["recall"] for name in ("port-scan", "syn-flood", "ssh-guessing")) > 0.9


def test_forty_labels_at_one_plant_cost_the_others_nothing(real_data, tmp_path):
    folder = real_data / "sites"
    logs = {name: fedids.read(folder / name / "learn") for name in ("modbus", "s7-lab", "s7-line")}
    is_poll = pl.col("dst_port") == 502
    label = pl.when(ROW.over(is_poll) < 20).then(pl.when(is_poll).then(pl.lit("benign")).otherwise(pl.lit("attack")))
    labelled = logs | {"modbus": logs["modbus"].with_columns(label=label)}
    without = quick_train(logs, tmp_path / "without", BRIEF, label="none")
    harmed = quick_train(labelled, tmp_path / "mixed", BRIEF | {"unlabelled": "mixed"})
    run = quick_train(labelled, tmp_path / "with", BRIEF)
    later = {name: fedids.read(folder / name / "normal") for name in logs}
    assert flagged(harmed, later["s7-lab"]) > 0.5
    for name, flows in later.items():
        assert flagged(run, flows) <= flagged(without, flows) + 0.01, name


@settings(max_examples=12, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10_000),
    attacks=st.sampled_from([40, 5, 1]),
    benign=st.sampled_from([0, 3, 30, 200]),
    attack_is_a_habit=st.booleans(),
)
def test_sparse_biased_labels_of_a_table_keep_the_classifier_within_its_budget_at_every_site(
    tmp_path_factory, seed, attacks, benign, attack_is_a_habit
):
    """Each site has a habit of its own. One labels a few rows, and its attack may be the small site's very habit."""
    random, sizes = np.random.default_rng(seed), {"labelling": 1500, "large": 3000, "small": 120}
    habits = dict(zip([*sizes, "attack"], random.normal(0, 3, (4, 5)), strict=True))

    def rows(habit, count, label=None):
        numbers = np.exp(5 + habits[habit] + random.normal(0, 0.5, (count, 5)))
        return pl.DataFrame(numbers, list("abcde")).with_columns(label=pl.lit(label, pl.String))

    sites = {name: rows(name, count) for name, count in sizes.items()}
    marked = rows("small" if attack_is_a_habit else "attack", attacks, "attack")
    sites["labelling"] = pl.concat([sites["labelling"], marked, rows("labelling", benign, "benign")])
    # With labels or without, the trim would take so small and distinct a site for an attack.
    run = quick_train(sites, tmp_path_factory.mktemp("run"), {"trim": False}, seed=seed)
    for name, count in sizes.items():
        assert classified(run, rows(name, 2000)) <= 0.005 + 5 / count, name  # n rows vouch for no rate below 1 / n


@settings(max_examples=6, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(
    labelling=st.integers(0, 2),
    attack_port=st.sampled_from([1883, 502, 123, 443]),
    attacks=st.integers(1, 300),
    benign=st.sampled_from([0, 30]),
)
def test_sparse_biased_labels_of_traffic_do_so_too_even_when_they_are_wrong(
    demo, tmp_path_factory, labelling, attack_port, attacks, benign
):
    """One site calls some flows of an everyday service attacks. Three hours are learned, and three judged."""
    normal = [log.filter(~IS_ATTACK) for log in demo[0].values()]
    sites = [keeping(log.head(log.height // 2), pl.lit(False)) for log in normal]
    is_marked = (pl.col("dst_port") == attack_port) & (ROW.over("dst_port") < attacks)
    label = pl.when(is_marked).then(pl.lit("attack")).when(benign > ROW).then(pl.lit("benign"))
    sites[labelling] = sites[labelling].with_columns(label=label)
    run = quick_train(sites, tmp_path_factory.mktemp("run"))
    for number, log in enumerate(normal):
        # Where the labels contradict a site's own traffic, they may win.
        assert number == labelling or classified(run, log.tail(log.height // 2)) <= 0.01


def test_a_random_sample_of_labels_keeps_the_attacks_among_the_rest_out_of_normal(tmp_path):
    sample = keeping(traffic_table(6000), ROW < 300)
    run = quick_train(sample, tmp_path / "auto")
    assert model_bytes(run) == model_bytes(quick_train(sample, tmp_path / "mixed", {"unlabelled": "mixed"}))
    assert run.detector.evaluate(FRESH)["accuracy"] > 0.97
    told = quick_train(sample, tmp_path / "normal", {"unlabelled": "normal"})
    assert flagged(told, FRESH.filter(IS_ATTACK)) < 0.5


def test_many_labels_find_their_attack_among_another_sites_unlabelled_flows(demo, tmp_path):
    logs, fresh = demo
    guessed = logs["synthetic-waterworks.conn.log"]
    run = quick_train({"labelled": guessed, "infected": keeping(guessed, pl.lit(False))}, tmp_path, BRIEF)
    assert 100 <= run.metrics["budget"]["left_out_rows"] <= 300  # one bout of three, and part of the second
    assert run.detector.evaluate(fresh)["classes"]["ssh-guessing"]["recall"] > 0.9


@pytest.mark.parametrize(
    "changes", [{}, {"training.steps": 0, "training.epochs": 3, "averaging.balance": 0}], ids=["steps", "epochs"]
)
def test_a_table_may_have_labels_for_attacks_alone(tmp_path, changes):
    table = keeping(traffic_table(3000), IS_ATTACK)
    with pytest.raises(fedids.FedidsError, match="--benign normal"):
        quick_train(table, tmp_path)
    run = quick_train(table, tmp_path, changes, benign="normal")
    assert run.detector.evaluate(FRESH, benign="benign")["accuracy"] > 0.97


def test_unlabelled_rows_leave_several_benign_classes_apart(tmp_path):
    table = traffic_table(6000)
    table = keeping(table, (pl.col("label") == "scan") | (ROW < 100))
    run = quick_train(table, tmp_path, BRIEF | {"trim": False}, benign=["benign", "flood"])
    assert run.metrics["budget"]["covers_unlabelled"]
    assert run.detector.evaluate(FRESH)["accuracy"] > 0.97


def test_a_run_is_over_budget_if_its_unlabelled_rows_are_whatever_the_labelled_ones_say(tmp_path):
    normal = traffic_table(3000).filter(~IS_ATTACK)
    later = pl.concat([normal.head(30), keeping(normal.tail(300), pl.lit(False)).with_columns(jitter=pl.lit(90.0))])
    table = pl.concat([keeping(normal, ROW < 30), traffic_table(200, 2).filter(IS_ATTACK)])
    run = quick_train(table, tmp_path, test=later)
    assert run.metrics["binary"]["false_alarm_rate"] < 0.05
    assert run.metrics["over_budget"]["fleet"]


def test_the_three_privacy_modes_give_one_model(tmp_path):
    table = keeping(traffic_table(900), IS_ATTACK | (ROW < 20))
    models = {
        model_bytes(quick_train(table, tmp_path / mode, {"rounds": 1}, privacy=mode))
        for mode in ("none", "masked", "paillier")
    }
    assert len(models) == 1

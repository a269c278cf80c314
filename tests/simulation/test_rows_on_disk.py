"""Runs whose rows are on disk, and runs that take them a few at a time."""

import logging
import multiprocessing
import resource
from functools import partial

import numpy as np
import polars as pl
import pytest
from samples import QUICK, model_bytes, traffic_table

import fedids
from fedids import FedidsError, Recipe
from fedids.data.sources import Sources
from fedids.data.synthetic import write_fleet
from fedids.features.encoder import Encoder
from fedids.simulation.partition import load_partition
from fedids.storage import arrays, scratch
from fedids.tables import delimited
from fedids.training.checkpoint import Checkpoint

BATCH_ROWS = 400
TREES = {"rounds": 3, "trees.depth": 3, "trees.cuts": 16}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    traffic_table(6000).write_csv(folder / "table.csv")
    return {"table": folder / "table.csv", "flows": write_fleet(folder / "fleet", seed=0).fresh}


@pytest.fixture
def shrink(monkeypatch):
    """Leaves no room in memory and, if asked, makes batches small. Gives the heights of all that is then encoded."""

    def apply(*, batches):
        monkeypatch.setattr(scratch, "MEMORY_BYTES", 0)
        heights, encode = [], Encoder.encode
        monkeypatch.setattr(Encoder, "encode", lambda self, rows: heights.append(len(rows)) or encode(self, rows))
        if batches:
            monkeypatch.setattr(arrays, "BATCH_ROWS", BATCH_ROWS)
            monkeypatch.setattr(delimited, "BLOCK_BYTES", 10_000)
        return heights

    return apply


@pytest.mark.parametrize("kind", ["table", "flows"])
def test_rows_on_disk_give_the_same_model_in_workers_too_and_are_removed(inputs, shrink, tmp_path, kind):
    in_memory, on_disk = fedids.train(inputs[kind], tmp_path / "a", settings=QUICK, sites=2, workers=1), []
    shrink(batches=False)

    def look(*_):
        on_disk.extend(tmp_path.glob("b/.scratch-*/*"))

    run = fedids.train(inputs[kind], tmp_path / "b", settings=QUICK, sites=2, workers=2, progress=look)
    assert model_bytes(run) == model_bytes(in_memory)
    assert len({file.parent for file in on_disk}) == 2
    assert not list(tmp_path.glob("b/.scratch-*"))


def test_a_worker_whose_disk_is_full_ends_the_run_which_can_then_be_resumed(inputs, shrink, tmp_path):
    def fill(*_):
        for worker in multiprocessing.active_children():
            resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))

    train, _ = partial(fedids.train, inputs["table"], settings=QUICK, sites=2), shrink(batches=False)
    with pytest.raises(FedidsError, match="Cannot keep rows on disk"):
        train(tmp_path / "a", workers=2, progress=fill)
    assert not list(tmp_path.glob("a/.scratch-*"))
    assert model_bytes(train(tmp_path / "a", workers=1, resume=True)) == model_bytes(train(tmp_path / "b", workers=1))


def test_small_batches_give_the_same_trees_scores_and_audit(inputs, shrink, tmp_path):
    def train(name):
        return fedids.train(
            inputs["table"], tmp_path / name, recipe="trees", settings=TREES | {"novelty": False}, sites=2, workers=1
        )

    whole, heights = train("whole"), shrink(batches=True)
    parted = train("parted")
    assert model_bytes(parted) == model_bytes(whole)
    assert [parted.metrics[name] for name in ("confusion", "audit", "sites")] == [
        whole.metrics[name] for name in ("confusion", "audit", "sites")
    ]
    assert max(heights) <= BATCH_ROWS
    assert len({Checkpoint.load(run.path / "checkpoint.safetensors").history.inputs for run in (whole, parted)}) == 1


@pytest.mark.parametrize("label", ["label", "none"])
def test_without_a_floor_small_batches_give_the_same_thresholds(inputs, shrink, tmp_path, label):
    def train(name):
        return fedids.train(inputs["table"], tmp_path / name, settings=QUICK | {"min_rows": 1}, label=label, sites=1)

    whole, heights = train("whole"), shrink(batches=True)
    parted = train("parted")
    assert max(heights) <= BATCH_ROWS
    assert parted.metrics["budget"] == pytest.approx(whole.metrics["budget"])
    rules = [run.detector.model.rule for run in (whole, parted)]
    np.testing.assert_allclose(*(rule.baseline.mean for rule in rules), atol=2e-3)


def test_flows_are_counted_and_their_bursts_found_across_batches(inputs, shrink, tmp_path, caplog):
    recipe = Recipe().with_settings({"data.sites": 1})
    flows = fedids.read(inputs["flows"]).filter(pl.col("duration_s") < 30, ~pl.col("continued"))
    whole = load_partition(Sources(flows), recipe)
    shrink(batches=True)
    with scratch.Scratch(tmp_path) as room:
        assert load_partition(Sources(flows, scratch=room), recipe).digest() == whole.digest()
    first, second = (record.message for record in caplog.records if "look like a scan" in record.message)
    assert first == second


def test_a_sample_loses_no_class_or_category_and_still_finds_ids(shrink, tmp_path):
    rows, row = 30_000, pl.int_range(pl.len())
    table = traffic_table(rows).with_columns(
        label=pl.when(row.is_in([17_000, 29_000])).then(pl.lit("worm")).otherwise("label"),
        proto=pl.when(row.is_in([9000, 9001, 9002])).then(pl.lit("sctp")).otherwise("proto"),
        seldom=pl.when(row.is_in([20_000, 20_001, 20_002])).then(0.5),
        bytes=pl.when(row.is_between(12_000, 12_450))
        .then(pl.lit("offline"))
        .otherwise(pl.col("bytes").cast(pl.String)),
        ticket=np.random.default_rng(0).permutation(rows),
    )
    table.write_csv(tmp_path / "table.csv")
    whole = load_partition(Sources(tmp_path / "table.csv"), Recipe())
    shrink(batches=True)
    parted = load_partition(Sources(tmp_path / "table.csv"), Recipe())
    assert (parted.schema, parted.left_out, parted.digest()) == (whole.schema, whole.left_out, whole.digest())
    assert "worm" in whole.schema.classes
    assert [column.name for column in whole.schema.numbers] == ["bytes", "packets", "jitter", "seldom"]
    assert "ticket" in whole.left_out


@pytest.mark.parametrize("kind", ["table", "flows"])
def test_calibrating_from_small_batches_gives_the_same_rule(inputs, shrink, tmp_path, caplog, kind):
    caplog.set_level(logging.INFO)
    data = (
        inputs[kind]
        if kind == "table"
        else fedids.read(inputs[kind]).filter(pl.col("duration_s") < 30, ~pl.col("continued"))
    )
    detector, rules, said = fedids.train(data, tmp_path, settings=QUICK, sites=1).detector, [], []
    for _ in range(2):
        caplog.clear()
        rules.append(detector.calibrate(data, flagged="attack").model.rule)
        said.append([message for message in caplog.messages if "flags" in message])
        shrink(batches=True)
    assert said[0] == said[1] != []
    assert len({(rule.margin_threshold, rule.distance_threshold) for rule in rules}) == 1
    np.testing.assert_allclose(*(rule.baseline.mean for rule in rules), atol=1e-6)
    assert not list(tmp_path.glob(".scratch-*"))


def test_class_files_leaks_and_a_split_by_time_do_not_depend_on_batches(shrink, tmp_path):
    random = np.random.default_rng(0)
    table = traffic_table(6000).with_columns(
        t=random.exponential(size=6000).cumsum(), x=random.integers(0, 2**16, 6000)
    )
    for (name,), rows in table.group_by("label"):
        rows.drop("label").write_csv(tmp_path / f"{name}.csv")

    def load():
        sources = Sources(tmp_path, label_from_names=True, scratch=scratch.Scratch(tmp_path))
        return load_partition(sources, Recipe.load("default").with_settings({"data.test_split": "time:t"}))

    whole = load()
    shrink(batches=True)
    in_batches = load()
    assert len(list(in_batches.test)) > 2
    assert (in_batches.schema, list(in_batches.left_out)) == (whole.schema, ["src_ip", "t", "x"])
    assert in_batches.digest() == whole.digest()
    assert sorted(in_batches.test.collect()["jitter"]) == sorted(table.tail(1200)["jitter"])

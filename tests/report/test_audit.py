import json

import numpy as np
import polars as pl
import pytest
from samples import quick_train, traffic_table

import fedids
from fedids.features.rows import Rows
from fedids.report.audit.checks import check_results
from fedids.report.audit.leakage import telling_columns
from fedids.report.audit.overlap import is_unseen
from fedids.tables.schema import Column, Schema


def rows_of(numbers, labels=0):
    numbers = np.array(numbers, np.float32)
    return Rows(numbers, np.zeros((len(numbers), 0), np.int16), np.broadcast_to(labels, len(numbers)))


def cautions(metrics):
    return {result.check: result.text for result in check_results(metrics) if result.caution}


def test_a_copy_is_told_by_its_features_alone():
    training = rows_of([[1, 2], [np.nan, 0]], labels=0)
    test = rows_of([[1, 2], [2, 1], [-np.nan, -0.0], [0, 0]], labels=1)
    assert is_unseen(test, training).tolist() == [False, True, False, True]


def test_overlap_and_the_scores_on_the_rest(tmp_path):
    training, fresh = traffic_table(), traffic_table(200, seed=1)
    fresh = fresh.with_columns(label=pl.when(pl.row_index() < 50).then(pl.lit("flood")).otherwise("label"))
    run = quick_train(training, tmp_path, test=pl.concat([training.head(300), fresh]))
    audit = json.loads((tmp_path / "metrics.json").read_text())["audit"]
    assert audit["overlap"] == pytest.approx(0.6)
    assert audit["unseen"] == run.detector.evaluate(fresh)
    assert audit["unseen"]["accuracy"] < run.metrics["accuracy"] - 0.05
    assert "60.00% of the test rows" in cautions(run.metrics)["Copies of training rows"]


def test_a_test_on_the_training_rows_is_called_out(tmp_path):
    run = quick_train(traffic_table(), tmp_path, test=traffic_table())
    assert "Every test row" in cautions(run.metrics)["Copies of training rows"]


@pytest.mark.parametrize("size", [100, 3000])
def test_telling_columns_of_each_shape_are_found_and_noise_is_not(size):
    random = np.random.default_rng(0)

    def draw():
        attack = random.random(size) < 0.6
        columns = {
            "noise": random.normal(size=size),
            "constant": np.ones(size),
            "step": random.random(size) + 2 * attack,
            "middle": np.where(attack, 5, random.choice([1, 9], size)),
            "absent": np.where(attack, np.nan, random.normal(size=size)),
        }
        return columns, rows_of(np.column_stack(list(columns.values())), attack.astype(int))

    (names, training), (_, test) = draw(), draw()
    scores = telling_columns(training, test, Schema(columns=[Column(name=name) for name in names]))
    assert min(scores["middle"], scores["absent"]) == pytest.approx(1)
    assert scores["step"] > (0.99 if size > 100 else 0.85)
    assert scores["constant"] == pytest.approx(0.5)
    assert scores["noise"] < 0.62


def test_rare_classes_and_missing_values(tmp_path):
    table = traffic_table().with_columns(jitter=pl.when(pl.row_index() % 4 > 0).then("jitter"))
    metrics = quick_train(table, tmp_path).metrics
    rare = {name: scores["rows"] for name, scores in metrics["classes"].items() if scores["rows"] < 30}
    assert "flood" in rare
    assert metrics["audit"]["rare_classes"] == rare
    assert metrics["audit"]["missing"] == {"jitter": pytest.approx(0.25, abs=0.04)}
    assert cautions(metrics).keys() == {
        "A column that gives the label away",
        "A column that gives one class away",
        "Classes too rare to score",
        "Missing values",
    }


def test_sound_data_raises_no_caution(tmp_path):
    table = traffic_table(1500)
    blurred = table.with_columns(
        label=pl.when(pl.row_index() % 3 > 0).then("label").otherwise(pl.col("label").shift(1))
    )
    metrics = quick_train(blurred.slice(1), tmp_path).metrics
    assert len(check_results(metrics)) == 4
    assert not cautions(metrics)


def test_most_of_rt_iot2022s_test_rows_are_copies(real_data, tmp_path):
    audit = fedids.train("rt-iot2022", tmp_path, rounds=1, sites=2, privacy="none", workers=1).metrics["audit"]
    assert 0.8 < audit["overlap"] < 0.9
    assert audit["unseen"]["classes"]["DOS_SYN_Hping"]["rows"] < 57

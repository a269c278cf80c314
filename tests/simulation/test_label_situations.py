import logging

import polars as pl
import pytest
from samples import quick_train, traffic_table

from fedids.errors import FedidsError

IS_BENIGN = pl.col("label") == "benign"
BENIGN = traffic_table(8000).filter(IS_BENIGN)
FRESH = traffic_table(10_000, seed=1)


def train(data, out, **options):
    return quick_train(data, out, privacy="none", **options)


def flagged(run, label):
    return (run.detector.predict(FRESH.filter(label=label))["verdict"] == "attack").mean()


def test_an_attack_that_nobody_labelled_is_unknown_and_says_why(tmp_path):
    run = train(traffic_table(6000), tmp_path)
    odd = FRESH.filter(IS_BENIGN).head(1).with_columns(jitter=pl.lit(-250.5), proto=pl.lit("sctp"))
    verdict = run.detector.predict(odd).row(0, named=True)
    assert (verdict["verdict"], verdict["class"]) == ("attack", "unknown")
    assert verdict["score"] > 1 > 0.5 > verdict["confidence"]
    assert verdict["reasons"].startswith("proto sctp (usual tcp)")
    assert "jitter -250.5 (usual " in run.detector.predict(odd.with_columns(proto=pl.lit("tcp")))["reasons"][0]
    assert run.detector.evaluate(odd.with_columns(label=pl.lit("scan")))["binary"]["recall"] == 1

    flood = run.detector.predict(FRESH.filter(label="flood").head(1)).row(0, named=True)
    assert flood["class"] == "flood"
    assert 350 < float(flood["reasons"].split("bytes")[1].split("usual ")[1].split(")")[0]) < 450


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_the_budget_is_met_and_used(tmp_path, rate):
    run = train(traffic_table(20_000), tmp_path, false_alarms=rate)
    spent = run.metrics["budget"]
    assert 0.8 * rate < (spent["held_classified"] + spent["held_novel"]) / spent["held_rows"] <= rate
    assert 0.3 * rate < flagged(run, "benign") < 1.5 * rate


def test_attacks_among_unlabelled_rows_are_not_learned(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    mixed = pl.concat([BENIGN, traffic_table(2000, seed=2).filter(label="flood").head(BENIGN.height // 19)])
    run = train(mixed.drop("label"), tmp_path / "trimmed")
    assert "There are no labels" in caplog.text
    assert "an estimate over the rows kept" in caplog.text
    assert flagged(run, "flood") > 0.99
    assert flagged(run, "benign") < 0.02
    assert flagged(train(mixed.drop("label"), tmp_path / "whole", settings={"trim": False}), "flood") < 0.5


def test_the_coordinators_labels_keep_the_sites_attacks_out_of_the_baseline(tmp_path):
    run = train(traffic_table(6000), tmp_path, coordinator_rows=300)
    spent = run.metrics["budget"]
    assert spent["left_out_rows"] / spent["unlabelled_rows"] == pytest.approx(0.4, abs=0.03)
    assert run.metrics["accuracy"] > 0.97


def test_labels_for_attacks_alone_name_what_novelty_finds(tmp_path):
    (tmp_path / "schema.json").write_bytes((train(traffic_table(), tmp_path / "a").path / "schema.json").read_bytes())
    attacks = traffic_table().filter(~IS_BENIGN)
    run = train({"lab": attacks, "plant": BENIGN.drop("label")}, tmp_path / "b", schema=tmp_path / "schema.json")
    assert run.detector.evaluate(FRESH)["accuracy"] > 0.95
    with pytest.raises(FedidsError, match="Too few benign rows"):
        train(attacks, tmp_path / "c", schema=tmp_path / "schema.json")


def test_too_few_benign_rows_for_the_rate_are_warned_about(tmp_path, caplog):
    train(traffic_table(), tmp_path, false_alarms=0.001)
    assert "a false-alarm rate of 0.001 takes about 5,000" in caplog.text


def test_with_nothing_held_out_the_classifier_decides_alone(tmp_path, caplog):
    run = train(traffic_table(), tmp_path, settings={"data.validation": 0})
    assert "the classifier decides alone" in caplog.text
    assert run.detector.model.rule.baseline is None
    assert run.metrics["accuracy"] > 0.95


def test_a_known_set_with_other_benign_labels_still_leaves_out_other_detectors_verdicts(real_data, tmp_path):
    run = train("x-iiotid", tmp_path, label="class2", benign=["Normal", "Tampering"], settings={"rounds": 1})
    assert "anomaly_alert" in run.metrics["left_out_columns"]
    assert not [column for column in run.detector.schema.columns if "alert" in column.name]

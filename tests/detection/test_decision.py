from dataclasses import replace

import numpy as np
import onnx
import polars as pl
import pytest
from samples import quick_train, traffic_table

from fedids import Detector
from fedids.detection.decision import Doubt, Rule
from fedids.detection.novelty import Baseline
from fedids.features.encoder import Encoder, FeatureSettings
from fedids.tables.schema import Schema

SCHEMA = Schema(columns=({"name": "size"},), label="label", classes=("benign", "scan"), benign=("benign",))
ZERO, ONE = np.zeros(1, np.float32), np.ones(1, np.float32)
RULE = Rule(
    Encoder(SCHEMA, FeatureSettings(), ZERO, ONE),
    np.zeros(2, np.float32),
    0.01,
    Baseline(ZERO, ONE, squashed=False, windows=()),
    margin_threshold=2,
    distance_threshold=8,
    doubt=Doubt(sure_margin=-5.5, margin_step=3, threshold=10),
)


def decide(rule, distances, margins):
    return rule.decide(np.float32(distances)[:, None], np.float32([np.zeros(len(margins)), margins]).T)


def overlapping(rows, seed):
    """A table whose benign rows and attacks cannot all be told apart, so that the classifier has doubts."""
    table = traffic_table(rows, seed).drop("packets")
    return table.with_columns(pl.col("bytes") * np.random.default_rng(seed).lognormal(0, 0.8, rows))


def test_doubt_weights_a_distance_between_the_sure_margin_and_the_threshold():
    weighted = RULE.doubt.weighted(np.full(5, 2, np.float32), np.float32([-40, -5.5, -2.5, 2, 500]), 2)
    assert weighted == pytest.approx(2 * np.exp([0, 0, 1, 2.5, 2.5]))


def test_a_row_is_flagged_by_both_scores_together_and_named_if_the_classifier_leans_to_attack():
    distances, margins = [4, 4, 4, 9, 0], [-9, -2.5, 1, -90, 3]
    verdicts = decide(RULE, distances, margins)
    assert verdicts.attack.tolist() == [False, True, True, True, True]
    assert verdicts.unknown.tolist() == [False, True, False, True, False]
    assert decide(replace(RULE, doubt=None), distances, margins).attack.tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("recipe", ["default", "trees"])
def test_training_and_calibrating_keep_the_budget_with_weighted_distances(recipe, tmp_path):
    settings = {"rounds": 12, "false_alarms": 0.04}
    detector = quick_train(overlapping(12_000, 0), tmp_path / "run", settings, recipe=recipe).detector
    benign = overlapping(20_000, 1).filter(label="benign")
    calibrated = detector.calibrate(benign[:4000], flagged="normal")
    for each in (detector, calibrated):
        assert each.model.rule.doubt
        assert 0.025 < (each.predict(benign[4000:])["verdict"] == "attack").mean() < 0.055


@pytest.mark.parametrize(("labels", "version"), [(["label"], "2"), ([], "1")])
def test_only_a_model_that_an_earlier_release_would_misread_has_the_second_format(labels, version, tmp_path):
    run = quick_train(traffic_table().select("bytes", "packets", *labels), tmp_path / "run")
    metadata = {entry.key: entry.value for entry in onnx.load(run.path / "model.onnx").metadata_props}
    assert metadata["fedids.format"] == version
    assert ("doubt" in metadata["fedids.rule"]) == bool(labels)
    assert bool(Detector.load(run.path).model.rule.doubt) == bool(labels)

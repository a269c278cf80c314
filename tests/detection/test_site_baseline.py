import numpy as np
import plant
import polars as pl
import pytest
from incidents_of_plant import guessing
from plant import LOCK, PC
from samples import quick_train

from fedids.detection import thresholds
from fedids.detection.site_baseline import SiteBaseline
from fedids.site import file


@pytest.mark.parametrize(
    ("recipe", "label", "share"), [("default", None, 0.5), ("trees", None, 0.5), ("trees", "none", 1)]
)
def test_any_classifier_keeps_half_of_the_budget_from_a_sites_own_baseline(tmp_path, recipe, label, share):
    normal = plant.ordered(plant.routine()).flows.with_columns(label=pl.lit("benign"))
    attack = plant.ordered(guessing(PC, LOCK, 22)).flows.with_columns(label=pl.lit("attack"))
    flows = pl.concat([normal, attack]).sort("start")
    run = quick_train({"plant": flows}, tmp_path, recipe=recipe, label=label, false_alarms=0.1)
    learned = SiteBaseline.unpack(file.load(tmp_path / "sites/plant.db").baseline)
    distances = thresholds.histogram(np.linspace(1, 100, 1000, dtype=np.float32))
    rule = SiteBaseline(learned.encoder, learned.moments, distances.tolist()).rule_for(run.detector.model)
    assert thresholds.exceeding(distances, rule.distance_threshold) == pytest.approx(100 * share, abs=12)

"""The built-in recipes, from a table to a detector."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import fedids
from fedids.data.known import KNOWN
from fedids.features.encoder import feature_names
from fedids.models.neural.family import make_learner


@pytest.fixture(scope="module")
def table():
    kinds = np.arange(600) % 3
    columns = np.random.default_rng(0).normal(kinds, 0.3, (6, 600))
    labels = np.array(["normal", "scan", "flood"])[kinds]
    return pl.DataFrame({**dict(zip("abcdef", columns, strict=True)), "label": labels})


def train(table, out, recipe, settings):
    return fedids.train(table, out, recipe=recipe, settings=settings, sites=3, rounds=3, privacy="none", workers=1)


def test_light_cnn_stays_within_the_papers_parameters():
    recipe = fedids.Recipe.load("cfedssl")
    width = len(feature_names(KNOWN["nsl-kdd"].schema(), recipe.features))
    assert len(make_learner(recipe.network, width, 5).initial_weights(0)["parameters"]) <= 49_469


def test_cfedssl_learns_from_the_coordinators_labels_and_the_sites_change_the_model(table, tmp_path):
    few = {"data.coordinator_rows": 90, "coordinator.epochs": 10, "training.epochs": 1, "training.confidence": 0.5}
    models = set()
    for objective in ("supervised", "contrastive", "consistency", "fixmatch", "uda"):
        run = train(table, tmp_path / objective, "cfedssl", {**few, "training.objective": objective})
        assert run.metrics["accuracy"] > 0.9
        models.add((run.path / "model.onnx").read_bytes())
    assert len(models) == 5


@pytest.mark.parametrize(("classes", "count"), [("binary", 2), ("all", 3)])
def test_fldid_learns_two_classes_or_many(table, tmp_path, classes, count):
    run = train(table, tmp_path, "fldid", {"data.classes": classes, "training.batch": 32, "training.epochs": 3})
    assert len(run.metrics["classes"]) == count
    assert run.metrics["accuracy"] > 0.9


def test_the_default_recipe_trains_without_importing_pytorch(table, tmp_path):
    table.write_csv(tmp_path / "rows.csv")
    script = "import sys, fedids; fedids.train('rows.csv', 'run', rounds=1, workers=1); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

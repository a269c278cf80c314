import numpy as np
import polars as pl
import pytest
from samples import quick_train, traffic_table

from fedids.federation.step import State
from fedids.models.neural.ramps import Ramps
from fedids.training.checkpoint import Checkpoint
from fedids.training.plan import Setup

QUANTILES = np.array([np.linspace(0, 4, 241), np.zeros(241)], np.float32)


def stored(run):
    checkpoint = Checkpoint.load(run.path / "checkpoint.safetensors")
    return Setup(checkpoint.history.plan), State(checkpoint.state.arrays)


def test_a_value_is_shared_between_the_knots_around_it():
    features = np.array([[-3, 0, 1], [0.5, 0, 0], [2.25, 8, 0], [7, 0, 0]], np.float32)
    inputs = Ramps.between(QUANTILES, 4, labels=1000).expand(features)
    assert inputs[:, 0:8:2].tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [0, 1.5, 0.5, 0], [0, 0, 0, 2]]
    assert not inputs[:, 1:8:2].any(), "a constant column has no ramps"
    assert inputs[:, 8:].tolist() == (features * [0.5, 0.5, 1]).tolist()


@pytest.mark.parametrize(("labels", "knots"), [(0, [0, 0, 0, 0, 0]), (250, [0, 2, 4, 4, 4]), (10_000, [0, 1, 2, 3, 4])])
def test_few_labels_get_few_ramps(labels, knots):
    ramps = Ramps.between(QUANTILES, 4, labels)
    assert ramps.knots[:, 0].tolist() == knots
    assert (ramps.number_scale.item() == 1) == (labels == 0)


@pytest.mark.parametrize("ramps", [1, 10])
def test_the_model_file_gives_the_trained_networks_logits_from_the_plain_features(tmp_path, ramps):
    run = quick_train(traffic_table(3000), tmp_path, {"network.ramps": ramps}, privacy="none")
    setup, state = stored(run)
    assert state[Ramps].knots.shape == (ramps + 1, 3)
    features = np.random.default_rng(0).normal(0, 2, (700, setup.width)).astype(np.float32)
    assert run.detector.model.logits(features) == pytest.approx(setup.family.logits(state, features), abs=1e-3)
    assert setup.family.logits(state, features[:0]).shape == (0, 3)


def test_ramps_find_an_attack_among_sizes_that_a_logarithm_runs_together(tmp_path):
    sizes = np.random.default_rng(0).choice([0, 40, 48, 56, 64, 72, 80, 1500, 10**7], 4000)
    label = np.where(np.isin(sizes, [48, 72]), "attack", "benign")
    table = pl.DataFrame({"bytes": sizes.astype(float), "label": label})
    settings = {"rounds": 10, "novelty": False}
    plain, ramped = (
        quick_train(table, tmp_path / str(ramps), settings | {"network.ramps": ramps}, privacy="none")
        for ramps in (0, 10)
    )
    assert plain.metrics["accuracy"] < 0.9
    assert ramped.metrics["accuracy"] > 0.99


def test_pytorch_trains_the_ramps_weights_too(tmp_path):
    table = traffic_table(1500)
    settings = {"training.objective": "consistency", "coordinator.steps": 20, "coordinator.momentum": 0.9, "rounds": 2}
    run = quick_train(table, tmp_path, settings, coordinator_rows=800, privacy="none")
    assert stored(run)[1].get(Ramps)
    assert run.metrics["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"features.scaling": "min-max"}, {}),
        ({"network.kind": "light-cnn", "network.hidden": [4, 8]}, {}),
        ({}, {"label": "none"}),
    ],
)
def test_other_networks_and_runs_without_labels_get_no_quantiles(tmp_path, settings, options):
    run = quick_train(traffic_table(), tmp_path, settings | {"rounds": 1}, privacy="none", **options)
    assert not {"quantiles", "knots"} & set(stored(run)[1].arrays)

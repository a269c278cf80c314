import json
import logging
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
import torch
from samples import QUICK, model_bytes, quick_train, traffic_table

import fedids
from fedids import FedidsError
from fedids.data.sources import Table
from fedids.federation.site import Site
from fedids.models.neural.rounds import AveragingRound
from fedids.simulation.fleet import LocalFleet
from fedids.storage.frames import Frames
from fedids.training.checkpoint import Checkpoint

TABLE = traffic_table()


class StopError(Exception):
    pass


def stop_after(step):
    def progress(what, done, total):
        if done == step:
            raise StopError

    return progress


def state_of(run):
    return Checkpoint.load(run.path / "checkpoint.safetensors").state.arrays


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return quick_train(TABLE, tmp_path_factory.mktemp("reference"))


def test_a_run_learns_and_leaves_its_files(reference):
    assert reference.metrics["rows"] == 120
    assert reference.metrics["accuracy"] > 0.95
    assert list(reference.metrics["left_out_columns"]) == ["src_ip"]
    assert json.loads((reference.path / "metrics.json").read_text()) == reference.metrics
    assert fedids.Recipe.load(reference.path / "recipe.toml").rounds == 4
    assert not (reference.path / ".sites").exists()
    losses = reference.metrics["curves"]["validation"]["loss"]
    assert len(losses) == 4
    assert losses[-1] < losses[0] / 2


def test_one_seed_gives_one_model_whatever_the_workers(reference, tmp_path):
    assert model_bytes(quick_train(TABLE, tmp_path / "a", workers=3)) == model_bytes(reference)
    assert model_bytes(quick_train(TABLE, tmp_path / "b", seed=1)) != model_bytes(reference)


def test_a_run_stopped_after_any_step_resumes_to_the_same_model(reference, tmp_path):
    for step in range(1, reference.metrics["federation"]["steps"] + 1):
        with pytest.raises(StopError):
            quick_train(TABLE, tmp_path, resume=True, progress=stop_after(step))
    assert model_bytes(quick_train(TABLE, tmp_path, resume=True)) == model_bytes(reference)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_killed_inside_a_step_resumes_to_the_same_model(reference, tmp_path):
    TABLE.write_parquet(tmp_path / "table.parquet")
    script = f"""
import os, signal, fedids
from fedids.training.folder import RunFolder
save = RunFolder.save
RunFolder.save = lambda self, at: os.kill(os.getpid(), signal.SIGKILL) if at.step == 3 else save(self, at)
fedids.train("table.parquet", "run", settings={QUICK}, sites=3, workers=2)
"""
    # The pipes close only when the worker has gone too.
    killed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=300)
    assert killed.returncode == -signal.SIGKILL
    resumed = fedids.train(tmp_path / "table.parquet", tmp_path / "run", resume=True, workers=1)
    assert model_bytes(resumed) == model_bytes(reference)


def test_resuming_with_other_settings_or_data_is_refused(tmp_path):
    with pytest.raises(StopError):
        quick_train(TABLE, tmp_path, progress=stop_after(2))
    with pytest.raises(FedidsError, match="started with seed=0"):
        quick_train(TABLE, tmp_path, resume=True, seed=5)
    with pytest.raises(FedidsError, match="other data"):
        quick_train(traffic_table(seed=1), tmp_path, resume=True)
    with pytest.raises(FedidsError, match="--resume"):
        quick_train(TABLE, tmp_path)


def test_a_finished_run_is_replaced_only_when_asked(tmp_path):
    first = model_bytes(quick_train(TABLE, tmp_path))
    with pytest.raises(FedidsError, match="finished run"):
        quick_train(TABLE, tmp_path, seed=1)
    with pytest.raises(FedidsError, match="more sites"):
        quick_train(TABLE, tmp_path, sites=5000, overwrite=True)
    assert model_bytes(quick_train(TABLE, tmp_path, resume=True)) == first
    assert model_bytes(quick_train(TABLE, tmp_path, seed=1, overwrite=True)) != first


def test_one_full_batch_step_over_several_sites_equals_the_pooled_step(tmp_path):
    settings = {"rounds": 1, "training.steps": 0, "training.batch": 10_000, "data.validation": 0}
    options = {"recipe": "fedavg", "settings": settings | {"averaging.precision_bits": 40, "min_rows": 1}}
    pooled = state_of(quick_train(TABLE, tmp_path / "pooled", sites=1, **options))
    skewed = state_of(quick_train(TABLE, tmp_path / "skewed", sites=4, split="dirichlet:0.2", **options))
    assert np.abs(pooled["velocity"]).max() > 1e-3
    np.testing.assert_allclose(skewed["velocity"], pooled["velocity"], atol=1e-6)


def test_fedprox_keeps_sites_nearer_the_shared_weights(tmp_path):
    def moved(proximal):
        run = quick_train(TABLE, tmp_path / str(proximal), {"rounds": 1, "training.proximal": proximal})
        return np.linalg.norm(state_of(run)["velocity"])

    assert moved(5) < moved(0) / 2


def test_test_rows_touch_neither_the_schema_nor_the_model(tmp_path):
    wild = TABLE.with_columns(bytes=pl.col("bytes") * 1e9, proto=pl.lit("sctp"), label=pl.lit("worm"))
    usual, odd = quick_train(TABLE, tmp_path / "a", test=TABLE), quick_train(TABLE, tmp_path / "b", test=wild)
    assert model_bytes(usual) == model_bytes(odd)
    assert odd.metrics["unseen_labels"] == ["worm"]
    assert odd.metrics["accuracy"] == 0


def test_the_held_out_fifth_touches_nothing_either(reference, tmp_path):
    _, held = Table("", Frames.of(TABLE.with_row_index())).hold_out("label", 0.2, seed=0)
    is_held = pl.int_range(pl.len()).is_in(held.frames.collect()["index"].to_list())
    changed = TABLE.with_columns(
        bytes=pl.when(is_held).then(1e12).otherwise("bytes"),
        proto=pl.when(is_held).then(pl.lit("sctp")).otherwise("proto"),
    )
    run = quick_train(changed, tmp_path)
    assert model_bytes(run) == model_bytes(reference)
    assert run.metrics["confusion"] != reference.metrics["confusion"]


def test_a_site_whose_update_is_not_finite_abstains_and_is_named(tmp_path, monkeypatch, caplog):
    contribute = AveragingRound.contribute

    def poisoned(self, state, site, seed):
        arrays = contribute(self, state, site, seed)
        return {**arrays, "parameters": arrays["parameters"] * np.inf} if len(site.training) < 100 else arrays

    monkeypatch.setattr(AveragingRound, "contribute", poisoned)
    with caplog.at_level(logging.WARNING):
        run = quick_train({"a": TABLE, "b": traffic_table(seed=1), "small": traffic_table(90, seed=2)}, tmp_path)
    assert run.metrics["federation"]["left_out"] == {"small": {"not_finite": 4}}
    assert "small is left out" in caplog.text
    assert run.metrics["accuracy"] > 0.95


@pytest.mark.parametrize("privacy", ["masked", "none"])
def test_a_site_whose_replies_are_malformed_is_left_out_and_named(tmp_path, monkeypatch, privacy):
    handle = Site.handle
    monkeypatch.setattr(
        Site, "handle", lambda self, request: handle(self, request)[: -3 if self.keys.name == "site-02" else None]
    )
    run = quick_train(TABLE, tmp_path, sites=4, privacy=privacy)
    assert run.metrics["federation"]["sites"] == ["site-01", "site-03", "site-04"]
    assert list(run.metrics["federation"]["left_out"]["site-02"]) == ["malformed"]
    assert run.metrics["accuracy"] > 0.95


def test_a_run_in_which_every_site_diverges_gives_no_model(tmp_path):
    with pytest.raises(FedidsError, match="no model"):
        quick_train(TABLE, tmp_path, {"training.rate": 100, "training.weight_decay": 1, "training.steps": 80})
    assert not (tmp_path / "model.onnx").exists()


def test_a_late_site_is_a_failure_and_the_others_answer():
    with LocalFleet({"slow": lambda request: time.sleep(0.6) or request, "quick": bytes.upper}, workers=1) as fleet:
        replies = fleet.call({"slow": b"a", "quick": b"b"}, timeout_s=0.5)
    assert replies["slow"].reason == "late"
    assert replies["quick"] == b"B"


def test_a_users_own_network_trains_in_workers_and_exports(tmp_path):
    def network(width, classes):
        return torch.nn.Sequential(torch.nn.Linear(width, 8), torch.nn.Tanh(), torch.nn.Linear(8, classes))

    run = quick_train(TABLE, tmp_path, network=network, workers=2)
    assert len(state_of(run)["parameters"]) == (6 * 8 + 8) + (8 * 3 + 3)
    assert run.metrics["accuracy"] > 0.95


def test_files_are_sites_even_with_other_spellings_and_without_labels(tmp_path):
    TABLE.write_csv(tmp_path / "north.csv")
    traffic_table(seed=1).rename(str.upper).select(reversed([name.upper() for name in TABLE.columns])).write_csv(
        tmp_path / "south.csv"
    )
    traffic_table(seed=2).filter(label="benign").drop("label").write_csv(tmp_path / "west.csv")
    run = quick_train(sorted(tmp_path.glob("*.csv")), tmp_path / "run")
    assert run.metrics["federation"]["sites"] == ["north", "south", "west"]
    assert run.metrics["rows"] == 240
    assert run.metrics["unlabelled"]["rows"] > 50
    assert run.metrics["accuracy"] > 0.95


def test_coordinator_rows_are_the_only_labels(tmp_path):
    run = quick_train(TABLE, tmp_path, {"data.coordinator_validation": 0}, coordinator_rows=200)
    assert sum(run.metrics["training"]["class_rows"].values()) == 200
    assert run.metrics["binary"]["recall"] > 0.9
    with pytest.raises(FedidsError, match="only 480"):
        quick_train(TABLE, tmp_path / "more", coordinator_rows=481)


@pytest.mark.parametrize(("sites_have_labels", "batches"), [(False, 4 * 5), (True, 5 + 5)])
def test_a_coordinator_takes_more_steps_only_if_it_holds_every_label(tmp_path, sites_have_labels, batches):
    site = TABLE if sites_have_labels else TABLE.drop("label")
    quick_train({"a": site}, tmp_path, {"training.steps": 5, "training.batch": 8}, coordinator_data=TABLE, rounds=1)
    assert Checkpoint.load(tmp_path / "checkpoint.safetensors").state.arrays["curves"][0, 0, 0] == 8 * batches


def test_batch_norm_statistics_of_the_fleet_are_the_pooled_ones(tmp_path):
    def network(width, classes):
        return torch.nn.Sequential(torch.nn.BatchNorm1d(width, momentum=1.0), torch.nn.Linear(width, classes))

    settings = {
        "rounds": 2,
        "training.steps": 0,
        "training.batch": 10_000,
        "data.validation": 0,
        "averaging.momentum": 0.9,
        "min_rows": 1,
    }
    state = state_of(quick_train(TABLE, tmp_path, settings, recipe="fedavg", split="by:label", network=network))
    # The three numbers are standardised over the fleet, though each site holds one class and sees little spread.
    np.testing.assert_allclose(state["means"][:3], 0, atol=1e-3)
    np.testing.assert_allclose(state["variances"][:3], 1, atol=0.02)


def test_a_step_moves_no_further_than_the_gradient_limit_allows(tmp_path):
    settings = {"rounds": 1, "training.steps": 1, "training.rate": 2, "training.max_gradient": 0.01}
    run = quick_train(TABLE, tmp_path, {**settings, "training.weight_decay": 0}, sites=1)
    assert np.linalg.norm(state_of(run)["velocity"]) == pytest.approx(0.02, rel=0.01)


def test_a_recipe_that_only_classifies_gives_no_model_without_labels(tmp_path):
    with pytest.raises(FedidsError, match="only classifies"):
        quick_train(TABLE, tmp_path, recipe="fedavg", label="none")


def test_a_finished_run_is_not_passed_off_as_one_on_other_data(reference):
    with pytest.raises(FedidsError, match="other data"):
        quick_train(traffic_table(seed=1), reference.path, resume=True)


def test_an_unwritable_folder_and_too_few_workers_are_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FedidsError, match="Choose another --out"):
        quick_train(TABLE, tmp_path / "file" / "run")
    with pytest.raises(FedidsError, match="at least 1 worker"):
        quick_train(TABLE, tmp_path / "run", workers=-1)


def test_an_interrupted_overwrite_keeps_the_schema_that_it_was_given(tmp_path):
    quick_train(TABLE, tmp_path)
    with pytest.raises(StopError):
        quick_train(TABLE, tmp_path, schema=tmp_path / "schema.json", overwrite=True, progress=stop_after(1))
    assert quick_train(TABLE, tmp_path, schema=tmp_path / "schema.json", resume=True).metrics["accuracy"] > 0.95


def test_small_updates_of_a_large_fleet_are_not_rounded_away(tmp_path):
    settings = {"rounds": 1, "training.steps": 0, "training.batch": 1000, "training.rate": 0.001, "data.validation": 0}
    settings["min_rows"] = 1
    pooled, large = (
        state_of(quick_train(TABLE, tmp_path / str(sites), settings, recipe="fedavg", privacy="none", sites=sites))
        for sites in (1, 480)
    )
    assert np.abs(large["velocity"] - pooled["velocity"]).max() < 3e-6 < np.abs(pooled["velocity"]).max() / 20


def test_a_run_that_cannot_start_leaves_the_one_it_was_to_overwrite(tmp_path):
    kept = model_bytes(run := quick_train(TABLE, tmp_path))
    with pytest.raises(FedidsError, match="no device 'tpu'"):
        quick_train(TABLE, tmp_path, overwrite=True, device="tpu")
    assert model_bytes(run) == kept

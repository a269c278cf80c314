import json
from functools import partial

import numpy as np
import onnx
import pytest
from samples import model_bytes, quick_train, traffic_table

from fedids import Detector
from fedids.detection.model import onnxruntime
from fedids.federation.messages import Failure
from fedids.simulation import run as simulation
from fedids.simulation.fleet import LocalFleet
from fedids.tables.infer import infer_schema
from fedids.training.checkpoint import Checkpoint

NORMAL = traffic_table(1500).filter(label="benign").drop("label")
FLOODS = traffic_table(seed=1).filter(label="flood")


@pytest.fixture(autouse=True)
def short_paillier_key(monkeypatch):
    monkeypatch.setattr(simulation, "issue_keys", partial(simulation.issue_keys, paillier_bits=512))


@pytest.fixture
def labelled_schema(tmp_path):
    (tmp_path / "agreed.json").write_text(infer_schema(traffic_table(), "label", [], "")[0].model_dump_json())
    return tmp_path / "agreed.json"


def checkpoint_of(run):
    return Checkpoint.load(run.path / "checkpoint.safetensors")


def rounds_asked(run):
    return [not record.skipped for record in checkpoint_of(run).history.records if record.step == "train"]


@pytest.mark.parametrize("privacy", ["masked", "paillier"])
def test_no_round_is_taken_and_the_later_steps_keep_their_numbers(tmp_path, privacy):
    told = []
    run = quick_train(NORMAL, tmp_path, privacy=privacy, progress=lambda what, done, _: told.append((what, done)))
    assert told == [*zip(["profile", *["trim"] * 4, "baseline", "calibrate", "score"], [1, *range(6, 13)], strict=True)]
    assert rounds_asked(run) == [False] * 4
    assert run.metrics["federation"]["steps"] == 8
    assert "parameters" not in checkpoint_of(run).state.arrays


def test_a_blind_coordinator_asks_once_if_the_schema_has_a_label(tmp_path, labelled_schema):
    blind, masked = (
        quick_train(NORMAL, tmp_path / mode, privacy=mode, schema=labelled_schema) for mode in ("paillier", "masked")
    )
    assert (rounds_asked(blind), rounds_asked(masked)) == ([True, False, False, False], [False] * 4)
    assert model_bytes(blind) == model_bytes(masked)


def test_a_blind_coordinator_goes_on_asking_if_the_one_site_with_labels_missed_a_round(tmp_path, monkeypatch):
    call, done = LocalFleet.call, []

    def patchy_call(self, requests, timeout_s):
        return call(self, requests, timeout_s) | ({"lab": Failure("late")} if done == ["profile"] else {})

    monkeypatch.setattr(LocalFleet, "call", patchy_call)
    sites = {"lab": traffic_table(), "plant": NORMAL}
    options = {"privacy": "paillier", "progress": lambda what, *_: done.append(what)}
    run = quick_train(sites, tmp_path, {"unlabelled": "mixed"}, **options)
    rounds = [record.contributors for record in checkpoint_of(run).history.records if record.step == "train"]
    assert rounds == [(), *[("lab",)] * 3]


def test_the_model_holds_no_network_and_can_be_calibrated(tmp_path):
    trained = quick_train(NORMAL, tmp_path).detector
    trained.calibrate(NORMAL, flagged="normal").save(tmp_path / "site.onnx")
    for detector in (trained, Detector.load(tmp_path / "site.onnx")):
        assert detector.model.session is None
        assert set(detector.predict(FLOODS).select("verdict", "class", "confidence").rows()) == {
            ("attack", "unknown", 0)
        }
    graph = onnx.load_from_string(trained.model.content).graph
    assert sum(np.prod(constant.dims) for constant in graph.initializer) < 10

    # Whoever does run the graph gets the same logits.
    features = np.ones((3, len(trained.model.rule.encoder.scale)), np.float32)
    session = onnxruntime.InferenceSession(trained.model.content, providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(["logits"], {"features": features})[0], trained.model.logits(features))


def test_sites_under_contract_are_paid_in_full(tmp_path):
    offer = {"contracts": {"willingness": [10], "share": [1]}, "settings": {"contracts.rows_per_unit": 2}}
    quick_train(NORMAL, tmp_path, **offer)
    sites = json.loads((tmp_path / "ledger.json").read_text())["sites"].values()
    assert [(site["rounds_delivered"], site["reward_owed"]) for site in sites] == [(4, pytest.approx(25))] * 3

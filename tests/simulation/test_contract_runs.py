import json
from functools import partial

import polars as pl
import pytest
from samples import quick_train, traffic_table

from fedids import FedidsError
from fedids.federation.messages import Failure
from fedids.simulation import run as simulation
from fedids.simulation.fleet import LocalFleet
from fedids.training.checkpoint import Checkpoint

TYPES = {"willingness": list(range(1, 11)), "share": [1] * 10}
SITES = {
    "keen": traffic_table(900),
    "mild": traffic_table(900, seed=1),
    "cold": traffic_table(900, seed=2),
    "copies": pl.concat([traffic_table(150, seed=3)] * 6),
}
WILLINGNESS = {"keen": 10, "mild": 7, "cold": 3, "copies": 10}


def contract_run(out, settings=None, **options):
    options = {"contracts": TYPES, "willingness": WILLINGNESS, **options}
    return quick_train(SITES, out, {"contracts.rows_per_unit": 10, **(settings or {})}, **options)


def ledger_of(run):
    return json.loads((run.path / "ledger.json").read_text())


@pytest.mark.parametrize(
    ("recipe", "privacy"),
    [("default", "masked"), ("default", "paillier"), ("fedavg", "none"), ("contract-dnn", "masked")],
)
def test_sites_train_on_the_best_item_they_can_fulfil(tmp_path, monkeypatch, recipe, privacy):
    monkeypatch.setattr(simulation, "issue_keys", partial(simulation.issue_keys, paillier_bits=512))
    run = contract_run(tmp_path, recipe=recipe, privacy=privacy)
    ledger = ledger_of(run)
    # "copies" is as willing as "keen", but has only 150 different rows.
    assert {name: site["rows"] for name, site in ledger["sites"].items()} == {
        "keen": 400,
        "mild": 130,
        "cold": 0,
        "copies": 130,
    }
    assert ledger["reward_owed"] == pytest.approx(25 + 4 + 4)
    assert ledger["rows_counted"] == (None if privacy == "paillier" else 660)
    assert run.metrics["training"]["rows"] == 660
    records = Checkpoint.load(tmp_path / "checkpoint.safetensors").history.records
    assert not any("cold" in record.contributors for record in records)


def test_a_missed_round_is_not_paid_and_a_resume_counts_nothing_twice(tmp_path, monkeypatch):
    call, steps_done = LocalFleet.call, [0]

    def patchy_call(self, requests, timeout_s):
        return call(self, requests, timeout_s) | ({"keen": Failure("late")} if steps_done[0] == 2 else {})

    def stop(what, done, total):
        steps_done[0] = done
        if done == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(LocalFleet, "call", patchy_call)
    with pytest.raises(KeyboardInterrupt):
        contract_run(tmp_path, progress=stop)
    sites = ledger_of(contract_run(tmp_path, resume=True))["sites"]
    assert (sites["keen"]["rounds_delivered"], sites["mild"]["rounds_delivered"]) == (3, 4)
    assert sites["keen"]["reward_owed"] == pytest.approx(25 * 3 / 4)


def test_willingness_is_drawn_by_the_seed(tmp_path):
    def items(out, seed):
        run = quick_train(
            SITES["keen"], tmp_path / out, {"contracts.rows_per_unit": 1}, sites=10, contracts=TYPES, seed=seed
        )
        return [site["item"] for site in ledger_of(run)["sites"].values()]

    assert items("a", 0) == items("b", 0) != items("c", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"willingness": dict.fromkeys(SITES, 1)}, "0 of 4 sites accept"),
        ({"willingness": {"kean": 1}}, "the sites are keen"),
        ({"willingness": {"keen": -1}}, "from 0 up"),
        ({"contracts": {"willingness": [0], "share": [1]}}, "menu is empty"),
    ],
)
def test_a_run_that_cannot_be_contracted_stops_before_training(tmp_path, options, message):
    with pytest.raises(FedidsError, match=message):
        contract_run(tmp_path, **options)
    assert not (tmp_path / "checkpoint.safetensors").exists()

from dataclasses import replace
from pathlib import Path

import plant
import polars as pl
import pytest
from incidents_of_plant import Site, day, guessing
from plant import LOCK, PC, flows
from samples import quick_train, traffic_table

import fedids
from fedids.sensor.trial import objections

GUESSING = guessing(PC, LOCK, 5683, protocol="udp")


@pytest.fixture
def site(tmp_path):
    return Site.make(tmp_path)


def changed(model=None, **rule):
    model = model or plant.model()
    return model.with_rule(replace(model.rule, **rule))


def tried(site, new, recent=None, old=None):
    return objections(old or plant.model(), new, (recent or day(2)).flows, site.path)


def test_a_model_as_good_as_the_old_one_passes_and_the_trial_leaves_no_trace(site):
    site.mark(site.detect(day(1, GUESSING)), "attack")
    before = site.path.read_bytes()
    assert tried(site, changed(false_alarms=0.012), day(2, GUESSING)) == []
    assert site.path.read_bytes() == before


def test_a_noisy_model_fails_whatever_budget_it_claims(site):
    [reason] = tried(site, changed(calibrated=True, distance_threshold=0.01, false_alarms=0.5))
    assert "The new model flags 100.00% of" in reason


def test_models_are_judged_with_the_sites_own_baseline(site):
    assert tried(site, changed(distance_threshold=0.01)) == []


@pytest.mark.parametrize(("verdict", "is_noise"), [("attack", False), (None, False), ("harmless", True)])
def test_flagging_an_incident_is_noise_only_if_that_was_harmless(site, verdict, is_noise):
    found = site.detect(bad := day(1, GUESSING))
    site.mark(found if verdict else [], verdict)
    assert bool(tried(site, plant.model(), bad, old=changed(baseline=None))) == is_noise


@pytest.mark.parametrize("verdict", ["attack", "harmless", None])
def test_a_blind_model_fails_on_a_confirmed_attack_whose_traffic_is_long_gone(site, verdict):
    [found] = site.detect(day(1, GUESSING))
    site.mark([found] if verdict else [], verdict)
    reasons = tried(site, changed(baseline=None))
    assert [found.id in reason and "flags 0 of 90" in reason for reason in reasons] == [True] * (verdict == "attack")
    assert tried(site, changed(baseline=None), old=changed(baseline=None, false_alarms=0.02)) == []


def test_a_model_fails_if_its_fleet_would_excuse_a_confirmed_attack(site):
    blind = changed(baseline=None)
    fedids.Detector(blind).save(site.folder, overwrite=True)
    site.mark(site.detect(day(1, flows(800, PC, LOCK, 80))), "attack")
    assert tried(site, changed(blind, common={"local ntp connect": 2}), old=blind) == []
    [reason] = tried(site, changed(blind, common={"local http connect": 2}), old=blind)
    assert "common in the fleet" in reason


def test_a_tables_labelled_attacks_count_as_confirmed_and_never_as_noise(tmp_path):
    table, nowhere = traffic_table(3000), tmp_path / "site.db"
    good = quick_train(table, tmp_path / "good").detector.model
    swapped = table.with_columns(pl.col("label").replace("flood", "benign"))
    poisoned = quick_train(swapped, tmp_path / "poisoned").detector.model
    [reason] = objections(good, poisoned, table, nowhere)
    assert "rows labelled 'flood'" in reason
    other = quick_train(table.rename({"bytes": "octets"}), tmp_path / "other").detector.model
    assert objections(changed(good, baseline=None, margin_threshold=1e6), good, table, nowhere) == []
    assert objections(other, good, table, nowhere) == []


def test_a_model_of_the_first_flow_features_can_be_tried_against(site):
    site.mark(site.detect(day(1, GUESSING)), "attack")
    stored = fedids.Detector.load(Path(__file__).parents[1] / "stored" / "model-1-flows").model
    assert stored.schema.version == 1
    assert tried(site, plant.model(), old=stored) == []
    assert "misses incident" in tried(site, changed(baseline=None), old=stored)[0]

"""What a site's verdicts do to the next run and to calibration."""

import logging
import shutil

import numpy as np
import plant
import pytest
from incidents_of_plant import day, guessing
from plant import LOCK, STRANGER, routine

import fedids
from fedids.data.sources import Table
from fedids.features.sets import FLOW_FEATURES
from fedids.simulation.partition import own_data
from fedids.site import file
from fedids.storage.scratch import Scratch
from fedids.training.recipe import Recipe

NORMAL = plant.ordered(routine()).flows
BAD_DAY = day(1, guessing(STRANGER, LOCK, 22)).flows
ATTACK_FLOWS = BAD_DAY.filter(src_ip=STRANGER).height


def train(data, out, **options):
    return fedids.train(data, out, workers=1, **options)


@pytest.fixture(scope="module")
def detected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    train({"plant": NORMAL}, folder / "run")
    [found] = fedids.find_incidents(folder / "run", plant.saved(folder / "bad.csv", plant.Records(BAD_DAY)))
    return folder, found.id


@pytest.fixture
def run(detected, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    return shutil.copytree(detected[0] / "run", tmp_path / "run")


def knows_stranger(run):
    return any(STRANGER in file.load(path).device_at for path in run.glob("sites/*.db"))


def verdicts_on_attack(run):
    return fedids.Detector.load(run).predict(BAD_DAY).filter(BAD_DAY["src_ip"] == STRANGER)


@pytest.mark.parametrize("inputs", [{"plant": NORMAL.vstack(BAD_DAY)}, {"plant": NORMAL, "today": BAD_DAY}])
def test_an_unreviewed_incident_is_not_learned_whatever_its_input_is_called_and_the_user_is_told(
    run, detected, caplog, inputs
):
    for _ in range(2):
        train(inputs, run, overwrite=True)
        assert not knows_stranger(run)
    assert f"{ATTACK_FLOWS} flows and other records are not learned as normal" in caplog.text
    assert f"unreviewed: {detected[1]}. If one is harmless" in caplog.text
    assert (verdicts_on_attack(run)["verdict"] == "attack").all()
    assert fedids.Detector.load(run).model.session is None  # It is no label either.

    fedids.mark(run / "sites/plant.db", detected[1], "harmless")
    train(inputs, run, overwrite=True)
    assert knows_stranger(run)


@pytest.mark.parametrize("name", ["plant", "renamed"])
def test_a_confirmed_attack_is_a_class_of_the_next_run_though_its_file_is_no_input(run, detected, tmp_path, name):
    fedids.mark(run, detected[1], "attack", as_class="guessing")
    later = train({name: NORMAL}, tmp_path / "later", memory=run)
    assert later.detector.schema.classes == ("benign", "guessing")
    assert (verdicts_on_attack(later.path)["class"] == "guessing").mean() > 0.8
    assert (later.detector.predict(day(2).flows)["verdict"] == "attack").mean() <= 0.01
    assert fedids.list_incidents(later.path / "sites/plant.db")[0].verdict == "attack"


def test_a_verdict_that_was_undone_teaches_nothing(run, detected):
    before = fedids.Detector.load(run).model.content
    fedids.mark(run, detected[1], "attack")
    fedids.unmark(run, detected[1])
    assert train({"plant": NORMAL}, run, overwrite=True).detector.model.content == before


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "attack"),
        ({"classes": ("benign", "scan", "Guessing"), "fallback": None}, "Guessing"),
        ({"classes": ("benign", "scan", "attack"), "fallback": None}, "attack"),
        ({"aliases": {"guessing": "benign"}}, "attack"),
        ({"label": None}, None),
    ],
)
def test_a_deployed_site_trains_on_its_attacks_under_the_classes_that_were_agreed(run, detected, changes, expected):
    fedids.mark(run, detected[1], "attack", as_class="guessing")
    schema, table = (
        FLOW_FEATURES.schema.model_copy(update=changes),
        Table.read(NORMAL.vstack(BAD_DAY), FLOW_FEATURES, Scratch()),
    )
    data = own_data("plant", table, schema, Recipe(), run / "sites/plant.db")
    labels = data.training.labels[data.training.labels >= 0]
    assert list(np.array(schema.classes)[labels]) == [expected] * ATTACK_FLOWS * bool(expected)
    assert sum(map(len, (data.training, data.validation, data.test))) == table.frames.height - ATTACK_FLOWS * (
        not expected
    )


def test_calibration_leaves_incidents_out_even_if_what_is_flagged_is_called_normal(run, tmp_path):
    alone = shutil.copy(run / "model.onnx", tmp_path / "alone.onnx")

    def still_flagged(model, **options):
        calibrated = fedids.Detector.load(model).calibrate(BAD_DAY, flagged="normal", **options)
        return (calibrated.predict(BAD_DAY).filter(BAD_DAY["src_ip"] == STRANGER)["verdict"] == "attack").mean()

    assert still_flagged(run) == still_flagged(run, site="plant") == still_flagged(alone, site=run) == 1
    assert still_flagged(alone) < 0.5

"""Files in each format that was ever released still open. Add to stored/; never replace what is there.

All of it was made from synthetic data. Its keys, in kits and Paillier runs, guard nothing.
"""

import gzip
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from threading import Event

import polars as pl
import pytest
from deploy.cluster import Cluster
from incidents_of_plant import EVENTS, Site, day
from polars.testing import assert_frame_equal
from samples import QUICK, assert_ends_alike, quick_train, traffic_table

import fedids
from fedids.data.synthetic_plant import write_plant
from fedids.detection.site_baseline import SiteBaseline
from fedids.sensor.outputs.eve import EveWriter
from fedids.sensor.sensor import Sensor, closed
from fedids.sensor.state import StateFile
from fedids.sensor.watch import Watch
from fedids.site import file
from fedids.tables.schema import Schema
from fedids.traffic.live.follow import Follower
from fedids.triage import changes, status, verdicts

STORED = Path(__file__).with_name("stored")
TABLE, FRESH = STORED / "inputs/table.csv", STORED / "inputs/fresh.conn.log.gz"
LOGS = [STORED / f"inputs/{site}.conn.log.gz" for site in ("assembly", "warehouse", "waterworks")]
OFFER = {
    "contracts": {"willingness": list(range(1, 11)), "share": [1] * 10},
    "willingness": {"site-01": 10, "site-02": 7, "site-03": 3},
}


def test_a_model_of_format_1_gives_the_verdicts_that_it_gave():
    rows = {
        "bytes": [400, 7, 22000, 400],
        "packets": [10, 2, 300, 10],
        "jitter": 0,
        "proto": ["tcp", "tcp", "udp", "sctp"],
    }
    verdicts = fedids.Detector.load(STORED / "model-1.onnx").predict(pl.DataFrame(rows))
    assert verdicts["class"].to_list() == ["benign", "scan", "flood", "unknown"]
    assert verdicts["score"].to_list() == pytest.approx([0.13797, 11.676, 15.101, 16.420], rel=1e-3)


@pytest.mark.parametrize(("name", "rows"), [("table", TABLE), ("flows", FRESH), ("flows-unlabelled", FRESH)])
def test_models_of_format_1_give_every_verdict_that_they_gave(name, rows):
    then = pl.read_csv(STORED / f"model-1-{name}/verdicts.csv.gz", infer_schema_length=None)
    now = pl.concat(fedids.Detector.load(STORED / f"model-1-{name}").scan(rows)).select(then.columns)
    assert_frame_equal(now, then, check_dtypes=False, rel_tol=1e-3, abs_tol=1e-3)


@pytest.mark.parametrize("name", ["flows", "flows-unlabelled"])
def test_models_of_format_1_give_the_incidents_that_they_gave(name):
    then = json.loads((STORED / f"model-1-{name}/incidents.json").read_text())
    now = fedids.find_incidents(STORED / f"model-1-{name}", FRESH)
    assert [{key: getattr(incident, key) for key in then[0]} for incident in now] == then


def test_a_checkpoint_of_format_1_resumes_with_its_recipe_and_schema(tmp_path):
    shutil.copy(STORED / "checkpoint-1.safetensors", tmp_path / "checkpoint.safetensors")
    run = fedids.train(traffic_table(), tmp_path, resume=True, recipe=STORED / "recipe-1.toml", workers=1)
    assert run.metrics["accuracy"] > 0.95
    assert run.detector.schema == Schema.load(STORED / "schema-1.json")


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        *((name, TABLE, {}) for name in ("masked", "paillier", "none", "trimming")),
        *((name, TABLE, {"label": "none"}) for name in ("unlabelled", "unlabelled-paillier")),
        ("flows", LOGS, {}),
        ("contracts", TABLE, OFFER),
    ],
)
def test_a_run_of_format_1_that_was_stopped_half_way_ends_as_it_would_have(tmp_path, name, data, options):
    folder = shutil.copytree(STORED / f"run-1-{name}", tmp_path / "run")
    then = json.loads((folder / "finished.json").read_text())
    run = fedids.train(data, folder, resume=True, workers=1, **options)
    assert_ends_alike(run)
    if "ledger" in then:
        assert json.loads((folder / "ledger.json").read_text()) == then["ledger"]


def test_the_name_of_a_built_in_recipe_that_has_changed_since_resumes_its_run(tmp_path):
    folder = shutil.copytree(STORED / "run-1-masked", tmp_path / "run")
    with pytest.raises(fedids.FedidsError, match="started with"):
        fedids.train(TABLE, folder, resume=True, recipe="fedavg", workers=1)
    assert_ends_alike(fedids.train(TABLE, folder, resume=True, recipe="default", workers=1))
    assert fedids.Recipe.load(folder / "recipe.toml").network.ramps == 0


def test_a_follower_goes_on_from_a_place_of_format_1(tmp_path):
    log, stop = tmp_path / "conn.log", Event()
    log.write_bytes(gzip.decompress(FRESH.read_bytes()))
    stop.set()
    with StateFile(Path(shutil.copy(STORED / "follow-1.json", tmp_path)), log) as state:
        follower = Follower(log, state.saved.place)
    assert sum(batch.height for batch in follower.batches(stop)) == fedids.read(log).height - 500


def test_a_sensor_goes_on_from_a_state_of_format_2(tmp_path):
    """It was saved after 500 flows, with incidents open and flows held back."""
    log, site, stop = tmp_path / "conn.log", tmp_path / "assembly.db", Event()
    log.write_bytes(gzip.decompress(FRESH.read_bytes()))
    fedids.learn(site, LOGS[0])
    stop.set()
    sensor = Sensor(STORED / "model-1-flows", site=site)
    with StateFile(Path(shutil.copy(STORED / "follow-2.json", tmp_path)), log) as state:
        assert state.saved.place.held
        reports = list(Watch(sensor, Follower(log, state.saved.place), state, EveWriter()).reports(stop))
    assert "192.0.2.201" not in {new.host for report in reports for new in report.incidents if new.status == "open"}
    assert 0 < sensor.counts["flows"] - (fedids.read(log).height - 500) < 500
    incidents = {incident.host: incident for incident in closed([*reports, sensor.analysis.flush()])}
    assert (incidents["192.0.2.201"].id, incidents["192.0.2.201"].flows) == ("9cb873efb4ec", 125)
    assert incidents["192.0.2.2"].flows == 201


@pytest.fixture
def site(tmp_path):
    """Learned from the synthetic plant's normal capture, and a DHCP lease, a DNS answer and a call to the internet."""
    return shutil.copy(STORED / "site-1.db", tmp_path)


def test_a_site_file_of_format_1_opens_whole(site):
    then, habits = json.loads((STORED / "site-1.json").read_text()), file.load(Path(site))
    assert {name: habits[name].height for name in then["rows"]} == then["rows"]
    assert (habits.name, list(habits.networks), habits.hours) == (then["name"], then["networks"], then["hours"])
    assert sum(SiteBaseline.unpack(habits.baseline).distances) == then["baseline_rows"]
    now = json.loads(json.dumps([asdict(device) for device in fedids.devices(site)], default=str))
    assert [{key: device[key] for key in then["devices"][0]} for device in now] == then["devices"]


def test_a_site_file_of_format_1_still_detects_and_learns(site, tmp_path):
    def named(capture):
        sensor = Sensor(STORED / "model-1-flows", site=site, record=False)
        return {(incident.host, incident.kind) for incident in closed(sensor.read([capture]))}

    plant, before = write_plant(tmp_path), file.load(Path(site))
    assert named(plant.later) == {("203.0.113.11", "command"), ("203.0.113.66", "spoofing")}
    fedids.learn(site, plant.later)
    after = file.load(Path(site))
    assert (before.hours, after.hours) == (12, 12.5)
    assert set(after.devices) == {*before.devices, "203.0.113.66"}
    assert after["names"].equals(before["names"])
    assert not named(plant.later)


def test_the_incidents_and_verdicts_of_a_site_file_of_format_1_still_hold(tmp_path):
    site = Site.make(tmp_path)
    shutil.copy(STORED / "site-1-verdicts.db", site.path)
    rogue, write, forgery = fedids.list_incidents(site.path)
    assert [entry.incident.kinds for entry in (write, forgery)] == [("command",), ("spoofing",)]
    assert [own.verdict for own in (rogue, write, forgery)] == ["attack", "harmless", "unreviewed"]
    assert (rogue.review.note, write.incident.severity, forgery.incident.kind) == ("A laptop", "high", "spoofing")
    assert [attack.flows["label"].to_list() for attack in verdicts.confirmed_attacks(site.path)] == [["rogue"] * 2]
    assert [change.finding.function for change in changes.pending(site.path)] == [4]
    assert [sensor.counts for sensor in status.sensors(site.path)] == [{"flows": 9}]
    again = day(2, *(EVENTS[kind][0] for kind in ("new-device", "command", "spoofing")))
    site.learn(again)
    assert [incident.kind for incident in site.detect(again)] == ["new-device", "spoofing"]


def test_kits_of_format_1_still_make_a_fleet(tmp_path):
    for seed, name in enumerate("abc"):
        traffic_table(300, seed).write_csv(tmp_path / f"{name}.csv")
    schema = STORED / "schema-1.json"
    with Cluster(tmp_path, "abc", kits=STORED / "kits-1") as cluster:
        cluster.start_all()
        cluster.start_training(f"--schema={schema}", *(f"--set={key}={value}" for key, value in QUICK.items()))
        local = quick_train([tmp_path / f"{name}.csv" for name in "abc"], tmp_path / "local", schema=schema)
        assert cluster.end_of("train") == 0
    assert (tmp_path / "kits/a/model.onnx").read_bytes() == local.detector.model.content

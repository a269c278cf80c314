import logging
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from samples import quick_train
from wire import flow_table

from fedids import Detector
from fedids.detection.bursts import burst_hosts
from fedids.errors import FedidsError
from fedids.features.sets import FLOW_FEATURES
from fedids.features.windows import Windows

INTRUDER = "192.0.2.66"


def routine(count, port=123, seed=0):
    random = np.random.default_rng(seed)
    starts, sizes = np.cumsum(random.uniform(2, 8, count)), random.integers(70, 200, count)
    return flow_table(*({"start": a, "dst_port": port, "src_ip_bytes": b} for a, b in zip(starts, sizes, strict=True)))


def unanswered(count, every_s, field, value):
    silent = {"src_ip": INTRUDER, "dst_ip": "192.0.2.200", "dst_packets": 0, "dst_ip_bytes": 0}
    return flow_table(*({**silent, "start": 500 + every_s * at, field: value(at)} for at in range(count)))


def scan(count):
    return unanswered(count, 0.01, "dst_port", lambda at: 2000 + at)


def together(*tables):
    return pl.concat(tables).sort("start")


def flagged(detector, flows):
    return (detector.predict(flows)["verdict"] == "attack").mean()


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """Trained without labels on traffic of which a twentieth is a scan."""
    sites = {"a": together(routine(1900), scan(200)), "b": routine(1900, seed=1)}
    return quick_train(sites, tmp_path_factory.mktemp("run"), {"rounds": 1}, privacy="none").detector


def test_a_scan_in_unlabelled_training_flows_is_not_learned(detector):
    verdicts = detector.predict(scan(200)).tail(190)
    assert set(verdicts["class"]) == {"unknown"}
    assert "src_failed_1m 200 (usual 0)" in verdicts["reasons"][-1]
    assert flagged(detector, routine(2000, seed=2)) < 0.02


def test_the_empty_windows_at_the_start_of_a_capture_raise_no_alarm(detector):
    assert flagged(detector, routine(100, seed=2)) <= 0.02


def test_a_flood_is_a_burst_from_its_first_flow_but_a_steady_collector_is_none():
    flood, steady = (unanswered(count, 0.15, "src_port", lambda at: at) for count in (400, 15_000))
    assert set(burst_hosts(FLOW_FEATURES.add(flood, Windows()))) == {"192.0.2.200"}
    assert burst_hosts(FLOW_FEATURES.add(steady, Windows())).is_null().all()


def test_another_site_is_learned_only_on_the_users_word(detector, caplog):
    caplog.set_level(logging.INFO)
    with pytest.raises(FedidsError, match="over 5%"):
        detector.calibrate(routine(1500, port=5683))
    assert "udp, coap, unknown: service coap (usual ntp)" in caplog.text

    calibrated = detector.calibrate(routine(1500, port=5683), flagged="normal")
    assert calibrated.model.rule.calibrated
    assert flagged(calibrated, routine(2000, port=5683, seed=3)) < 0.02
    assert flagged(calibrated, scan(200)) > 0.95


@pytest.mark.parametrize(("size", "word"), [(40, None), (2000, "attack")])
def test_an_intruder_is_listed_and_not_learned(detector, caplog, size, word):
    caplog.set_level(logging.INFO)
    intruder = unanswered(size, 3, "dst_port", lambda _: 23)
    calibrated = detector.calibrate(together(routine(1500, seed=4), intruder), flagged=word)
    assert f"from {INTRUDER}, udp, telnet" in caplog.text
    assert flagged(calibrated, intruder) == 1


def test_calibrating_again_and_again_does_not_add_up_false_alarms(detector):
    for seed in range(5, 10):
        detector = detector.calibrate(routine(1500, seed=seed))
    assert flagged(detector, routine(4000, seed=10)) < 0.02


def test_only_plenty_of_rows_tighten_the_threshold(detector):
    # Routine alone lies within the tolerance, where the threshold is as low as it gets.
    varied = together(routine(1500, seed=11), routine(10, port=53).with_columns(pl.col("start") + 3000))
    loose = detector.calibrate(varied, flagged="normal", false_alarms=0.002)
    before = loose.model.rule.distance_threshold
    assert loose.calibrate(routine(100), false_alarms=0.1).model.rule.distance_threshold >= before
    assert loose.calibrate(routine(1500), false_alarms=0.1).model.rule.distance_threshold < before


def test_excluded_hosts_are_not_seen_and_too_few_rows_are_refused(detector, tmp_path):
    (tmp_path / "exclude.toml").write_text(f'hosts = ["{INTRUDER}"]')
    calibrated = detector.calibrate(together(routine(600), scan(600)), exclude=tmp_path / "exclude.toml")
    assert flagged(calibrated, scan(200)) > 0.95
    for flows in (routine(20), routine(20).clear()):
        with pytest.raises(FedidsError, match="rows are left to learn from"):
            detector.calibrate(flows, flagged="normal")
    with pytest.raises(FedidsError, match="false-alarm rate above 0"):
        detector.calibrate(routine(600), false_alarms=0)


def test_the_command_needs_no_pytorch_and_keeps_an_existing_model(detector, tmp_path):
    detector.save(tmp_path / "old.onnx")
    names = {"start": "ts", "src_ip": "id.orig_h", "src_port": "id.orig_p", "dst_ip": "id.resp_h"}
    names |= {"dst_port": "id.resp_p", "protocol": "proto", "duration_s": "duration", "src_packets": "orig_pkts"}
    names |= {"dst_packets": "resp_pkts", "src_ip_bytes": "orig_ip_bytes", "dst_ip_bytes": "resp_ip_bytes"}
    routine(600).select(*names, conn_state=pl.lit("SF")).rename(names).write_ndjson(tmp_path / "conn.log")
    script = "import sys; sys.modules['torch'] = None; from fedids.cli.main import main; main()"
    line = [sys.executable, "-c", script, "calibrate", "old.onnx", "conn.log", "--false-alarms", "0.05"]
    subprocess.run([*line, "--out", "new.onnx"], cwd=tmp_path, check=True)
    assert Detector.load(tmp_path / "new.onnx").model.rule.false_alarms == 0.05
    with pytest.raises(FedidsError, match="exists already"):
        detector.save(tmp_path / "new.onnx")

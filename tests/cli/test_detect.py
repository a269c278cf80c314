"""`fedids demo`, and `fedids detect` with the model that it leaves."""

import io
import json
import shutil
import socket
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pytest
from isolation import isolated, knock
from samples import QUICK, traffic_table

from fedids import Detector, list_incidents, train
from fedids.cli.demo import free_folder
from fedids.cli.main import main
from fedids.sensor.sensor import find_incidents

FEDIDS = [sys.executable, "-c", "from fedids.cli.main import main; main()"]
OFFLINE = (
    "import socket; socket.socket.connect = socket.socket.bind = socket.socket.sendto = socket.getaddrinfo = None; "
)
PLANTED = [("scan", "192.0.2.201"), ("flood", "192.0.2.2"), ("anomaly", "192.0.2.202"), ("scan", "192.0.2.203")]
NO_SITE = (
    "There is no site file, so the model judges alone. That finds scans, floods and odd flows, and misses new devices, "
    "conversations and commands, spoofing, beacons and silence. Give one with --site.\n"
)
RULE = '[[allow]]\nreason = "=our scanner"\nsource = "192.0.2.201"\n'


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    command = [*FEDIDS[:2], OFFLINE + FEDIDS[2], "demo"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "fedids-demo", done.stdout


@pytest.fixture
def folder(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shutil.copy(demo[0] / "model.onnx", "model.onnx")
    shutil.copy(demo[0] / "synthetic" / "synthetic-fresh.conn.log", "fresh.log")
    Path("allow.toml").write_text(RULE)
    return tmp_path


@pytest.fixture
def detect(folder, monkeypatch, capsys):
    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["fedids", "detect", "model.onnx", *arguments.split()])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def start(arguments, stdout=subprocess.PIPE):
    command = [*FEDIDS, "detect", "model.onnx", *arguments.split()]
    process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert process.stderr.readline().startswith("Watching")
    return process


def test_the_demo_ends_with_the_planted_attacks_and_what_to_try(demo, folder):
    assert [(incident.kind, incident.host) for incident in find_incidents("model.onnx", "fresh.log")] == PLANTED
    for part in ("SYNTHETIC", "Scan by 192.0.2.201 of 250 ports", "Flood on 192.0.2.2", "4 incidents", "Try next"):
        assert part in demo[1]


def test_the_demo_begins_with_a_rogue_write_and_a_poisoning_and_a_normal_day_is_quiet(demo):
    plant, captures = demo[0] / "plant", demo[0] / "synthetic"
    write, poisoning = find_incidents(plant, captures / "synthetic-plant-later.pcap")
    assert (write.host, poisoning.host) == ("203.0.113.11", "203.0.113.66")
    assert "write" in write.title
    assert "00:00:5e:00:53:42" in poisoning.title
    assert demo[1].index(write.timeline[0].text) < demo[1].index(poisoning.title) < demo[1].index("Scan by")
    assert all(f"fedids {command} fedids-demo/" in demo[1] for command in ("devices", "commands"))
    assert not find_incidents(plant, captures / "synthetic-plant-normal.pcap")


def test_the_demo_ends_with_the_command_that_opens_its_incidents(demo):
    program, command, *sites = demo[1].splitlines()[-1].split()
    assert (program, command) == ("fedids", "console")
    hosts = [entry.incident.host for site in sites for entry in list_incidents(demo[0].parent / site)]
    assert sorted(hosts) == sorted(["203.0.113.11", "203.0.113.66", *(host for _, host in PLANTED)])


def test_another_demo_takes_another_folder(demo):
    assert free_folder(demo[0]) == demo[0].with_name("fedids-demo-2")
    assert free_folder(demo[0] / "model.onnx") == demo[0] / "model.onnx-2"


def test_eve_reports_each_incident_twice_and_allowed_traffic_is_counted(detect):
    status, out, err = detect("fresh.log --format eve --allow allow.toml")
    alerts = [json.loads(line)["alert"]["metadata"] for line in out.splitlines()]
    updated = [alert["host"] for alert in alerts if alert["status"] == ["updated"]]
    # The first at its hundredth flow. The ping sweep too if the classifier, which never met one, happens to be sure.
    assert updated in ([["192.0.2.202"]], [["192.0.2.202"], ["192.0.2.203"]])
    alerts = [alert for alert in alerts if alert["status"] != ["updated"]]
    expected = [([kind], [host], [state]) for kind, host in PLANTED[1:] for state in ("open", "closed")]
    assert sorted((alert["kind"], alert["host"], alert["status"]) for alert in alerts) == sorted(expected)
    assert alerts[0]["model_sha256"] == [Detector.load("model.onnx").model.sha256]
    assert (status, err) == (0, NO_SITE + "Silenced 250 flagged flows: =our scanner\n")


def test_csv_has_each_flow_with_the_detectors_verdict(detect):
    table = pl.read_csv(io.StringIO(detect("fresh.log --format csv --allow allow.toml")[1]), infer_schema=False)
    columns = "src_ip", "verdict", "class", "reasons"
    assert table.select(columns).equals(pl.concat(Detector.load("model.onnx").scan("fresh.log")).select(columns))
    assert table["allowed"].drop_nulls().to_list() == ["'=our scanner"] * 250


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "--interface NAME"),
        ("fresh.log --interface lo", "one or the other"),
        ("--interface eth99", "no interface eth99"),
        ("fresh.log fresh.log --follow", "one log"),
        ("missing.log --follow", "missing.log is not a file"),
        ("fresh.log --metrics-port 9000", "goes with"),
        ("fresh.log --allow fresh.log", "not valid TOML"),
        ("fresh.log --allow missing.toml", "missing.toml"),
    ],
)
def test_a_mistake_is_a_short_message(detect, arguments, complaint):
    status, out, err = detect(arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert complaint in err


def test_a_table_gets_a_summary_and_no_eve(detect):
    traffic_table().write_csv("table.csv")
    train("table.csv", "run", sites=2, workers=1, settings=QUICK).detector.save("model.onnx", overwrite=True)
    assert "rows are flagged" in detect("table.csv")[1]
    status, out, err = detect("table.csv --format eve")
    assert (status, out) == (2, "")
    assert "no hosts or times" in err


def test_incidents_so_far_are_closed_before_an_error(detect):
    status, out, err = detect("fresh.log missing.log --format eve")
    assert (status, out.count('"status":["closed"]')) == (2, len(PLANTED))
    assert "missing.log" in err


def test_a_closed_pipe_ends_quietly(folder):
    with start("fresh.log --follow --format csv") as process:
        process.stdout.close()
        assert process.stderr.read() in ("", NO_SITE)


def test_a_followed_log_loses_no_flow_to_rotation_reloads_or_a_restart(folder, detect):
    lines, log = Path("fresh.log").read_text().splitlines(keepends=True), Path("conn.log")
    header, rows = "".join(lines[:4]), lines[4:]
    newer = Detector.load("model.onnx").calibrate("fresh.log", flagged="attack")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def await_metrics(*wanted):
        for _ in range(300):
            text = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read().decode()
            if all(part in text for part in wanted):
                return
            time.sleep(0.1)
        pytest.fail(f"{wanted} not in {text}")

    def append(first, last):
        with log.open("a") as stream:
            stream.writelines(rows[first:last])

    log.write_text(header + "".join(rows[:100]))
    Path("allow.toml").write_text("")
    arguments = f"conn.log --follow --format csv --allow allow.toml --metrics-port {port}"
    with Path("before.csv").open("w") as out, start(arguments, out) as process:
        try:
            Path("model.onnx").write_bytes(b"damaged")
            Path("allow.toml").write_text(RULE)
            await_metrics("fedids_stale_files 1")
            append(100, 1000)
            await_metrics("fedids_flows_total 1000", "fedids_silenced_total 250")
            newer.save("model.onnx", overwrite=True)
            append(1000, 1500)
            await_metrics("fedids_flows_total 1500", "fedids_stale_files 0", newer.model.sha256)
        finally:
            process.terminate()
        assert "The last good model.onnx stays in use" in process.stderr.read()
    append(1500, 2000)
    log.rename("conn.log.1")
    log.write_text(header + "".join(rows[2000:]))
    with Path("after.csv").open("w") as out, start(arguments, out) as again:
        try:
            await_metrics(f"fedids_flows_total {len(rows) - 1500}")
        finally:
            again.terminate()
        assert f"Health: {len(rows) - 1500:,} flows" in again.stderr.read()
    assert (process.returncode, again.returncode) == (0, 0)

    Path("whole.csv").write_text(detect("fresh.log --format csv")[1])
    before, after, whole = (pl.read_csv(f"{name}.csv", columns=range(11)) for name in ("before", "after", "whole"))
    assert sorted(before.rows() + after.rows()) == sorted(whole.rows())


def scan_loopback():
    """The scan goes on through a restart. The last sensor finds nowhere to save, so it closes the incident."""
    arguments = "--interface lo --format eve --state kept/state.json"
    with start(arguments) as process:
        try:
            began = time.time()
            knock(range(1, 301))
            opened = json.loads(process.stdout.readline())
        finally:
            process.terminate()
        assert (process.stdout.read(), "0 kernel drops" in process.stderr.read()) == ("", True)
    with start(arguments) as again:
        try:
            knock(range(301, 401))
            Path("kept").rename("gone")
            Path("kept").touch()
        finally:
            again.terminate()
        closed = json.loads(again.stdout.read())["alert"]["metadata"]
    assert (opened["src_ip"], opened["alert"]["signature"]) == ("127.0.0.9", "fedids scan")
    assert (closed["incident_id"], closed["status"]) == (opened["alert"]["metadata"]["incident_id"], ["closed"])
    assert (closed["ports"], process.returncode, again.returncode) == (["400"], 0, 0)
    assert datetime.fromisoformat(opened["timestamp"]).timestamp() - began < 10


def test_a_live_scan_is_reported_on_a_silent_link_and_is_one_incident_through_a_restart(folder):
    isolated(scan_loopback)

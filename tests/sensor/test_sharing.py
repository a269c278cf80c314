"""A sensor, the commands and any other program share one site file. These are real processes, and some are killed."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import plant
import pytest
from incidents_of_plant import EVENTS, Site, day
from plant import DAY, PLCS, STRANGER, T0, flows

import fedids
from fedids.sensor.sensor import Sensor
from fedids.site import file
from fedids.triage import queue, status

FEDIDS = [sys.executable, "-c", "from fedids.cli.main import main; main()"]
MARKS_FOR_EVER = """
import itertools, sys, fedids
for number in itertools.count():
    fedids.mark(sys.argv[1], sys.argv[2], "attack", note=f"{sys.argv[3]} {number}")
    print(f"{sys.argv[3]} {number}", flush=True)
"""
DIES_WHILE_WRITING = """
import os, sqlite3, sys
with sqlite3.connect(sys.argv[1]) as database:  # It writes so much that some of it reaches the file.
    database.execute("DELETE FROM incidents")
    database.executemany("INSERT INTO names VALUES (?, ?, 0)", [("x" * 999, "y")] * 9999)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def site(tmp_path):
    return Site.make(tmp_path)


@pytest.fixture
def start(site):
    with ExitStack() as stack:

        def start(*command, **more):
            process = stack.enter_context(
                subprocess.Popen(command, cwd=site.folder, stdout=subprocess.PIPE, text=True, **more)
            )
            stack.callback(process.kill)
            return process

        yield start


def until(condition):
    for _ in range(1200):
        if result := condition():
            return result
        time.sleep(0.1)
    raise TimeoutError


def logged(site, when, source, target=PLCS[0], port=502):
    """One connection, and then one of the plant's own that is late enough to move the sensor's clock past it."""
    with (site.folder / "conn.log").open("a") as log:
        for time_s, *ends in (
            (when, source, target, port),
            *((when + wait, plant.HMI, PLCS[0], 502) for wait in (200, 400)),
        ):
            row = dict(zip(("id.orig_h", "id.resp_h", "id.resp_p"), ends, strict=True))
            row |= {"ts": T0 + DAY + time_s, "id.orig_p": 40000, "proto": "tcp", "duration": 0.1, "conn_state": "SF"}
            row |= {"history": "ShADadFf", "orig_pkts": 6, "resp_pkts": 5, "orig_ip_bytes": 400, "resp_ip_bytes": 500}
            log.write(json.dumps(row) + "\n")


def hosts(site):
    return [(entry.incident.host, entry.verdict) for entry in fedids.list_incidents(site.path)]


def test_a_running_sensor_records_follows_a_verdict_and_loses_nothing_when_it_is_killed(site, start):
    command = (*FEDIDS, "detect", ".", "conn.log", "--follow", "--state", "state.json", "--format", "eve")
    logged(site, 0, STRANGER)
    sensor = start(*command)
    alert = json.loads(sensor.stdout.readline())["alert"]["metadata"]
    fedids.mark(site.path, alert["incident_id"][0], "harmless")
    assert json.loads(sensor.stdout.readline())["alert"]["metadata"]["status"] == ["closed"]
    [health] = status.sensors(site.path)
    assert (health.has_stopped, health.model_sha256) == (False, plant.model().sha256)

    logged(site, 500, STRANGER)
    logged(site, 1000, STRANGER, PLCS[1], 22)
    assert json.loads(sensor.stdout.readline())["alert"]["metadata"]["top_ports"] == ["22/tcp"]
    logged(site, 1500, "10.0.0.67")
    sensor.kill()
    sensor.wait()
    sensor = start(*command)
    until(lambda: len(hosts(site)) > 2)
    sensor.terminate()
    assert sensor.wait() == 0
    assert hosts(site) == [(STRANGER, "harmless"), (STRANGER, "unreviewed"), ("10.0.0.67", "unreviewed")]
    assert all(queue.flows(site.path, entry.incident.id).height == 1 for entry in fedids.list_incidents(site.path))
    assert status.sensors(site.path)[0].has_stopped


def test_no_verdict_is_lost_among_writers_that_are_killed(site, start):
    [found], said = site.detect(day(1, EVENTS["command"][0])), []
    writers = [start(sys.executable, "-c", MARKS_FOR_EVER, "site.db", found.id, name) for name in "ab"]
    for writer in writers:
        said.append(writer.stdout.readline())
    for number in range(3):
        site.detect(day(1, flows(400, f"10.0.0.{100 + number}", PLCS[0], 502)))
        site.learn(day(2 + number))
    for writer in writers:
        writer.kill()
        said += writer.stdout.readlines()
    assert start(sys.executable, "-c", DIES_WHILE_WRITING, "site.db").wait() == -9
    assert (site.folder / "site.db-journal").exists()
    assert {line.strip() for line in said} <= {review.note for review in queue.history(site.path, found.id)}
    assert (len(hosts(site)), round(file.load(site.path).hours)) == (4, 4)
    with closing(sqlite3.connect(site.path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_long_learning_holds_up_nothing_but_another_and_is_undone_if_it_is_killed(site, start):
    os.mkfifo(site.folder / "endless")
    endless = start(*FEDIDS, "learn", "site.db", "endless")
    with (site.folder / "endless").open("wb"):  # It has begun to read, and waits for traffic.
        [found] = site.detect(day(1, EVENTS["command"][0]))
        site.mark([found], "attack")
        plant.saved(site.folder / "more.csv", day(2))
        second = start(*FEDIDS, "learn", "site.db", "more.csv", stderr=subprocess.PIPE)
        assert "Waiting for another process" in second.stderr.readline()
        endless.kill()
        assert second.wait() == 0
    assert (hosts(site), round(file.load(site.path).hours)) == ([(found.host, "attack")], 2)
    assert sorted(path.name for path in site.folder.glob("*site*")) == ["site.db"]


@pytest.mark.parametrize("batch", [50, 10**6])
def test_a_sensor_that_learns_first_does_not_learn_what_its_model_reports(site, caplog, batch):
    site.path.write_bytes(b"")
    sensor, traffic = Sensor(site.folder, learn_hours=0.9), day(1, EVENTS["anomaly"][0])
    for records in plant.in_batches(traffic, batch):
        sensor.reload()
        sensor.analyse(records, is_live=True)
    habits = file.load(site.path)
    assert (habits.learning_until, round(habits.hours, 1), len(habits.devices)) == (None, 0.9, 10)
    assert habits["conversations"].filter(client=plant.PC, server=plant.LOCK).is_empty()
    assert sensor.counts["flows"] == traffic.flows.height
    assert "unreviewed" in caplog.text

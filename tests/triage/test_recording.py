"""What `detect` keeps in a site file, and finding it again."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import plant
import pytest
from incidents_of_plant import EVENTS, Site, day, flood, scan
from plant import HMI, LOCK, PC, PLCS, STRANGER, claims, commands, flows, mac

import fedids
from fedids import FedidsError
from fedids.sensor.sensor import Sensor
from fedids.site import database
from fedids.triage import changes, devices, queue, recording, verdicts
from fedids.triage.queue import Filter

BAD_DAY = (EVENTS["new-device"][0], commands(np.arange(600, 900), HMI, PLCS[1], 16), flood(LOCK, 80))
BAD_DAY += (scan(PC, PLCS[2], range(1, 300)),)
VISITOR = "10.0.0.77"


def kept(site):
    ids = sorted(entry.incident.id for entry in fedids.list_incidents(site.path))
    samples = [
        read(site.path, own).drop("score", strict=False).rows() for own in ids for read in (queue.flows, queue.commands)
    ]
    return ids, samples, [sorted(verdicts.teaches(site.path, own)) for own in ids]


def test_the_same_traffic_gives_the_same_record_however_it_is_cut_and_keeps_verdicts(site, tmp_path_factory):
    found = site.detect(day(1, *BAD_DAY))
    assert {entry.incident.id: entry.incident for entry in fedids.list_incidents(site.path)} == {
        own.id: own for own in found
    }
    first = kept(site)
    assert max(map(len, first[1])) == recording.SAMPLE_ROWS
    site.mark(found[:1], "attack", note="kept")
    site.detect(day(1, *BAD_DAY))
    assert kept(site) == first
    assert queue.entry(site.path, found[0].id).review.note == "kept"
    in_parts = Site.make(tmp_path_factory.mktemp("parts"))
    in_parts.detect(day(1, *BAD_DAY), batch=70)
    assert kept(in_parts) == first


def test_the_queue_is_filtered_searched_and_paged(site):
    found = {incident.host: incident for incident in site.detect(day(1, *BAD_DAY))}
    site.mark([found[PC]], "attack", as_class="Inventory", note="50% of it, at Night")
    devices.set_note(site.path, PLCS[1], name="Boiler PLC")

    def hosts(**wanted):
        entries = queue.search(site.path, Filter(**wanted))
        assert queue.count(site.path, Filter(**wanted)) == len(entries)
        return {entry.incident.host for entry in entries}

    assert hosts() == set(found) == {STRANGER, HMI, LOCK, PC}
    assert hosts(verdict="unreviewed") == {STRANGER, HMI, LOCK}
    assert hosts(severity="high") == hosts(kind="flood") == hosts(text="FLOOD on") == {LOCK}
    assert hosts(hosts=[PLCS[0], PC]) == {STRANGER, PC}
    assert hosts(text="boiler") == hosts(text=found[HMI].id) == {HMI}
    assert hosts(text="night") == hosts(text="%") == hosts(text="inventory") == {PC}
    assert hosts(text="' OR 1 --") == hosts(text="\udcff") == hosts(text="boiler", verdict="attack") == set()
    gravest = queue.search(site.path, order="gravest")
    assert gravest[0].incident.host == LOCK
    assert queue.search(site.path, None, "gravest", 2, 1) == gravest[1:3]
    assert sum(queue.counts(site.path).values()) == 4
    assert queue.unreviewed_by_host(site.path) == dict.fromkeys((STRANGER, HMI, LOCK), 1)


def test_an_important_device_raises_severity_in_the_queue_and_in_what_detect_reports(site):
    traffic = day(1, EVENTS["command"][0])
    [found] = site.detect(traffic)
    for importance, severity in (("high", "high"), ("normal", "medium"), ("critical", "high")):
        devices.set_note(site.path, PLCS[1], importance=importance)
        assert queue.entry(site.path, found.id).incident.severity == severity
        assert site.detect(traffic) == [replace(found, severity=severity)]
        assert queue.count(site.path, Filter(severity=severity)) == 1
    devices.set_note(site.path, PLCS[1], name="Boiler")
    devices.set_note(site.path, "02:00:00:00:00:AA", name="Laptop")
    assert devices.notes(site.path) == {
        PLCS[1]: devices.Note("Boiler", "critical"),
        "02:00:00:00:00:aa": devices.Note("Laptop"),
    }
    [boiler] = [device for device in fedids.devices(site.path) if device.address == PLCS[1]]
    assert (boiler.given_name, boiler.importance) == ("Boiler", "critical")
    for address, more in (("boiler", {}), (PC, {"importance": "low"}), (PC, {"name": "x" * 101})):
        with pytest.raises(FedidsError):
            devices.set_note(site.path, address, **more)


def test_accepting_a_change_teaches_that_change_alone_and_can_be_taken_back(site):
    traffic = day(
        1, claims(100, mac(VISITOR), VISITOR, "dhcp"), commands(200, HMI, PLCS[0], 4), commands(300, HMI, PLCS[5], 5)
    )

    def listed():
        return [(change.subject, change.function) for report in site.reports(traffic) for change in report.changes]

    assert listed() == [(VISITOR, -1), (HMI, 4), (HMI, 5)]
    write, _, visitor = (change.key for change in changes.pending(site.path))
    with pytest.raises(FedidsError, match="nothing was done"):
        changes.accept(site.path, [write, "another"])
    changes.accept(site.path, [write, visitor])
    assert (listed(), changes.count(site.path), changes.count(site.path, accepted=True)) == ([(HMI, 4)], 1, 2)
    assert VISITOR in {device.address for device in fedids.devices(site.path)}
    assert [own.kind for own in site.detect(day(2, flows(400, VISITOR, PLCS[0], 502)))] == ["new-device"]
    changes.withdraw(site.path, [write, visitor])
    assert len(listed()) == 3
    assert VISITOR not in {device.address for device in fedids.devices(site.path)}


def test_a_change_that_was_learned_no_longer_waits(site, tmp_path):
    traffic = day(1, flows(200, LOCK, PC, 5683, **plant.DATAGRAM), flows(300, VISITOR, plant.WEB, 443))
    fedids.find_incidents(site.folder, plant.saved(tmp_path / "today.csv", traffic))
    assert {change.finding.subject for change in changes.pending(site.path)} == {LOCK, VISITOR}
    fedids.learn(site.path, traffic.flows.filter(traffic.flows["src_ip"] != VISITOR))
    assert [change.finding.subject for change in changes.pending(site.path)] == [VISITOR]


def test_past_the_limits_the_oldest_unreviewed_go_with_a_warning_and_no_verdict_does(site, monkeypatch, caplog):
    monkeypatch.setattr(recording, "MOST_UNREVIEWED", 3)
    monkeypatch.setattr(recording, "MOST_SAMPLED", 2)
    ids = []
    for number in range(6):
        [found] = site.detect(day(1, flows(400, f"10.0.0.{100 + number}", PLCS[0], 502)))
        site.mark([found] * (number == 0), "attack")
        ids.append(found.id)
    flows_kept = {own.incident.id: queue.flows(site.path, own.incident.id).height for own in queue.search(site.path)}
    assert flows_kept == {ids[0]: 1, ids[3]: 0, ids[4]: 1, ids[5]: 1}
    assert caplog.text.count("the oldest 1 were dropped") == 2
    with database.reading(site.path) as reader:
        assert {own for [own] in reader.execute("SELECT incident FROM patterns")} == set(flows_kept)


def test_a_site_file_that_cannot_be_written_still_detects_and_says_so_once(site, monkeypatch, caplog):
    """The file's mode would not stop root."""
    connect, before = sqlite3.connect, site.path.read_bytes()
    monkeypatch.setattr(sqlite3, "connect", lambda path, **more: connect(f"file:{path}?mode=ro", uri=True, **more))
    assert len(site.detect(day(1, *BAD_DAY), batch=100)) == 4
    assert caplog.text.count("its incidents are not recorded") == 1
    assert site.path.read_bytes() == before


def test_a_live_sensor_goes_on_while_the_file_is_held_and_records_when_it_is_free(site, caplog):
    sensor = Sensor(site.folder)
    with closing(sqlite3.connect(site.path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        sensor.reload()
        [found] = sensor.analyse(day(1, EVENTS["new-device"][0]), is_live=True).incidents
    assert fedids.list_incidents(site.path) == []
    restarted = Sensor(site.folder)
    restarted.restore(sensor.analysis.to_bytes())
    restarted.recorder.restore(sensor.recorder.to_bytes())
    restarted.save()
    assert queue.flows(site.path, found.id).height == 2
    restarted.reload()
    assert "Reloaded" not in caplog.text and "WARNING" not in caplog.text


def test_a_live_sensor_closes_a_harmless_incident_and_opens_another_for_the_next_attack(site):
    sensor, (event, other) = Sensor(site.folder), EVENTS["command"]
    [found] = sensor.analyse(day(1, event), is_live=True).incidents
    site.mark([found], "harmless")
    assert [(own.id, own.status) for own in sensor.reload().incidents] == [(found.id, "closed")]
    [new] = sensor.analyse(day(1.05, event, other), is_live=True).incidents
    assert (new.status, list(new.peers.top)) == ("open", [PLCS[2]])
    assert [entry.verdict for entry in fedids.list_incidents(site.path)] == ["harmless", "unreviewed"]


def test_what_joins_an_incident_just_as_it_is_marked_harmless_is_not_excused(site):
    sensor, (event, other) = Sensor(site.folder), EVENTS["command"]
    [found] = sensor.analyse(day(1, event), is_live=True).incidents
    site.mark([found], "harmless")
    sensor.analyse(day(1.05, event, other), is_live=True)  # It has yet to look at the file.
    sensor.save()
    assert [review.verdict for review in queue.history(site.path, found.id)] == ["harmless", "unreviewed"]
    assert [list(own.peers.top) for own in site.detect(day(2, event, other))] == [[PLCS[2]]]

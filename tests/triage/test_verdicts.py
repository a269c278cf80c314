"""What each verdict does, for every kind of finding."""

from dataclasses import replace
from typing import get_args

import plant
import pytest
from incidents_of_plant import EVENTS, day, flood, scan
from plant import DAY, HMI, LOCK, PC, PLCS, STRANGER, claims, flows, mac

import fedids
from fedids import FedidsError
from fedids.detection.findings import Kind
from fedids.sensor.sensor import closed
from fedids.site import file
from fedids.triage import queue, verdicts

every_kind = pytest.mark.parametrize("kind", EVENTS)


def kinds_in(incidents):
    return {event.kind for incident in incidents for event in incident.timeline}


def test_there_is_an_event_of_every_kind():
    assert set(get_args(Kind)) <= set(EVENTS)


@every_kind
def test_a_harmless_incident_does_not_return_and_another_attack_by_its_host_does(site, kind):
    event, other = EVENTS[kind]
    found = site.detect(day(1, event))
    assert kind.replace("tunnel", "new-conversation") in kinds_in(found)
    site.mark(found, "harmless")
    assert all(verdicts.teaches(site.path, incident.id) for incident in found)
    assert site.detect(day(1, event)) == site.detect(day(2, event), batch=100) == []
    assert {incident.host for incident in site.detect(day(3, event, other))} >= {found[0].host}

    for incident in found:
        fedids.unmark(site.path, incident.id)
    assert site.detect(day(1, event)) == found


@every_kind
def test_an_incident_that_is_not_harmless_does_not_become_a_habit(site, kind):
    event, before = EVENTS[kind][0], file.load(site.path)
    found = site.detect(day(1, event))
    if list(EVENTS).index(kind) % 2:
        site.mark(found, "attack")
    after = site.learn(day(1, event))
    assert after.hours > before.hours
    for table in ("addresses", "macs", "conversations", "commands", "internet_peers"):
        assert after[table].height == before[table].height, table
    assert kinds_in(site.detect(day(2, event))) == kinds_in(found)


@pytest.mark.parametrize("kind", ["new-device", "new-conversation", "internet", "command", "spoofing", "beacon"])
def test_what_was_new_is_not_learned_on_a_later_day_and_is_forgotten_if_it_was_not_harmless_after_all(site, kind):
    event, before = EVENTS[kind][0], file.load(site.path)
    found = site.detect(day(1, event))
    site.learn(day(5, event))
    assert kinds_in(site.detect(day(1, event))) == kinds_in(found)

    site.mark(found, "harmless")
    tables = ("macs", "conversations", "commands", "internet_peers")
    learned = site.learn(day(5, event))
    assert sum(learned[name].height - before[name].height for name in tables) > 0
    assert learned.hours == pytest.approx(2, abs=0.1)  # That hour counts once.

    site.mark(found, "attack")
    assert kinds_in(site.detect(day(1, event))) == kinds_in(found)
    assert all(file.load(site.path)[name].height == before[name].height for name in ("addresses", *tables))


def test_a_harmless_scan_excuses_no_login_and_a_harmless_flood_no_greater_one(site):
    site.mark(site.detect(day(1, scan(PC, LOCK, range(1, 90)), flood(HMI, 80, 100))), "harmless")
    login = flows(900, PC, LOCK, 22, src_packets=30)
    assert [(own.kind, own.host) for own in site.detect(day(2, login))] == [("new-conversation", PC)]
    assert [(own.kind, own.host) for own in site.detect(day(3, flood(HMI, 80, 2000)))] == [("flood", HMI)]


@every_kind
def test_a_confirmed_attack_is_reported_although_the_same_was_harmless_another_time(site, kind):
    event = EVENTS[kind][0]
    harmless, attacks = site.detect(day(1, event)), site.detect(day(2, event))
    site.mark(harmless, "harmless")
    site.mark(attacks, "attack")
    assert site.detect(day(2, event)) == attacks
    assert attacks[0].id in verdicts.conflict(site.path, harmless[0].id)
    assert harmless[0].id in verdicts.conflict(site.path, attacks[0].id)

    for incident in attacks:
        fedids.unmark(site.path, incident.id)
    assert site.detect(day(2, event)) == []
    assert not verdicts.conflict(site.path, harmless[0].id)


def test_a_confirmed_attack_takes_from_a_harmless_verdict_only_what_both_did(site):
    shared, own = flows(400, PC, HMI, 22), flows(420, PC, PLCS[0], 22)
    harmless = site.detect(day(1, shared, own, flood(LOCK, 80, 100)))
    site.mark(site.detect(day(2, shared, flood(LOCK, 80, 2000))), "attack")
    site.mark(harmless, "harmless")
    [found] = site.detect(day(3, shared, own, flood(LOCK, 80, 100)))
    assert (found.host, list(found.peers.top)) == (PC, [HMI])


def test_two_verdicts_on_one_unknown_device_are_no_conflict(site):
    [harmless], [attack] = (site.detect(day(number, event)) for number, event in enumerate(EVENTS["new-device"], 1))
    site.mark([harmless], "harmless")
    site.mark([attack], "attack")
    assert verdicts.conflict(site.path, harmless.id) == verdicts.conflict(site.path, attack.id) == ""


def test_the_gravest_that_a_verdict_teaches_is_told_first(site):
    [found] = site.detect(day(1, scan(PC, LOCK, range(1, 40)), claims([150, 160], mac(PC), PLCS[3])))
    taught = verdicts.teaches(site.path, found.id)
    assert len(taught) > 10
    assert taught[0] == f"MAC {mac(PC)} may use {PLCS[3]}"


def test_a_harmless_verdict_follows_its_device_to_a_new_lease_and_not_its_address(site):
    site.mark(site.detect(day(1, flows(400, PC, HMI, 22))), "harmless")
    moved = claims(100, mac(PC), "10.0.0.51", "dhcp"), flows(400, "10.0.0.51", HMI, 22)
    assert site.detect(day(2, *moved)) == []
    taken = claims(100, mac(STRANGER), PC, "dhcp"), flows(400, PC, HMI, 22)
    assert "new-device" in kinds_in(site.detect(day(3, *taken)))


def test_a_verdict_has_a_time_a_note_and_a_history(site):
    [found] = site.detect(day(1, EVENTS["new-device"][0]))
    entry = fedids.mark(site.folder, found.id[:5].upper(), "attack", as_class=" rogue master ", note="Seen on camera")
    assert (entry.verdict, entry.review.class_name, entry.review.note) == ("attack", "rogue master", "Seen on camera")
    assert entry.review.time > found.last
    [attack] = verdicts.confirmed_attacks(site.path)
    assert attack.flows["src_ip", "dst_ip", "label"].rows() == [(STRANGER, PLCS[0], "rogue master")] * 2
    assert fedids.unmark(site.path, found.id).review is None
    assert [review.verdict for review in queue.history(site.path, found.id)] == ["attack", "unreviewed"]
    assert verdicts.confirmed_attacks(site.path) == []


def test_a_confirmed_attacks_flows_have_the_features_that_they_had_amid_all_the_traffic(site):
    reports = site.reports(day(1, flood(LOCK, 80)))
    site.mark([incident for incident in closed(reports) if incident.kind == "flood"], "attack")
    [attack], names = verdicts.confirmed_attacks(site.path), [column.name for column in plant.model().schema.columns]
    judged = reports[0].flows.join(attack.flows, ["start", "src_ip"], "semi").sort("start")
    assert attack.flows.height == 200
    assert attack.flows.select(*names, "verdict").equals(judged.select(*names, "verdict"))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"incident": "ffff"}, "no incident of this site"),
        ({"incident": "%"}, "no incident of this site"),
        ({"incident": "\udcff" * 5}, "no incident of this site"),
        ({"verdict": "unreviewed"}, "'attack' or 'harmless'"),
        ({"verdict": "harmless", "as_class": "scan"}, "Only an attack"),
        *(({"as_class": name}, "cannot be the class") for name in ("Benign", "0", "unknown", "nan", "a\x1bb")),
        ({"note": "x" * 2001}, "2,000 characters"),
    ],
)
def test_a_bad_verdict_is_refused_and_changes_nothing(site, change, complaint):
    [found] = site.detect(day(1, EVENTS["command"][0]))
    before = site.path.read_bytes()
    with pytest.raises(FedidsError, match=complaint):
        fedids.mark(site.path, **{"incident": found.id, "verdict": "attack"} | change)
    assert site.path.read_bytes() == before


def test_what_is_done_from_a_forged_address_is_part_of_the_forgers_incident(site):
    forged = replace(plant.commands(1050, PLCS[3], PLCS[0], 16), claims=claims(1000, mac(PC), PLCS[3]).claims)
    [found] = site.detect(day(1, forged))
    assert (found.host, queue.commands(site.path, found.id)["time"].to_list()) == (PC, [plant.T0 + DAY + 1050])
    site.mark([found], "harmless")
    assert site.detect(day(2, forged)) == []

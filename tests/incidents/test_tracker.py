import shutil
import subprocess

import numpy as np
import pytest
from scoring import PASSED, SCANNER, UNANSWERED, VICTIM, flood, incidents, repeated, reports, scan, scored, track
from wire import CLIENT, SERVER, T0, pcap, tcp, udp

from fedids.features.windows import Windows
from fedids.incidents import case, tracker
from fedids.incidents.tracker import QUIET_S, Tracker

BYSTANDER = {"dst_ip": VICTIM, "main_reason": "dst_ports_10m"}


def named(*rows, **settings):
    return sorted((incident.kind, incident.host) for incident in incidents(*rows, **settings))


def test_a_scan_names_the_scanner_and_keeps_its_id():
    opened, closed = reports(*scan(200))
    assert (opened.status, closed.status, opened.id) == ("open", "closed", closed.id)
    assert closed.title == f"Scan by {SCANNER} of 200 ports on {VICTIM}"
    assert (closed.flows, closed.packets, closed.severity, closed.peers.top) == (200, 400, "medium", {VICTIM: 200})
    assert (closed.first.timestamp(), closed.last.timestamp()) == (T0, T0 + 1.99)
    assert closed.tcpdump_filter == f"host {SCANNER} and host {VICTIM} and tcp"


@pytest.mark.parametrize("sources", [2, 5, 50, 1000])
def test_a_flood_names_the_victim_and_counts_its_sources(sources):
    [incident] = incidents(*flood(1000, sources, confidence=1.0, score=99, **{"class": "syn-flood"}))
    assert (incident.kind, incident.host, incident.severity) == ("flood", VICTIM, "high")
    assert (incident.flows, incident.peers.distinct, incident.ports.top) == (1000, sources, {"80/tcp": 1000})


def test_a_host_that_floods_alone_is_named_too():
    assert named(*flood(1000, sources=1)) == [("anomaly", "10.0.0.0"), ("flood", VICTIM)]


def test_bots_that_pick_ports_at_random_are_one_flood():
    rows = [row | {"dst_port": 1000 + number} for number, row in enumerate(flood(2000, sources=40))]
    assert named(*rows) == [("flood", VICTIM)]


def test_a_reflection_flood_names_the_host_that_never_asked():
    answer = {"protocol": "udp", "src_ip": VICTIM, "dst_port": 161, "src_packets": 0, "dst_packets": 1, "src_flags": ""}
    assert named(*(row | answer | {"dst_ip": row["src_ip"]} for row in flood())) == [("flood", VICTIM)]


def test_a_victims_icmp_errors_are_not_held_against_it():
    error = {"protocol": "icmp", "src_ip": VICTIM, "src_port": 3, "dst_port": 3, "src_flags": ""}
    errors = [row | error | {"dst_ip": row["src_ip"]} for row in flood(100)]
    assert named(*flood(), *errors) == [("flood", VICTIM)]


@pytest.mark.parametrize("target", [VICTIM, SERVER])
def test_a_scan_during_a_flood_keeps_its_own_incident(target):
    assert named(*flood(), *scan(100, start=1, dst_ip=target)) == [("flood", VICTIM), ("scan", SCANNER)]


@pytest.mark.parametrize("attack", [scan(), flood(), repeated(100, 1, src_ip=SCANNER, dst_ip=VICTIM)])
def test_the_targets_ordinary_clients_are_not_blamed_for_its_counts(attack):
    [incident] = incidents(*attack, *repeated(100, 5, start=101, **BYSTANDER))
    assert incident.flows == len(attack)


def test_a_second_attacker_of_the_same_target_is_still_seen():
    guessing = repeated(100, 2, start=100, dst_ip=VICTIM, main_reason="service_flows_1m")
    assert named(*scan(), *guessing) == [("anomaly", CLIENT), ("scan", SCANNER)]


def test_a_scan_does_not_hide_the_flood_that_follows():
    assert named(*scan(start=-100), *flood(**BYSTANDER)) == [("flood", VICTIM), ("scan", SCANNER)]


def test_an_allowed_scan_raises_nothing_nor_do_its_bystanders():
    assert named(*scan(allowed="our scanner"), *repeated(100, 5, start=70, **BYSTANDER)) == []


@pytest.mark.parametrize("budget", [0.001, 0.01, 0.05])
def test_flags_at_twice_the_budget_open_nothing(budget):
    random = np.random.default_rng(0)
    rows = [row | {"src_ip": f"10.0.0.{number % 5}"} for number, row in enumerate(repeated(10_000, 10))]
    assert named(*(row if random.random() < 2 * budget else row | PASSED for row in rows), budget=budget) == []


def test_flows_that_persist_weigh_more_than_one_burst():
    assert named(*repeated(12, every_s=1)) == []
    assert named(*repeated(12, every_s=120)) == [("anomaly", CLIENT)]


def test_flags_just_over_the_threshold_must_persist_for_longer():
    assert named(*repeated(30, every_s=120, score=1.1)) == []
    assert named(*repeated(90, every_s=120, score=1.1)) == [("anomaly", CLIENT)]
    assert named(*scan(18, score=1.1)) == [("scan", SCANNER)]
    assert named(*flood(100, score=1.1)) == [("flood", VICTIM)]


def test_a_burst_weighs_the_same_whether_its_weak_flags_come_first_or_last():
    for scores in ([1.1] * 20 + [3.0] * 30, [3.0] * 30 + [1.1] * 20):
        rows = [{"start": number, "dst_port": number % 5, "score": score} for number, score in enumerate(scores)]
        live = Tracker()
        track(live, scored(*rows), 0.05)
        assert live.cases["anomaly"][CLIENT].evidence == pytest.approx(np.log(10.5) * 31.735 / np.sqrt(50), 1e-3)


def test_a_ping_sweep_is_a_scan_even_if_every_host_answers():
    pings = [{"start": host, "protocol": "icmp", "src_port": 8, "dst_ip": f"10.0.0.{host}"} for host in range(30)]
    assert named(*pings) == [("scan", CLIENT)]


def test_chatter_does_not_hide_a_beacon():
    [incident] = incidents(*repeated(60, every_s=60, dst_ip=VICTIM), *repeated(1200, every_s=3, **PASSED))
    assert (incident.host, incident.peers.top) == (CLIENT, {VICTIM: 60})


def test_a_flood_in_a_single_flow_counts_by_its_packets():
    torrent = {"src_packets": 4000, "duration_s": 10}
    assert named(torrent | {"dst_packets": 0}) == [("anomaly", CLIENT), ("flood", SERVER)]
    assert named(torrent | {"dst_packets": 2000}) == named(torrent | {"dst_packets": 0, "score": 1.2}) == []
    barely_flagged = {"src_packets": 5000, "duration_s": 5, "dst_packets": 0, "score": 1.2}
    assert named(barely_flagged) == [("anomaly", CLIENT), ("flood", SERVER)]


def test_a_confident_classifier_needs_one_flow():
    [incident] = incidents({"class": "backdoor", "confidence": 0.9999, "score": 99})
    assert (incident.classes, incident.severity) == ({"backdoor": 1}, "high")
    assert incidents({"class": "backdoor", "confidence": 0.9, "score": 99}) == []
    assert incidents({"class": "backdoor", "confidence": 0.9999, "score": 5}) == []


def test_an_incident_opens_and_closes_by_the_clock_alone():
    live = Tracker()
    assert track(live, scored(*scan(every_s=0.001))) == []
    assert [incident.status for incident in live.wait(1)] == ["open"]
    assert live.wait(QUIET_S - 70) == []
    assert [incident.status for incident in live.wait(140)] == ["closed"]
    assert live.flush() == []


def test_stray_flags_do_not_keep_an_incident_open():
    later = [row if number % 50 == 49 else row | PASSED for number, row in enumerate(repeated(2000, 5, start=100))]
    [incident] = incidents(*repeated(100, 1), *later)
    assert incident.reported.timestamp() < T0 + 200 + QUIET_S


def test_where_batches_are_cut_does_not_matter():
    rows = [*flood(300), *scan(50, start=1), *repeated(40, 100), *scan(50, start=3000)]
    live = Tracker()
    parts = [report for part in scored(*rows).iter_slices(7) for report in track(live, part)]
    assert parts + live.flush() == reports(*rows)
    assert len({report.id for report in parts}) == 4


def test_a_wild_time_does_not_stop_the_clock():
    live = Tracker()
    track(live, scored({"start": 10**8}))
    [opened] = track(live, scored(*scan(300)))
    assert opened.reported.timestamp() < T0 + 10


def test_late_flows_erase_no_evidence():
    beacon, late = repeated(12, every_s=120, start=9000), repeated(50, every_s=1, src_ip=SCANNER, **PASSED)
    live, windows = Tracker(), Windows()
    for rows in (beacon[:3], late, beacon[3:6], late, beacon[6:9], late, beacon[9:]):
        track(live, scored(*rows, windows=windows))
    assert live.flush()[-1].id == incidents(*beacon)[0].id


def test_the_words_of_a_reason_assign_no_blame():
    guessing = repeated(100, 2, start=100, dst_ip=VICTIM, reasons="dst_ports_10m 200 (usual 1)")
    assert named(*scan(), *guessing) == [("anomaly", CLIENT), ("scan", SCANNER)]


def test_memory_is_bounded_and_a_count_past_the_limit_says_so(monkeypatch):
    monkeypatch.setattr(tracker, "_MOST_CASES", 50)
    monkeypatch.setattr(case, "_MOST_SOURCES", 100)
    strangers = [row | {"dst_ip": row["src_ip"]} for row in flood(500)]
    live = Tracker()
    track(live, scored(*flood(), *strangers))
    assert sum(map(len, live.cases.values())) <= 50
    assert [incident.title for incident in live.flush()] == [f"Flood on {VICTIM} from over 100 sources"]


@pytest.mark.skipif(not shutil.which("tcpdump"), reason="needs tcpdump")
@pytest.mark.parametrize(("client", "server"), [(CLIENT, SERVER), ("2001:db8::1", "2001:db8::2")])
def test_tcpdump_takes_the_filter_and_finds_the_packets(client, server):
    hosts = {"src_ip": client, "dst_ip": server}
    pings = repeated(9, 100, **hosts, **UNANSWERED | {"protocol": "icmp", "src_port": 8, "dst_port": 0})
    [incident] = incidents(*repeated(9, 100, **hosts, dst_port=502), *pings)
    ends = {"src": client, "dst": server}
    frames = [tcp("S", **ends), tcp("SA", back=True, **ends), udp(**ends), tcp("S", ports=(40000, 80), **ends)]
    capture = pcap(enumerate(frames))
    found = subprocess.run(["tcpdump", "-nr", "-", incident.tcpdump_filter], input=capture, capture_output=True)
    assert (found.returncode, len(found.stdout.splitlines())) == (0, 2)

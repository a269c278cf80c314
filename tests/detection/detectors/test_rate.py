from dataclasses import replace

import numpy as np
from plant import (
    CLOUD,
    HMI,
    HOUR,
    LOCK,
    MIDSTREAM,
    OUTSIDER,
    PLCS,
    REFUSED,
    STRANGER,
    commands,
    flows,
    learned,
    outcome,
    routine,
)


def test_an_upload_far_beyond_the_habit_is_an_incident_and_a_learned_backup_is_not():
    upload = flows(500, LOCK, CLOUD, 8883, src_ip_bytes=50_000_000, src_packets=40_000)
    assert outcome(upload)[0] == [("upload", LOCK)]
    assert outcome(upload, site=learned(routine(), upload))[0] == []


def test_a_logs_row_for_a_whole_day_is_spread_over_it():
    assert outcome(flows(500, LOCK, CLOUD, 8883, src_ip_bytes=50_000_000, duration_s=24 * HOUR))[0] == []


def test_many_more_connections_than_ever_on_a_known_conversation():
    assert outcome(flows(np.arange(500, 1500, 2), LOCK, CLOUD, 8883))[0] == [("rate", LOCK)]
    assert outcome(flows(np.arange(500, 1500, 30), LOCK, CLOUD, 8883))[0] == []


def test_a_flood_of_writes_or_packets_on_one_connection_of_the_master():
    writes = commands(np.arange(500, 600, 0.05), HMI, PLCS[0], 5)
    assert outcome(replace(writes, flows=writes.flows.clear()))[0] == [("rate", HMI)]
    assert outcome(flows(500, HMI, PLCS[0], 502, **MIDSTREAM | {"src_packets": 9000}))[0] == [("rate", HMI)]


def test_a_syn_a_second_from_outside_names_its_source():
    assert outcome(flows(np.arange(500, 900), OUTSIDER, LOCK, 8883, **REFUSED))[0] == [("rate", OUTSIDER)]


def test_a_visitor_may_not_carry_off_a_plants_data():
    assert outcome(flows(500, STRANGER, OUTSIDER, 443, src_ip_bytes=900_000_000))[0] == [("upload", STRANGER)]


def test_a_minutes_history_is_not_held_against_ten():
    def busy(minutes):
        return flows(np.arange(0, 60 * minutes, 1), LOCK, CLOUD, 8883)

    assert outcome(busy(30), site=learned(routine(hours=1 / 60), busy(1)))[0].count(("rate", LOCK)) == 0

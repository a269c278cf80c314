import numpy as np
import pytest
from plant import (
    CLOUD,
    DAY,
    HMI,
    LOCK,
    OUTSIDER,
    PC,
    WEB,
    alerts,
    flows,
    later,
    learned,
    names,
    outcome,
    reports,
    routine,
)

from fedids.detection.detectors.beacon import period_of


def calls(period_s, jitter, count=50):
    return 100 + np.cumsum(period_s * np.random.default_rng(0).uniform(1 - jitter, 1 + jitter, count))


@pytest.mark.parametrize(("period_s", "jitter"), [(30, 0), (60, 0.2), (60, 0.7)])
def test_regular_and_jittered_calls_to_a_new_peer_are_a_beacon(period_s, jitter):
    assert outcome(flows(calls(period_s, jitter), PC, OUTSIDER, 443))[0] == [("beacon", PC)]


def test_browsing_in_bursts_is_none():
    bursts = np.cumsum(np.random.default_rng(0).lognormal(2.5, 1.8, 80) + 2)
    assert period_of(list(bursts[:30])) is None
    assert outcome(flows(bursts, PC, OUTSIDER, 443))[0] == []


def test_a_learned_peers_neighbour_and_its_name_at_a_new_address_are_none():
    assert outcome(flows(calls(60, 0), PC, WEB + "1", 443))[0] == []
    assert outcome(flows(calls(60, 0), LOCK, OUTSIDER, 8883))[0] == [("beacon", LOCK)]
    assert outcome(names(50, OUTSIDER, "lock.example"), flows(calls(60, 0), LOCK, OUTSIDER, 8883))[0] == []


@pytest.mark.parametrize(("period_s", "kinds"), [(120, set()), (25, {"beacon"})])
def test_a_device_that_left_its_cloud_for_another_address_at_the_same_pace_has_only_moved(period_s, kinds):
    others = routine(DAY, hours=2, without=[LOCK])
    assert CLOUD not in others.flows["dst_ip"]
    assert {alert.kind for alert in alerts(others, later(flows(calls(period_s, 0), LOCK, OUTSIDER, 8883)))} == kinds


@pytest.mark.parametrize(("device", "kinds"), [(HMI, {"beacon"}), (PC, set())])
def test_a_few_slow_calls_are_a_beacon_from_an_industrial_device_and_a_change_from_a_pc(device, kinds):
    site = learned(routine(), flows(10, HMI, WEB, 443))
    made = reports(routine(DAY, hours=5), later(flows(calls(1200, 0.1, 13), device, OUTSIDER, 443)), site=site)
    assert {incident.kind for report in made for incident in report.incidents} == kinds
    assert [change.kind for report in made for change in report.changes] == ["beacon"] * (not kinds)

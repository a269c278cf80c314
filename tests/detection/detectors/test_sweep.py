import pytest
from plant import (
    DAY,
    HMI,
    HOUR,
    LOCK,
    PC,
    PING,
    REFUSED,
    STRANGER,
    UNANSWERED,
    alerts,
    claims,
    flows,
    later,
    mac,
    outcome,
)


def sweep(hosts, every_s, source=PC, port=8080, shape=UNANSWERED):
    return [flows(100 + every_s * host, source, f"10.0.0.{100 + host}", port, **shape) for host in range(hosts)]


@pytest.mark.parametrize("shape", [UNANSWERED, REFUSED, PING])
@pytest.mark.parametrize("every_s", [0.1, 3 * HOUR])
def test_five_hosts_are_a_sweep_however_slow(shape, every_s):
    *_, closed = alerts(*map(later, sweep(5, every_s, shape=shape)))
    assert (closed.kind, closed.host, closed.peers.distinct) == ("sweep", PC, 5)
    assert not [alert for alert in alerts(*map(later, sweep(4, every_s, shape=shape))) if alert.kind == "sweep"]


def test_five_hosts_in_five_days_are_none():
    assert alerts(*map(later, sweep(5, DAY))) == []


def test_a_master_may_take_on_devices_that_answer_but_not_search_for_them():
    assert outcome(*sweep(6, 10, HMI, 502, {}))[0] == []
    assert outcome(*sweep(6, 10, HMI, 502))[0] == [("sweep", HMI)]


def test_a_slow_scan_of_one_hosts_ports():
    probes = (later(flows(HOUR * number, PC, LOCK, 8100 + number, **REFUSED)) for number in range(10))
    assert {(alert.kind, alert.host) for alert in alerts(*probes)} == {("sweep", PC)}


def test_a_newcomer_that_asks_for_a_subnet_by_arp():
    asked = (claims(100 + host, mac(STRANGER), STRANGER, "arp-request", f"10.0.0.{host}") for host in range(100, 130))
    assert outcome(*asked)[0] == [("sweep", STRANGER)]


def test_a_sweep_that_is_also_a_scan_is_told_once():
    *_, closed = alerts(*map(later, sweep(100, 0.1)))
    told = [event.kind for event in closed.timeline]
    assert "scan" in told
    assert "sweep" not in told
    assert "sweep" in closed.kinds  # so its findings are still the incident's evidence

import pytest
from plant import (
    DATAGRAM,
    GATEWAY,
    HMI,
    LOCK,
    MIDSTREAM,
    OUTSIDER,
    PC,
    PING,
    PLCS,
    REFUSED,
    STRANGER,
    UNANSWERED,
    WEB,
    claims,
    commands,
    flows,
    learned,
    mac,
    outcome,
    routine,
    tunnels,
)

RTU = PLCS[0]


def test_another_day_like_the_first_is_quiet():
    assert outcome() == ([], [])


@pytest.mark.parametrize(
    ("event", "kind", "host"),
    [
        (flows(100, STRANGER, RTU, 502), "new-device", STRANGER),
        (flows(100, STRANGER, PC, 8081), "new-device", STRANGER),
        (flows(100, STRANGER, OUTSIDER, 22), "new-device", STRANGER),
        (flows(100, RTU, PLCS[1], 502), "new-conversation", RTU),
        (flows(100, RTU, PLCS[1], 502, **UNANSWERED), "new-conversation", RTU),
        (flows(100, RTU, PLCS[1], 4444, **MIDSTREAM), "new-conversation", RTU),
        (flows(100, RTU, PC, 80), "new-conversation", RTU),
        (flows(100, PC, RTU, 80), "new-conversation", PC),
        (flows(100, HMI, PC, 445), "new-conversation", HMI),
        (flows(100, HMI, RTU, 23, **REFUSED), "new-conversation", HMI),
        (tunnels(100, HMI, OUTSIDER, "gre"), "new-conversation", HMI),
        (flows(100, RTU, WEB, 443), "internet", RTU),
        (flows(100, HMI, OUTSIDER, 53, **DATAGRAM), "internet", HMI),
        (flows(100, LOCK, OUTSIDER, 6667), "internet", LOCK),
        (flows(100, LOCK, OUTSIDER, 23, **UNANSWERED), "internet", LOCK),
        (flows(100, OUTSIDER, LOCK, 80), "internet", OUTSIDER),
    ],
)
def test_one_flow_that_does_not_fit_a_role_is_an_incident(event, kind, host):
    assert outcome(event)[0] == [(kind, host)]


@pytest.mark.parametrize(
    ("event", "change"),
    [
        (claims(100, mac(STRANGER), STRANGER, "arp-request"), ("new-device", STRANGER)),
        (flows(100, STRANGER, "224.0.0.251", 5353, **DATAGRAM), ("new-device", STRANGER)),
        (flows(100, STRANGER, WEB, 443), ("new-device", STRANGER)),
        (flows(100, STRANGER, RTU, 502, **UNANSWERED), ("new-device", STRANGER)),
        (flows(100, HMI, "10.0.0.17", 502), ("new-conversation", HMI)),
        (flows(100, RTU, GATEWAY, 123, **DATAGRAM), ("new-conversation", RTU)),
        (flows(100, PC, LOCK, 0, **PING), ("new-conversation", PC)),
        (flows(100, LOCK, WEB, 443), ("internet", LOCK)),
        (tunnels(100, GATEWAY, PC, "erspan"), ("new-conversation", GATEWAY)),
    ],
)
def test_news_that_fits_is_only_a_change(event, change):
    assert outcome(event) == ([], [change])


@pytest.mark.parametrize(
    "event",
    [
        flows(100, PC, OUTSIDER, 443),
        flows(100, OUTSIDER, LOCK, 80, **REFUSED),
        flows(100, RTU, HMI, 40000, **MIDSTREAM),
    ],
)
def test_another_address_on_the_internet_a_stray_and_a_reversed_flow_are_nothing(event):
    assert outcome(event) == ([], [])


def test_a_new_device_may_not_go_online_where_none_does():
    closed = learned(routine(without=(PC, LOCK)))
    assert ("new-device", STRANGER) in outcome(flows(100, STRANGER, WEB, 443), site=closed)[0]


def test_the_fleet_excuses_a_common_service_but_no_login_write_or_change_of_role():
    everything = [
        f"{zone} {name} {what}"
        for zone in ("local", "internet")
        for name in ("http", "ssh", "modbus")
        for what in ("connect", "write", "control")
    ]
    for event in (flows(100, LOCK, WEB, 80), flows(100, PC, LOCK, 80)):
        assert outcome(event)[0]
        assert not outcome(event, common=everything)[0]
    for event in (
        flows(100, PC, LOCK, 22),
        flows(100, RTU, PC, 80),
        flows(100, RTU, WEB, 80),
        commands(100, HMI, RTU, 16),
        commands(100, HMI, RTU, 8),
    ):
        assert outcome(event, common=everything)[0] == outcome(event)[0] != []


def test_a_device_keeps_its_habits_under_a_new_lease_and_its_old_address_does_not():
    moved = [claims(3700, mac(LOCK), "10.0.0.61", "dhcp"), flows(3710, "10.0.0.61", "192.0.2.99", 8883)]
    assert outcome(*moved) == ([], [])
    taken = [claims(3720, mac(STRANGER), LOCK, "dhcp"), flows(3730, LOCK, RTU, 80)]
    assert outcome(*moved, *taken)[0] == [("new-device", LOCK)]


def test_the_forged_sources_of_a_flood_are_not_listed_as_new_devices():
    sources = [flows(100 + host / 10, f"10.9.0.{host}", RTU, 502, **UNANSWERED) for host in range(1, 201)]
    incidents, changes = outcome(*sources)
    assert [incident[:2] for incident in incidents] == [("flood", RTU)]
    assert len(changes) < 10

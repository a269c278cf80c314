import numpy as np
import pytest
from plant import (
    DAY,
    GATEWAY,
    HMI,
    LOCK,
    PC,
    PLCS,
    STRANGER,
    alerts,
    claims,
    flows,
    later,
    learned,
    mac,
    outcome,
    routine,
)


@pytest.mark.parametrize("victim", [PLCS[0], GATEWAY, LOCK])
@pytest.mark.parametrize("via", ["arp-reply", "arp-request"])
def test_a_poisoner_is_named_by_its_own_address(victim, via):
    assert outcome(claims(100, mac(PC), victim, via))[0] == [("spoofing", PC)]


def test_a_stranger_is_named_by_its_mac_unless_it_has_an_address():
    forgery = claims(100, mac(STRANGER), PLCS[0])
    assert outcome(forgery)[0] == [("spoofing", mac(STRANGER))]
    assert outcome(claims(50, mac(STRANGER), STRANGER), forgery)[0] == [("spoofing", STRANGER)]


def test_the_gateway_is_guarded_before_it_has_spoken():
    [opened, _] = alerts(later(claims(100, mac(STRANGER), GATEWAY)))
    assert (opened.host, opened.tcpdump_filter) == (mac(STRANGER), f"ether host {mac(STRANGER)}")


@pytest.mark.parametrize("via", ["frame", "arp-reply"])
def test_a_routers_mac_is_no_forgery(via):
    assert outcome(claims(100, mac(GATEWAY), PLCS[0], via)) == ([], [])


def test_packets_under_anothers_address_name_their_sender():
    assert outcome(claims(100, mac(PC), PLCS[0], "frame"))[0] == [("spoofing", PC)]


def test_an_address_may_pass_on_by_a_lease_or_once_it_is_free():
    leased = claims(100, mac(STRANGER), LOCK, "dhcp"), claims(101, mac(STRANGER), LOCK)
    assert outcome(*leased)[0] == []
    assert alerts(routine(DAY, without=[LOCK]), later(claims(100, mac(STRANGER), LOCK))) == []


def test_what_is_done_under_a_forged_address_is_the_forgers_doing():
    assert outcome(claims(100, mac(PC), PLCS[0]), flows(110, PLCS[0], PLCS[1], 502))[0] == [("spoofing", PC)]


def test_an_arp_flood_names_its_sender_and_not_who_answers():
    burst = 120 + np.arange(600) / 10
    flood = claims(burst, mac(PC), PC, "arp-request", LOCK), claims(burst, mac(LOCK), LOCK, "arp-reply", PC)
    assert outcome(*flood)[0] == [("arp-flood", PC)]


def test_a_host_that_once_sent_from_a_virtual_machines_address_may_not_poison():
    site = learned(routine(), claims(5, mac(HMI), "192.168.56.1", "frame"))
    assert outcome(claims(100, mac(HMI), "192.168.56.2", "frame"), site=site)[0] == []
    assert outcome(claims(100, mac(HMI), GATEWAY, peer=PC), site=site)[0] == [("spoofing", HMI)]


def test_a_reply_for_a_third_mac_names_its_sender_unless_it_is_true():
    assert outcome(claims(100, mac(PC), GATEWAY, named="02:de:ad:be:ef:00"))[0] == [("spoofing", PC)]
    assert outcome(claims(100, mac(PC), GATEWAY, named=mac(GATEWAY))) == ([], [])


def test_a_lease_of_the_gateways_address_is_a_forgery():
    assert outcome(claims(100, mac(PC), GATEWAY, "dhcp"), claims(101, mac(PC), GATEWAY))[0] == [("spoofing", PC)]


def test_a_flood_of_replies_is_one_incident_whatever_addresses_it_makes_up():
    burst = [claims(120 + n / 100, mac(PC), f"10.0.{1 + n // 250}.{n % 250}", peer=PLCS[0]) for n in range(900)]
    assert outcome(*burst)[0] == [("arp-flood", PC)]

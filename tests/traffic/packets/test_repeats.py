import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import CLIENT, OTHER_MAC, SERVER, arp, datagram, frame, numbered, pcap, records, tcp, udp

import fedids
from fedids.traffic.packets.digests import grouped

V6 = {"src": "2001:db8::1", "dst": "2001:db8::2"}
TALK = [numbered(tcp("S"), 1), tcp("SA", back=True), numbered(tcp("PA", payload=99), 2), udp(**V6, payload=30)]


def routed(packet):
    hops = 7 if packet[0] >> 4 == 6 else 8
    return frame(packet[:hops] + b"\x3f" + packet[hops + 1 :], sender=OTHER_MAC)


COPIES = {
    "span": [frame],
    "prp": [lambda packet: frame(packet) + b"\0\1\xb0\x40\x88\xfb"],
    "trunk": [lambda packet: frame(b"\0\7" + frame(packet)[12:], 0x8100)],
    "router": [routed],
    "router behind a span port": [frame, routed, routed],
}


def counted(timed, **options):
    flows = records(timed, **options)[0].flows
    return flows["src_packets"].sum() + flows["dst_packets"].sum()


@pytest.mark.parametrize("snap", [65535, 96])
@pytest.mark.parametrize("batch", [1, 3, 100])
@pytest.mark.parametrize("name", COPIES)
def test_copies_count_once(name, batch, snap):
    forms = [frame, *COPIES[name]]
    timed = [(time + place / 1e4, form(packet)) for time, packet in enumerate(TALK) for place, form in enumerate(forms)]
    found, reader = records(timed, batch=batch, snap=snap)
    assert found.flows.equals(records(enumerate(map(frame, TALK)))[0].flows)
    assert reader.duplicates == len(timed) - len(TALK)


def test_copies_get_a_note(tmp_path, caplog):
    (tmp_path / "capture").write_bytes(pcap((time, packet) for time, packet in enumerate(TALK) for _ in range(2)))
    with caplog.at_level(logging.INFO, "fedids"):
        fedids.read(tmp_path / "capture")
    assert "4 of 8 packets are duplicates" in caplog.text


def test_a_copy_is_found_where_two_interfaces_were_written_in_turn():
    once = [(time / 10, frame(numbered(tcp("A"), time + 1))) for time in range(9)]
    assert counted(once + once, batch=4) == 9


def test_arp_counts_once_and_a_relay_still_shows_its_mac():
    found, _ = records(
        (0, sent) for sent in (arp(1, CLIENT, SERVER), arp(1, CLIENT, SERVER), frame(udp()), routed(udp()))
    )
    assert found.claims["via"].to_list() == ["arp-request", "frame", "frame"]


@pytest.mark.parametrize(
    "timed",
    [
        [(0, tcp("PA", payload=9)), (0.2, tcp("PA", payload=9))],
        [(0, numbered(tcp("A"), 1)), (0.0001, numbered(tcp("A"), 2))],
        [(0, datagram(bytes(100) + last, (1900, 1900), **V6)) for last in (b"a", b"b")],
        [(0, numbered(tcp("S"), 1)), (1, udp()), (1.00002, udp())],
    ],
    ids=["after a timeout", "under a new number", "another payload", "twice on a link that makes no copies"],
)
def test_what_a_host_sends_again_stays(timed):
    assert counted((time, frame(packet)) for time, packet in timed) == len(timed)


@pytest.mark.parametrize("batch", [1, 5, 1000])
@pytest.mark.parametrize("gap_s", [0, 1e-5, 0.005, 0.02, 0.1])
def test_a_flood_of_one_packet_loses_none(gap_s, batch):
    assert counted(((place * gap_s, frame(numbered(udp(), 1))) for place in range(30)), batch=batch) == 30


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.001, 0.01, 1]), st.sampled_from(TALK)), min_size=1, max_size=40),
    st.integers(1, 7),
)
def test_the_cuts_between_batches_do_not_matter(steps, batch):
    timed = list(zip(np.cumsum([gap for gap, _ in steps]), (frame(packet) for _, packet in steps), strict=True))
    assert records(timed, batch=batch)[0].flows.equals(records(timed)[0].flows)


def test_digests_that_differ_only_in_their_lowest_bit_are_told_apart():
    order, is_first = grouped(np.array([64, 65, 64], np.uint64))
    assert (order.tolist(), is_first.tolist()) == ([0, 2, 1], [True, False, True])

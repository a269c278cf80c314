import struct
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import CLIENT, MAC, OTHER_MAC, SERVER, T0, arp, datagram, frame, ip, mac, pcap, records, udp

from fedids.data.inputs import read_records
from fedids.traffic.records import Records

QUESTION = b"\xc0\x0c"
"""A pointer to the first name in a DNS message."""


def told(frames, table, **options):
    """The table's rows, without times and without the claims of mere frames."""
    rows = getattr(records(enumerate(frames), **options)[0], table).drop("time").rows()
    return [row for row in rows if "frame" not in row]


def test_arp_claims_are_those_of_the_frames_sender():
    frames = [
        arp(1, CLIENT, SERVER),
        arp(1, CLIENT, SERVER, sender=OTHER_MAC, named=MAC),
        arp(2, SERVER, CLIENT, sender=OTHER_MAC),
        arp(2, SERVER, CLIENT, named=OTHER_MAC),
        arp(1, "0.0.0.0", CLIENT),
        arp(1, CLIENT, SERVER)[:-1],
    ]
    assert told(frames, "claims") == [
        (MAC, CLIENT, "arp-request", SERVER, None),
        (OTHER_MAC, CLIENT, "arp-request", SERVER, None),
        (OTHER_MAC, SERVER, "arp-reply", CLIENT, None),
        (MAC, SERVER, "arp-reply", CLIENT, OTHER_MAC),
    ]


def test_a_capture_without_ip_is_no_error(tmp_path):
    (tmp_path / "capture").write_bytes(pcap(enumerate([frame(bytes(99), 0x88B8), arp(1, CLIENT, SERVER)]), link=1))
    assert Records.concat(read_records(tmp_path / "capture")).claims["time"].to_list() == [T0 + 1]


def test_a_neighbour_advertisement_is_a_reply():
    def advertisement(named):
        body = b"\x88" + bytes(7) + ip_address("2001:db8::1").packed + b"\2\1" + mac(named)
        return frame(ip("fe80::1", "fe80::2", 58, body))

    assert told(map(advertisement, (MAC, OTHER_MAC)), "claims") == [
        (MAC, "2001:db8::1", "arp-reply", "fe80::2", named) for named in (None, OTHER_MAC)
    ]


@pytest.mark.parametrize("batch", [1, 100])
def test_each_sender_claims_its_address_once_an_epoch_minute(batch):
    minute = -T0 % 60
    timed = [(0, frame(udp())), (1, frame(udp())), (2, frame(udp(), sender=OTHER_MAC)), (minute, frame(udp()))]
    found, _ = records([*timed, (minute, frame(udp(src="0.0.0.0")))], batch=batch)
    expected = [(0, MAC), (2, OTHER_MAC), (minute, MAC)]
    assert found.claims.rows() == [(T0 + time, sender, CLIENT, "frame", SERVER, None) for time, sender in expected]


@pytest.mark.parametrize(
    ("link", "header", "macs"),
    [
        (113, b"\0\0\0\1\0\6" + mac(MAC) + b"\0\0\x08\0", [MAC]),
        (276, b"\x08\0" + bytes(6) + b"\0\1\0\6" + mac(MAC) + bytes(2), [MAC]),
        (113, b"\0\0\3\x0a\0\4" + mac(MAC) + b"\0\0\x08\0", []),
        (1, bytes(12) + b"\x08\0", []),
        (101, b"", []),
    ],
    ids=["cooked v1", "cooked v2", "cooked without Ethernet", "loopback", "raw"],
)
def test_only_a_link_with_macs_gives_claims(link, header, macs):
    assert records([(0, header + udp())], link=link)[0].claims["mac"].to_list() == macs


def dhcp(kind, *, leased="0.0.0.0", **options):
    codes = {"name": 12, "requested": 50, "server": 54}
    fixed = b"\1\1\6" + bytes(13) + ip_address(leased).packed + bytes(8) + mac(MAC) + bytes(202) + b"\x63\x82\x53\x63"
    rest = b"".join(bytes([0, codes[option], len(value)]) + value for option, value in options.items())
    ports, src = ((67, 68), SERVER) if kind in (2, 5) else ((68, 67), "0.0.0.0")
    message = fixed + bytes([53, 1, kind]) + rest + b"\xff"
    return frame(datagram(message, ports, src=src, dst="255.255.255.255"), sender=OTHER_MAC)


def test_a_dhcp_ack_binds_the_clients_mac_and_name_to_its_address():
    old = ip_address("10.0.0.9").packed
    frames = [dhcp(3, name=b"hmi\xff\0", requested=old), dhcp(2, leased="192.0.2.9"), dhcp(5, leased=CLIENT), dhcp(5)]
    assert told(frames, "claims", batch=1) == [(MAC, CLIENT, "dhcp", "255.255.255.255", None)]
    assert told(frames, "names", batch=1) == [(CLIENT, "hmi\ufffd", "dhcp")]


def test_a_client_that_takes_an_offer_is_named_without_the_ack():
    request = dhcp(3, name=b"hmi", requested=ip_address(CLIENT).packed, server=ip_address(SERVER).packed)
    assert told([request], "names") == [(CLIENT, "hmi", "dhcp")]


def labels(name):
    return b"".join(bytes([len(label)]) + label for label in name.encode().split(b".")) + b"\0"


def record(owner, value, network=1):
    kind, body = (5, value) if isinstance(value, bytes) else (28 if ":" in value else 1, ip_address(value).packed)
    return owner + struct.pack(">HHIH", kind, network, 60, len(body)) + body


def dns(question, *answers, flags=0x8180, port=53, additional=()):
    header = struct.pack(">6H", 7, flags, bool(question), len(answers), 0, len(additional))
    asked = labels(question) + b"\0\1\0\1" if question else b""
    return frame(datagram(header + asked + b"".join([*answers, *additional]), (port, 40000)))


ALIASED = dns(
    "Cloud.Example.com",
    record(QUESTION, labels("edge.example.net")),
    record(labels("edge.example.net"), "203.0.113.5"),
    record(labels("edge.example.net"), "2001:db8::5"),
    additional=[record(labels("ns.example.net"), "203.0.113.53")],
)
ANNOUNCED = dns(
    None,
    record(labels("local"), b"\0"),
    additional=[record(b"\3plc" + QUESTION, CLIENT, 0x8001)],
    flags=0x8400,
    port=5353,
)


def test_dns_answers_get_the_name_that_was_asked_for_once_a_minute():
    assert told([ALIASED, ANNOUNCED, ALIASED], "names") == [
        ("203.0.113.5", "cloud.example.com", "dns"),
        ("2001:db8::5", "cloud.example.com", "dns"),
        (CLIENT, "plc.local", "dns"),
    ]
    assert told([ALIASED], "names", snap=len(ALIASED) - 60) == [("203.0.113.5", "cloud.example.com", "dns")]


@pytest.mark.parametrize(("last", "count"), [(61, 1), (62, 0)])
def test_a_name_has_at_most_253_bytes(last, count):
    name = ".".join(["a" * 63] * 3 + ["b" * last])
    assert told([dns(name, record(QUESTION, CLIENT))], "names") == [(CLIENT, name, "dns")] * count


@pytest.mark.parametrize(
    "message",
    [
        dns("example.com", record(QUESTION, CLIENT), flags=0x0100),
        dns("example.com", record(QUESTION, CLIENT), flags=0x8183),
        dns(None, record(QUESTION, CLIENT), port=5353),
        dns(None, record(b"\xc0\xff", CLIENT), port=5353),
    ],
    ids=["a query", "an error", "a pointer to itself", "a pointer out of the message"],
)
def test_what_is_no_answer_names_nothing(message):
    assert told([message, frame(udp(payload=400))], "names") == []


SOUND = [ALIASED, ANNOUNCED, dhcp(3, name=b"hmi"), dhcp(5, leased=CLIENT)]
NOISE = st.lists(st.tuples(st.integers(42, 300), st.binary(min_size=1, max_size=3)), max_size=4)


@given(st.lists(st.tuples(st.sampled_from(SOUND), NOISE, st.integers(42, 400)), min_size=1, max_size=20))
def test_a_damaged_message_reads_nothing_of_its_neighbours(damage):
    frames = []
    for sound, noise, length in damage:
        content = bytearray(sound)
        for place, octets in noise:
            content[place : place + len(octets)] = octets
        frames.append(bytes(content[:length]))
    assert told(frames, "names") == told(frames, "names", batch=1)

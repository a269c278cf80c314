import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import CLIENT, MAC, OTHER_MAC, SERVER, T0, arp, datagram, ether_type, frame, ip, records, tcp, udp

import fedids
from fedids.traffic.packets.decoder import MOST_TUNNELS, TUNNEL_OVERHEAD

SWITCH, COLLECTOR = "203.0.113.1", "203.0.113.2"
TALK = [
    (0, tcp("S")),
    (0.5, tcp("SA", back=True)),
    (1, tcp("PA", payload=300)),
    (61, udp(src="2001:db8::1", dst="2001:db8::2", payload=12)),
]


def gre(kind, body, flags=0, *, ends=(SWITCH, COLLECTOR)):
    return ip(*ends, 47, struct.pack(">HH", flags, kind) + b"\x77" * 4 * flags.bit_count() + body)


def over_udp(port, body):
    return datagram(body, (50000, port), src=SWITCH, dst=COLLECTOR)


def kind_of(packet):
    return int.from_bytes(ether_type(packet))


def erspan_3(flags, body):
    return gre(0x22EB, b"\x20" + bytes(9) + struct.pack(">H", flags) + bytes(8 * (flags & 1)) + body, 0x1000)


TUNNELS = {
    "erspan I": lambda packet: gre(0x88BE, frame(packet)),
    "erspan II": lambda packet: gre(0x88BE, b"\x10" + bytes(7) + frame(packet), 0x1000),
    "erspan III": lambda packet: erspan_3(0, frame(packet)),
    "erspan III with a platform's header": lambda packet: erspan_3(1, frame(packet)),
    "erspan III without Ethernet": lambda packet: erspan_3(2 << 10, packet),
    "gre without Ethernet": lambda packet: gre(kind_of(packet), packet),
    "gre with checksum, key and number": lambda packet: gre(0x6558, frame(packet), 0xB000),
    "gre of a VLAN": lambda packet: gre(0x6558, frame(b"\0\7" + ether_type(packet) + packet, 0x8100)),
    "vxlan": lambda packet: over_udp(4789, b"\x08\0\0\0\0\0\7\0" + frame(packet)),
    "vxlan with a group policy": lambda packet: over_udp(8472, b"\x88\0\0\5\0\0\7\0" + frame(packet)),
    "geneve with options": lambda packet: over_udp(6081, b"\x02\0\x65\x58" + bytes(12) + frame(packet)),
    "geneve without Ethernet": lambda packet: over_udp(6081, bytes(2) + ether_type(packet) + bytes(4) + packet),
    "tzsp": lambda packet: over_udp(37008, b"\1\0\0\1\1" + frame(packet)),
    "tzsp with tags": lambda packet: over_udp(37008, b"\1\0\0\1\0\x29\2\1\1\1" + frame(packet)),
}
LABEL, LAST_LABEL = b"\0\1\0\x40", b"\0\2\1\x40"
TAGS = {
    "hsr": lambda packet: frame(bytes(4) + ether_type(packet) + packet, 0x892F),
    "prp": lambda packet: frame(packet) + b"\0\1\xa0\x40\x88\xfb",
    "vn-tag": lambda packet: frame(bytes(4) + b"\x81\0\0\7" + ether_type(packet) + packet, 0x8926),
    "pppoe": lambda packet: frame(b"\x11" + bytes(6) + (b"\x57" if packet[0] >> 4 == 6 else b"\x21") + packet, 0x8864),
    "mpls": lambda packet: frame(LABEL + LAST_LABEL + packet, 0x8847),
    "mpls pseudowire": lambda packet: frame(LAST_LABEL + bytes(4) + frame(packet), 0x8847, sender=OTHER_MAC),
}
PLAIN, _ = records((time, frame(packet)) for time, packet in TALK)


def outside(packet):
    return frame(packet, sender=OTHER_MAC)


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize("name", TUNNELS)
def test_a_tunnel_gives_the_flows_inside_and_a_record_a_minute(name, batch):
    found, reader = records(((time, outside(TUNNELS[name](packet))) for time, packet in TALK), batch=batch)
    assert found.flows.equals(PLAIN.flows)
    assert found.tunnels.rows() == [(T0 + time, SWITCH, COLLECTOR, name.split()[0]) for time in (0, 61)]
    assert found.claims.equals(PLAIN.claims.clear() if "without Ethernet" in name else PLAIN.claims)
    assert not reader.skipped


@pytest.mark.parametrize("name", TAGS)
def test_ip_is_found_behind_tags_and_labels(name):
    found, _ = records((time, TAGS[name](packet)) for time, packet in TALK)
    assert found.flows.equals(PLAIN.flows)
    assert found.claims.equals(PLAIN.claims)
    assert found.tunnels.is_empty()


def test_arp_is_read_inside_a_mirror_on_ipv6():
    mirrored = gre(0x88BE, arp(1, CLIENT, SERVER), ends=("2001:db8::a", "2001:db8::b"))
    found, _ = records([(0, outside(mirrored))])
    assert found.claims.rows() == [(T0, MAC, CLIENT, "arp-request", SERVER, None)]
    assert found.tunnels["src_ip"].to_list() == ["2001:db8::a"]
    assert found.flows.is_empty()


def test_tunnels_are_opened_to_a_depth_and_a_deeper_one_is_a_flow():
    packet, seen = tcp("S"), []
    for depth in range(MOST_TUNNELS + 1):
        packet = TUNNELS["vxlan" if depth % 2 else "erspan II"](packet)
        seen.append(records([(0, outside(packet))])[0].flows["src_ip", "protocol"].row(0))
    assert seen == [(CLIENT, "tcp")] * MOST_TUNNELS + [(SWITCH, "other")]


@pytest.mark.parametrize(("order", "batch"), [((0, 1), 1), ((0, 1), 9), ((1, 0), 9)])
@pytest.mark.parametrize("name", ["erspan II", "vxlan"])
def test_a_fragmented_tunnel_packet_counts_as_the_one_packet_inside(name, order, batch):
    whole = TUNNELS[name](tcp("PA", payload=1460))
    parts = [
        ip(SWITCH, COLLECTOR, whole[9], body, datagram=7, fragment=fragment)
        for body, fragment in ((whole[20:1500], 1 << 13), (whole[1500:], 1480 // 8))
    ]
    found, reader = records(((0, outside(parts[place])) for place in order), batch=batch)
    assert found.flows["src_ip", "src_packets", "src_ip_bytes"].rows() == [(CLIENT, 1, 1500)]
    assert reader.skipped == {TUNNEL_OVERHEAD: 1}


def test_gre_keepalives_show_the_tunnel_and_are_no_flow():
    answer = gre(0, b"", ends=(COLLECTOR, SWITCH))
    found, _ = records([(0, outside(gre(0x0800, answer))), (0.1, outside(answer))])
    assert found.flows.is_empty()
    assert found.tunnels["src_ip", "kind"].rows() == [(SWITCH, "gre"), (COLLECTOR, "gre")]


@pytest.mark.parametrize(
    "packet",
    [
        *(over_udp(port, body) for port in (4789, 6081, 37008) for body in (b"", bytes(80), b"hello, world" * 8)),
        over_udp(4789, b"\x08\0\x81\x83\0\1\0\0" + bytes(40)),
        over_udp(4789, b"\x08" + bytes(7)),
        over_udp(4789, b"\x08" + bytes(7) + frame(bytes(40), 0x0800)),
        gre(0x880B, bytes(40), 0x3001),
        gre(0, bytes(500)),
        gre(0x0800, b"\xff" * 40),
    ],
    ids=range(15),
)
def test_what_only_looks_like_a_tunnel_stays_a_flow(packet):
    found, _ = records([(0, outside(packet))])
    assert found.flows["src_ip", "src_ip_bytes"].rows() == [(SWITCH, len(packet))]
    assert found.tunnels.is_empty()


def test_a_snap_length_that_cuts_the_packet_inside_is_told():
    found, reader = records([(0, outside(TUNNELS["erspan II"](tcp("S"))))], snap=70)
    assert found.flows.is_empty()
    assert reader.skipped == {"cut off before the ports": 1}


SOUND = [
    *(outside(wrap(packet)) for wrap in TUNNELS.values() for _, packet in TALK[2:]),
    *(wrap(tcp("S")) for wrap in TAGS.values()),
    arp(2, CLIENT, SERVER),
]
NOISE = st.lists(st.tuples(st.integers(12, 130), st.binary(min_size=1, max_size=3)), max_size=3)


@given(st.lists(st.tuples(st.sampled_from(SOUND), NOISE, st.integers(1, 200)), min_size=1, max_size=30))
def test_damaged_frames_are_all_accounted_for_and_spoil_no_other(damage):
    timed = []
    for time, (sound, noise, length) in enumerate(damage):
        content = bytearray(sound)
        for place, octets in noise:
            content[place : place + len(octets)] = octets
        timed.append((time, bytes(content[:length])))
    (found, reader), (one_by_one, _) = records(timed), records(timed, batch=1)
    counted = found.flows["src_packets"].sum() + found.flows["dst_packets"].sum()
    assert counted + reader.arp_messages + reader.skipped.total() == len(timed)
    assert one_by_one.flows["src_ip_bytes"].sum() == found.flows["src_ip_bytes"].sum()
    assert one_by_one.claims.equals(found.claims)


@pytest.mark.parametrize("form", ["erspan2", "hsr", "prp-ab", "span", "tzsp"])
def test_a_plants_traffic_gives_the_same_flows_however_it_is_delivered(real_data, form):
    plain = fedids.read(real_data / "plant-formats/direction/modbusBig.pcap.gz")
    assert fedids.read(real_data / f"plant-formats/mirrors/modbusBig-{form}.pcap.gz").equals(plain)

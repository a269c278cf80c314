import gzip
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import CLIENT, SERVER, T0, arp, block, ether_type, ethernet, frame, ip, pcap, pcapng, tcp, udp

import fedids
from fedids.data.inputs import read_records
from fedids.errors import FedidsError
from fedids.traffic.packets.decoder import Decoder
from fedids.traffic.packets.meter import Meter
from fedids.traffic.readers.captures import CaptureParser
from fedids.traffic.records import Records

V6 = {"src": "2001:db8::1", "dst": "2001:db8::2"}
TALK = [(0.25, tcp("S")), (0.5, tcp("SA", back=True)), (1.5, tcp("PA", payload=100)), (2, udp(**V6, payload=12))]
ROWS = [
    (T0 + 0.25, CLIENT, 40000, SERVER, 502, "tcp", 1.25, 2, 1, 180, 40, "S", "S", False, None),
    (T0 + 2, "2001:db8::1", 40000, "2001:db8::2", 123, "udp", 0, 1, 0, 60, 0, "", "", False, None),
]
FRAMINGS = {
    "ethernet": (1, ethernet),
    "vlan": (1, lambda packet: bytes(12) + b"\x81\x00\x00\x07" + ether_type(packet) + packet),
    "qinq": (1, lambda packet: bytes(12) + b"\x88\xa8\x00\x07\x81\x00\x00\x08" + ether_type(packet) + packet),
    "cooked v1": (113, lambda packet: bytes(14) + ether_type(packet) + packet),
    "cooked v2": (276, lambda packet: ether_type(packet) + bytes(18) + packet),
    "loopback": (0, lambda packet: b"\x02\0\0\0" + packet),
    "raw": (101, bytes),
}
CONTAINERS = {
    "big-endian": pcap(TALK, order=">"),
    "nanoseconds": pcap(TALK, nano=True),
    "short snap length": pcap(TALK, snap=44),
    "gzip": gzip.compress(pcap(TALK)),
    "joined with cat": pcap(TALK[:2]) + pcap(TALK[2:], order=">", nano=True),
    "pcapng": pcapng(TALK),
    "pcapng in nanoseconds, big-endian": pcapng(TALK, order=">", decimals=9),
    "pcapng sections": pcapng(TALK[:1]) + block(5, bytes(20)) + pcapng(TALK[1:], order=">"),
    "pcapng interfaces": pcapng(
        [(time, ethernet(packet) if place % 2 else packet) for place, (time, packet) in enumerate(TALK)], links=(101, 1)
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "capture").write_bytes(content)
        return fedids.read(tmp_path / "capture")

    return read


@pytest.mark.parametrize("name", FRAMINGS)
def test_every_link_type_gives_the_same_flows(read, name):
    link, frame = FRAMINGS[name]
    assert read(pcap([(time, frame(packet)) for time, packet in TALK], link=link)).rows() == ROWS


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_flows(read, name):
    assert read(CONTAINERS[name]).rows() == ROWS


@pytest.mark.parametrize("name", ["joined with cat", "pcapng sections"])
def test_bytes_may_arrive_one_at_a_time(name):
    parser = CaptureParser(name)
    times = [time - T0 for byte in CONTAINERS[name] for frames in parser.parse(bytes([byte])) for time in frames.time]
    assert times == pytest.approx([time for time, _ in TALK], abs=1e-6)
    assert not parser.unread


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (pcap(TALK)[:-1], "cut off"),
        (pcapng(TALK)[:-9], "cut off"),
        (gzip.compress(pcap(TALK), 0)[:-20], "cut off"),
        (pcap(TALK[:3]) + b"\xff" * 99, "damaged"),
        (pcap(TALK[:3]) + bytes(99), "damaged"),
        (pcapng(TALK[:3]) + bytes(99), "damaged"),
    ],
    ids=range(6),
)
def test_a_broken_capture_gives_every_whole_packet_and_a_warning(read, caplog, content, word):
    assert read(content).rows() == ROWS[:1]
    assert f"{word} after 3 whole packets" in caplog.text


@pytest.mark.parametrize("content", [pcap(TALK, link=127), pcapng(TALK, links=(127,))], ids=["pcap", "pcapng"])
def test_an_unsupported_link_type_is_named(read, content):
    with pytest.raises(FedidsError, match=r"link type 127 \(802.11 radiotap\)"):
        read(content)


ERF_RECORD = struct.pack("<Q", T0 << 32) + struct.pack(">BBHHH", 2, 4, 80, 0, 60) + bytes(64)
OTHER_FORMATS = {
    "snoop": b"snoop\0\0\0\0\0\0\2\0\0\0\4",
    "NetMon": b"GMBU\0\2\1\0" + bytes(64),
    "modified pcap": b"\x34\xcd" + pcap(TALK)[2:],
    "ERF": ERF_RECORD * 2,
    "ETL": b"\0\0\1" + bytes(170) + "@tzres.dll,-322".encode("utf-16-le"),
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_another_format_is_refused_by_name(read, name):
    with pytest.raises(FedidsError, match=f"is a capture in the format of .*{name}.*Convert it"):
        read(OTHER_FORMATS[name])


def test_cut_off_flags_get_a_warning_and_make_no_probe(read, caplog):
    assert read(pcap([(0, tcp("PA", back=True))], snap=30))["src_ip"].item() == CLIENT
    assert "1 TCP packets are cut off before their flags" in caplog.text


def simple_block(packet, order="<"):
    return block(3, struct.pack(f"{order}I", len(packet)) + packet, order)


@pytest.mark.parametrize(
    ("content", "start"),
    [
        (pcapng([]) + simple_block(udp()) * 2, 0),
        (pcapng([(1, tcp("S"))]) + simple_block(udp(payload=1)) + simple_block(udp()), T0 + 1),
        (pcap([(-T0, udp())] * 2), 0),
    ],
    ids=["simple blocks", "after a timed block", "stamped with zero"],
)
def test_packets_without_a_time_get_a_warning(read, caplog, content, start):
    assert read(content).filter(protocol="udp")["start", "src_packets"].rows() == [(start, 2)]
    assert "2 packets were saved without a time" in caplog.text


@pytest.mark.parametrize("order", "<>")
def test_pcapngs_obsolete_packet_block_is_read(read, order):
    fields = struct.pack(f"{order}HH4I", 1, 9, *divmod(T0 * 10**6, 2**32), 28, 28)
    flows = read(pcapng([], links=(1, 101), order=order) + block(2, fields + udp(), order))
    assert flows["start", "dst_port"].rows() == [(T0, 123)]


@pytest.mark.parametrize("container", [pcap, pcapng])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("cut", [9999, 50_001, 10**6])
def test_records_are_found_among_payloads_that_look_like_records(container, order, cut):
    decoy = container([(0, bytes(20))] * 40, order=order)
    timed = [(place + 10**8 * (place > 900), decoy if place % 97 == 0 else bytes(place % 50)) for place in range(1200)]
    content, parser = container(timed, order=order), CaptureParser("capture")
    found = [
        (time - T0, frames.data[at : at + length])
        for start in range(0, len(content), cut)
        for frames in parser.parse(content[start : start + cut])
        for time, at, length in zip(frames.time, frames.offset, frames.captured, strict=True)
    ]
    assert found == timed
    assert not parser.unread


def test_skipped_packets_are_counted_by_cause(read, caplog):
    arp, short_header = bytes(12) + b"\x08\x06" + bytes(28), ethernet(b"\x41" + udp()[1:])
    frames = [ethernet(udp()), arp, arp, ethernet(udp())[:36], short_header]
    assert read(pcap(enumerate(frames), link=1)).height == 1
    assert "skipped 4 of 5 packets: 2 not IP, 1 cut off before the ports, 1 with a broken IP header" in caplog.text


def test_arp_messages_that_are_read_as_claims_are_not_skipped(tmp_path, caplog):
    request, lldp = arp(1, CLIENT, SERVER), frame(bytes(46), 0x88CC)
    (tmp_path / "1.pcap").write_bytes(pcap(enumerate([request, frame(udp()), request]), link=1))
    (tmp_path / "2.pcap").write_bytes(pcap(enumerate([request, frame(udp()), lldp, request[:30]], 3), link=1))
    with caplog.at_level("INFO", "fedids"):
        claims = Records.concat(list(read_records(tmp_path))).claims
    assert claims.filter(via="arp-request").height == 3
    assert [note.rpartition("/")[2] for note in caplog.messages] == ["2.pcap: skipped 2 of 4 packets: 2 not IP."]


def test_no_flows_is_never_silent(read, caplog):
    assert read(pcap([])).is_empty()
    assert "holds no flows" in caplog.text
    with pytest.raises(FedidsError, match="4 cut off before the ports"):
        read(pcap(TALK, snap=20))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
@pytest.mark.parametrize("version", [4, 6])
def test_fragments_count_in_the_flow_of_their_datagram(read, version, order):
    datagram = udp(payload=40)[20:]

    def fragment(place):
        body, more = datagram[16 * place : 16 * place + 16], place < 2
        if version == 4:
            return ip(CLIENT, SERVER, 17, body, datagram=7, fragment=more << 13 | 2 * place)
        hop_by_hop = bytes([44]) + bytes(7)
        return ip(*V6.values(), 0, hop_by_hop + struct.pack(">BxHI", 17, 16 * place | more, 7) + body)

    flows = read(pcap((0, fragment(place)) for place in order))
    headers = 20 if version == 4 else 56
    assert flows["protocol", "dst_port", "src_packets", "src_ip_bytes"].rows() == [("udp", 123, 3, 3 * headers + 48)]


def test_icmp_has_zeeks_ports_and_other_protocols_are_metered(read):
    reply, request, unreachable = (bytes([kind, code]) + bytes(6) for kind, code in ((0, 0), (8, 0), (3, 1)))
    packets = [ip(SERVER, CLIENT, 1, reply), ip(CLIENT, SERVER, 1, request), ip(SERVER, CLIENT, 1, unreachable)]
    flows = read(pcap(enumerate([*packets, ip(CLIENT, SERVER, 47, b"tunnel")])))
    assert flows["src_ip", "src_port", "dst_port", "protocol", "dst_packets"].rows() == [
        (CLIENT, 8, 0, "icmp", 1),
        (SERVER, 3, 1, "icmp", 0),
        (CLIENT, 0, 0, "other", 0),
    ]


def test_a_length_left_to_the_network_card_is_taken_from_the_frame(read):
    packet = tcp("A", payload=3000)
    assert read(pcap([(0, packet[:2] + bytes(2) + packet[4:])], snap=64))["src_ip_bytes"].item() == 3040


def check_every_frame_is_accounted_for(content):
    decoder, meter, frames_seen, counted = Decoder(), Meter(), 0, 0
    for frames in CaptureParser("capture").parse(content):
        frames_seen += len(frames.time)
        for flows in (meter.feed(decoder.decode(frames).packets, now=T0), meter.flush()):
            counted += flows["src_packets"].sum() + flows["dst_packets"].sum()
    assert counted + decoder.skipped.total() == frames_seen


@given(
    st.sampled_from(sorted(FRAMINGS)),
    st.lists(
        st.tuples(st.sampled_from([b"", b"\x45\0\0\x30", b"\x60\0\0\0\0\x20\0", b"\x4f"]), st.binary(max_size=90))
    ),
)
def test_no_frame_crashes_the_decoder(name, parts):
    link, frame = FRAMINGS[name]
    frames = [frame(start + rest) if start else rest for start, rest in parts]
    check_every_frame_is_accounted_for(pcap(enumerate(frames), link=link))


@pytest.mark.parametrize("name", ["joined with cat", "pcapng sections"])
@given(st.lists(st.tuples(st.integers(4, 299), st.binary(max_size=4)), max_size=8), st.binary(max_size=40))
def test_no_damage_crashes_the_parser(name, damage, tail):
    content = bytearray(CONTAINERS[name] + tail)
    for place, noise in damage:
        content[place : place + len(noise)] = noise
    try:
        check_every_frame_is_accounted_for(bytes(content))
    except FedidsError as error:
        assert "link type" in str(error)

"""What each protocol's messages count as."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from industrial import (
    PORTS,
    bacnet,
    cip,
    commands,
    confirmed,
    connected,
    datagram,
    dnp3,
    enip,
    iec104,
    modbus,
    multiple,
    pccc,
    routed,
    s7,
    s7_job,
    s7_plus,
    s7_service,
    s7_userdata,
    segment,
    tpkt,
    unconnected,
)
from wire import CLIENT, SERVER

from fedids.traffic.protocols import PROTOCOLS, function_name
from fedids.traffic.records import COMMAND_COLUMNS
from fedids.traffic.services import SERVICES

READ_TAG, WRITE_TAG = cip(0x4C), cip(0x4D, data=b"\xc4\x00\x01\x00ABCD")
CASES = {
    "modbus": [
        (modbus(3), [(3, "read")]),
        (modbus(5), [(5, "write")]),
        (modbus(17, b""), [(17, "diagnostic")]),
        (modbus(8, b"\0\0AB"), [(8, "diagnostic")]),
        (modbus(8, b"\0\1\0\0"), [(8, "control")]),
        (modbus(8, b"\0\4\0\0"), [(8, "control")]),
        (modbus(43, b"\x0e\1\0"), [(43, "diagnostic")]),
        (modbus(43, b"\x0d\0\0"), [(43, "other")]),
        (modbus(90, b"\x07\x41\xff\0"), [(90, "control")]),
        (modbus(90, b"\x07\x31" + b"x" * 1000), [(90, "program")]),
        (modbus(90, b"\x07\x02"), [(90, "other")]),
        (modbus(66), [(66, "other")]),
    ],
    "s7": [
        (s7_job(4), [(4, "read")]),
        (s7_job(0x1A), [(0x1A, "program")]),
        (s7_job(0x29), [(0x29, "control")]),
        (s7_job(0x77), [(0x77, "other")]),
        (s7_service(b"P_PROGRAM"), [(0x28, "control")]),
        (s7_service(b"_DELE", b"\1\0000A00001B"), [(0x28, "program")]),
        (s7_userdata(0x47, 1), [(0x47, "read")]),
        (s7_userdata(0x47, 2), [(0x47, "write")]),
        (s7_userdata(0x45, 1), [(0x45, "control")]),
        (s7_userdata(0x41, 9), [(0x41, "control")]),
        (s7_userdata(0x87, 1), []),
        (s7_userdata(0x02, 1), []),
        (s7(3, b"\0\0\4\1"), []),
        (tpkt(b""), []),
        (s7_plus(0x0542), [(0x0542, "write")]),
        (s7_plus(0x054C, version=3), [(0x054C, "read")]),
        (s7_plus(0x0542, opcode=0x32), []),
    ],
    "dnp3": [
        (dnp3(1, b"\x3c\x02\x06"), [(1, "read")]),
        (dnp3(5, b"x" * 40), [(5, "control")]),
        (dnp3(13, control=0x44), [(13, "control")]),
        (dnp3(25), [(25, "program")]),
        (dnp3(0), [(0, "other")]),
        (dnp3(99), [(99, "other")]),
        (dnp3(0, control=0x44), []),
        (dnp3(129, control=0x44), []),
        (dnp3(130), []),
        (dnp3(4, transport=0x81), []),
        (b"\x05\x64\x05\xc9\1\0\2\0CC", []),
    ],
    "iec-104": [
        (iec104(100), [(100, "read")]),
        (iec104(102, 5), [(102, "read")]),
        (iec104(45), [(45, "control")]),
        (iec104(63, 8), [(63, "control")]),
        (iec104(103), [(103, "write")]),
        (iec104(125, 13), [(125, "program")]),
        (iec104(200), [(200, "other")]),
        (iec104(45, 7), []),
        (iec104(45, 0x40 | 47), []),
        (iec104(13, 3), []),
        (b"\x68\x04\x43\0\0\0", []),
    ],
    "ethernet-ip": [
        (enip(0x63), [(0x63, "diagnostic")]),
        (enip(0x63, b"\0\0"), []),
        (enip(0x65, b"\1\0\0\0"), []),
        (enip(0, b"idle"), []),
        (connected(WRITE_TAG), [(0x4D, "write")]),
        (connected(cip(0xCD)), []),
        (unconnected(cip(5, 1)), [(5, "control")]),
        (unconnected(cip(4, 1)), [(4, "write")]),
        (unconnected(cip(0x4E, 6)), [(0x4E, "other")]),
        (unconnected(cip(0x4E)), [(0x4E, "write")]),
        (unconnected(cip(0x52)), [(0x52, "read")]),
        (unconnected(cip(0x4C, 0x37)), [(0x4C, "program")]),
        (unconnected(cip(0x33, 1)), [(0x33, "other")]),
        (
            unconnected(routed(multiple(READ_TAG, multiple(cip(7, 1)), WRITE_TAG))),
            [(0x52, "other"), (10, "other"), (0x4C, "read"), (10, "other"), (7, "control"), (0x4D, "write")],
        ),
        (pccc(0x0F, 0xA2), [(0x4B, "read")]),
        (pccc(0x0F, 0xAB), [(0x4B, "write")]),
        (pccc(0x0F, 0x80), [(0x4B, "control")]),
        (pccc(0x0F, 0x50), [(0x4B, "program")]),
    ],
    "bacnet": [
        (bacnet(confirmed(12)), [(12, "read")]),
        (bacnet(confirmed(8)), [(8, "write")]),
        (bacnet(b"\x10\x08"), [(8, "diagnostic")]),
        (bacnet(b"\x10\x0f"), [(15, "other")]),
        (bacnet(confirmed(20), link=b"\x04ORIGIN"), [(20, "control")]),
        (bacnet(confirmed(15), network=b"\x2c\0\1\2AB\0\2\1C\xff"), [(15, "write")]),
        (bacnet(b"\x0c\5\1\0\4\7"), [(7, "program")]),
        (bacnet(b"\x0c\5\1\1\4\7"), []),
        (bacnet(b"\x30\1\x0c"), []),
        (bacnet(b"\0\0\0\0", network=b"\x80"), []),
    ],
}
UDP = ("modbus", "dnp3", "ethernet-ip", "bacnet")


def found(*packets, **options):
    return commands(packets, **options).select("function", "operation").rows()


@pytest.mark.parametrize("protocol", CASES)
def test_each_request_has_its_function_and_operation(protocol):
    port = PORTS[protocol]
    for message, expected in CASES[protocol]:
        if protocol != "bacnet":
            assert found(segment(1, message, port)) == expected, message
        assert found(datagram(message, port)) == (expected if protocol in UDP else []), message


@pytest.mark.parametrize("protocol", [name for name in CASES if name != "bacnet"])
@given(data=st.data())
def test_any_segments_repeats_and_batches_give_the_same_commands(protocol, data):
    cases = data.draw(st.lists(st.sampled_from(CASES[protocol]), min_size=1, max_size=12))
    stream, first = b"".join(message for message, _ in cases), data.draw(st.sampled_from([0, 2**31 - 9, 2**32 - 30]))
    cuts = sorted({0, len(stream), *data.draw(st.lists(st.integers(0, len(stream)), max_size=30))})
    ranges = []
    for start, end in pairwise(cuts):
        again = data.draw(st.lists(st.tuples(st.integers(0, end), st.integers(0, end)), max_size=2))
        ranges += [(start, end), *map(sorted, again)]
    packets = [segment(first + start, stream[start:end], PORTS[protocol]) for start, end in ranges]
    batches = sorted({0, len(packets), *data.draw(st.lists(st.integers(0, len(packets))))})
    whole = commands(packets)
    assert whole.select("function", "operation").rows() == [row for _, rows in cases for row in rows]
    assert commands(*(packets[start:end] for start, end in pairwise(batches))).equals(whole)


@pytest.mark.parametrize("protocol", CASES)
@given(data=st.data())
def test_damaged_messages_never_crash(protocol, data):
    packets = []
    for message, _ in data.draw(st.lists(st.sampled_from(CASES[protocol]), min_size=1, max_size=8)):
        damaged = bytearray(message + data.draw(st.binary(max_size=8)))
        for place, value in data.draw(st.lists(st.tuples(st.integers(0, len(message) - 1), st.integers(0, 255)))):
            damaged[place] = value
        packets += [segment(data.draw(st.integers(0, 200)), bytes(damaged), PORTS[protocol])]
        packets += [datagram(bytes(damaged), PORTS[protocol])]
    table = commands(packets[:3], packets[3:], snap=data.draw(st.integers(20, 200)))
    assert table.schema == COMMAND_COLUMNS
    assert table["function"].is_between(0, 0xFFFF).all()


@pytest.mark.parametrize("protocol", CASES)
def test_a_snap_length_loses_requests_but_invents_none(protocol):
    carry = datagram if protocol == "bacnet" else lambda *rest: segment(1, *rest)
    # Without its cause of transmission, what is sent to IEC 104's port passes for a request.
    for message, expected in [case for case in CASES[protocol][-8:] if case[1] or protocol != "iec-104"]:
        for snap in range(24, min(len(message), 100) + 40, 3):
            functions = commands([carry(message, PORTS[protocol])], snap=snap)["function"].to_list()
            assert functions == [function for function, _ in expected][: len(functions)], (message, snap)


def test_a_row_names_the_sender():
    packets = [segment(1, modbus(6), client=("2001:db8::1", 5), server="2001:db8::2"), segment(1, modbus(1))]
    assert commands(packets).drop("time").rows() == [
        ("2001:db8::1", 5, "2001:db8::2", 502, "modbus", 6, "write"),
        (CLIENT, 40000, SERVER, 502, "modbus", 1, "read"),
    ]


def test_responses_are_no_commands_and_no_source_port_hides_a_request():
    assert not found(segment(1, modbus(5), back=True), segment(1, iec104(120, 13), 2404, back=True))
    assert found(segment(1, modbus(5), client=(CLIENT, 102))) == [(5, "write")]
    both = {"client": (CLIENT, 502)}
    replies = modbus(3, b"\2AB") + modbus(16) + modbus(0x83, b"\2")
    assert found(segment(1, modbus(3), **both), segment(1, replies, back=True, **both)) == [(3, "read")]


def test_a_station_that_listens_can_ask_too():
    packets = [segment(1, iec104(45), 2404, back=True), segment(1, dnp3(4), 20000, back=True)]
    assert commands([*packets, segment(1, s7_job(5), 102, back=True)])["src_ip"].to_list() == [SERVER] * 3


def test_a_download_that_the_plc_fetches_is_the_clients():
    packets = [segment(1, s7_job(0x1A), 102), segment(1, s7_job(0x1B) + s7_job(0x1C), 102, back=True)]
    assert commands(packets).select("src_ip", "dst_port").rows() == [(CLIENT, 102)] * 3


def test_offsets_that_repeat_multiply_nothing():
    message = cip(7, 1)
    for _ in range(6):
        message = cip(0x0A, 2, b"\x64\0" + (202).to_bytes(2, "little") * 100 + message)
    assert found(segment(1, unconnected(message), 44818)) == [(10, "other")] * 6 + [(7, "control")]


def test_names():
    assert function_name("modbus", 5) == "write single coil"
    assert function_name("modbus", 99, "other") == "function 99"
    assert function_name("s7", 0x47, "write") == "set clock"
    assert function_name("bacnet", 8, "diagnostic") == "who-is"
    assert function_name("bacnet", 8) == "who-is or add list element"


def test_protocols_are_the_services_of_those_names():
    for name, protocol in PROTOCOLS.items():
        assert any(service.name == name and protocol.ports[0] in service.ports for service in SERVICES)

"""TCP streams as networks and captures damage them."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from industrial import PORTS, cip, commands, connected, datagram, modbus, multiple, segment
from wire import CLIENT, T0

from fedids.traffic.protocols import reassembly
from fedids.traffic.protocols.commands import CommandDecoder

READ, WRITE, LONG = modbus(3), modbus(6), modbus(16, b"\xaa" * 100)


def functions(packets, **options):
    """The same whether the packets come in one batch or one at a time."""
    whole = commands(packets, **options)["function"].to_list()
    assert commands(*([packet] for packet in packets), **options)["function"].to_list() == whole
    return whole


def test_a_request_has_the_time_of_the_packet_that_showed_its_function():
    packets = [segment(0, READ + WRITE[:5]), segment(17, WRITE[5:]), segment(0, READ + WRITE + READ)]
    assert (commands(packets)["time"] - T0).to_list() == [0, 1, 2]


def test_data_that_looks_like_a_request_is_none():
    outer = modbus(16, b"\0\0\0\x06\x0c" + WRITE)
    assert functions([segment(0, outer[:13]), segment(13, WRITE), segment(25, READ)]) == [16, 3]


def test_a_stream_met_in_mid_message_or_at_a_keepalive_resynchronises():
    assert functions([segment(0, LONG[50:]), segment(58, WRITE + READ)]) == [6, 3]
    assert functions([segment(0, b"\0"), segment(1, WRITE), segment(12, b"\0"), segment(13, READ)]) == [6, 3]


def test_nothing_waits_for_a_lost_segment_and_it_counts_when_it_comes():
    assert functions([segment(0, READ), segment(24, LONG), segment(12, WRITE), segment(0, READ + WRITE)]) == [3, 16, 6]
    assert functions([segment(0, LONG[:20]), segment(60, LONG[60:] + WRITE)]) == [16, 6]
    assert functions([segment(0, READ), segment(17, WRITE[5:]), segment(12, WRITE[:5])]) == [3, 6]


def test_a_segment_far_ahead_hides_nothing():
    assert functions([segment(0, READ), segment(2**30, b"noise"), segment(12, WRITE)]) == [3, 6]


def test_the_same_numbers_count_again_on_a_new_connection():
    connection = [segment(99, b"", syn=True), segment(100, WRITE), segment(100, WRITE)]
    assert functions(connection * 2) == [6, 6]
    assert functions([(0, segment(100, WRITE)), (100, segment(100, WRITE)), (1000, segment(100, WRITE))]) == [6, 6]
    assert functions([segment(99, WRITE, syn=True), segment(100, WRITE)]) == [6]


@given(data=st.data())
def test_interleaved_streams_in_any_order_count_once(data):
    stream, packets = (READ + LONG + WRITE) * 2, []
    for port in range(1000, 1003):
        cuts = sorted({0, len(stream), *data.draw(st.lists(st.integers(0, len(stream)), max_size=6))})
        packets += [segment(a, stream[a:b], client=(CLIENT, port)) for a, b in pairwise(cuts)]
    packets = data.draw(st.permutations(packets * 2))
    split = data.draw(st.integers(0, len(packets)))
    table = commands(packets[:split], packets[split:])
    assert sorted(table.select("src_port", "function").rows()) == sorted(
        [(port, function) for port in range(1000, 1003) for function in (3, 16, 6)] * 2
    )


def test_snapped_packets_give_the_functions_that_were_captured_and_a_note():
    packets = [segment(0, LONG), segment(0, LONG), segment(108, WRITE + READ), segment(132, READ)]
    assert functions(packets, snap=48) == [16, 6, 3]
    assert functions([segment(0, connected(multiple(cip(1, 1), cip(5, 1))), 44818)], snap=100) == [10, 1]
    for snap in (40, 30):
        decoder = CommandDecoder()
        assert commands([*packets, segment(144, b"")], decoder=decoder, snap=snap).is_empty()
        assert decoder.note().startswith("4 packets on the ports of modbus were cut short")


def test_blanked_payloads_give_no_commands_and_a_note():
    decoder = CommandDecoder()
    packets = [segment(at, bytes(100), port) for port in PORTS.values() for at in (0, 100)]
    assert commands([*packets, *(datagram(bytes(50), port) for port in PORTS.values())], decoder=decoder).is_empty()
    assert decoder.note().startswith("14 packets")
    assert "blanked" in decoder.note()


def test_whole_packets_and_other_services_give_no_note():
    decoder = CommandDecoder()
    commands([segment(0, READ), segment(0, b"a web page", 443, back=True, client=(CLIENT, 44818))], decoder=decoder)
    assert decoder.note() is None


def test_state_is_bounded_and_the_latest_streams_keep_theirs(monkeypatch):
    decoder = CommandDecoder()
    streams = decoder._reassemblers["modbus"]
    commands([(0, segment(at * 200, b"\xff" * 100)) for at in range(1000)], decoder=decoder)
    assert len(streams.kept) == reassembly.MOST_OF_A_STREAM
    monkeypatch.setattr(reassembly, "MOST_KEPT", 50)
    monkeypatch.setattr(reassembly, "MOST_BYTES", 500)
    flood = [(port / 1000, segment(0, READ + b"\xff" * 40, client=(CLIENT, port))) for port in range(1024, 2024)]
    commands([*flood, (3, segment(0, WRITE[:5], client=(CLIENT, 7)))], decoder=decoder)
    assert len(streams.kept) <= 50
    assert len(streams.held) <= 500
    assert commands([(4, segment(5, WRITE[5:], client=(CLIENT, 7)))], decoder=decoder)["function"].to_list() == [6]

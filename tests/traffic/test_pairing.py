import polars as pl
import pytest
from wire import CLIENT, SERVER, T0

from fedids.traffic.direction import oriented
from fedids.traffic.flows import ACK, FLOW_COLUMNS
from fedids.traffic.pairing import paired
from fedids.traffic.records import Records


def record(at, took=0, flags="", *, back=False, ports=(40000, 502), protocol="tcp"):
    ends = [(CLIENT, ports[0]), (SERVER, ports[1])][:: -1 if back else 1]
    return T0 + at, *ends[0], *ends[1], protocol, took, 1, 0, 50, 0, flags, "", False, None


def flows(*records, reach=100, batch=100):
    table = pl.DataFrame(records, FLOW_COLUMNS, orient="row")
    table = oriented(table, src_bits=pl.repeat(ACK, table.height, eager=True))
    return Records.concat(paired(map(Records, table.iter_slices(batch)), reach)).flows.sort("start", "src_port")


def summary(table):
    return table.select("src_ip", "src_packets", "dst_packets", "src_flags", "dst_flags", "continued").rows()


@pytest.mark.parametrize("reach", [2, 3, 100])
def test_a_long_connection_is_one_flow_and_its_continuations(reach):
    stretches = [(0, "S"), *((60 * minute, "") for minute in range(1, 9)), (540, "F")]
    # The server's timer runs a little ahead after the first minute.
    records = [
        one for at, flags in stretches for one in (record(at, 59, flags), record(abs(at - 0.5), 59, flags, back=True))
    ]
    assert summary(flows(*records, reach=reach, batch=1)) == [
        (CLIENT, 1, 1, "S", "S", False),
        *[(CLIENT, 1, 1, "S", "S", True)] * 8,
        (CLIENT, 1, 1, "SF", "SF", True),
    ]


def test_a_port_that_is_used_again_is_a_new_connection():
    records = [record(at, 0, "SF", back=back) for back in (True, False) for at in (0, 2, 4)]
    assert summary(flows(*records)) == [(CLIENT, 1, 1, "SF", "SF", False)] * 3


def test_an_answer_belongs_to_the_attempt_that_it_follows():
    records = record(0, 0, "S"), record(20, 0, "S"), record(20.1, 0, "S", back=True)
    assert summary(flows(*records)) == [(CLIENT, 1, 0, "S", "", False), (CLIENT, 1, 1, "S", "S", False)]


def test_a_handshake_outranks_the_ports():
    records = record(0.01, 1, "S", back=True, ports=(20, 50000)), record(0, 1, "S", ports=(20, 50000))
    assert summary(flows(*records)) == [(CLIENT, 1, 1, "S", "S", False)]


def test_in_mid_stream_the_server_may_be_seen_first_or_alone():
    assert summary(flows(record(0, 9, back=True), record(1, 9))) == [(CLIENT, 1, 1, "", "", False)]
    assert summary(flows(record(0, 9, back=True))) == [(CLIENT, 0, 1, "", "", False)]


def test_records_long_apart_are_not_paired():
    records = record(0, protocol="udp"), record(100, back=True, protocol="udp")
    assert summary(flows(*records)) == [(CLIENT, 1, 0, "", "", False), (CLIENT, 0, 1, "", "", False)]


def test_answers_that_come_late_are_paired_wherever_the_batches_are_cut():
    asked = [record(port / 10, 0, "SF", ports=(40000 + port, 502)) for port in range(200)]
    answers = [record(port / 10, 0, "SF", back=True, ports=(40000 + port, 502)) for port in range(200)]
    records = [one for at in range(0, 200, 20) for one in asked[at : at + 20] + answers[at : at + 20]]
    assert summary(flows(*records, reach=25, batch=7)) == [(CLIENT, 1, 1, "SF", "SF", False)] * 200

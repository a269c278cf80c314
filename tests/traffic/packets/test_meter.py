import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import CLIENT, SERVER, T0, flow_table, pcap, tcp, udp

from fedids.traffic.flows import as_sent, state
from fedids.traffic.order import EventOrder
from fedids.traffic.packets.decoder import Decoder
from fedids.traffic.packets.meter import Meter
from fedids.traffic.readers.captures import CaptureParser
from fedids.traffic.records import Records

OPENING = [(0, tcp("S")), (0.5, tcp("SA", back=True)), (1, tcp("A"))]


def decode(timed):
    [frames] = CaptureParser("capture").parse(pcap(timed))
    return Decoder().decode(frames).packets


NO_PACKETS = decode(OPENING)[:0]


def metered(timed, batch=1000):
    packets, meter, order = decode(timed), Meter(), EventOrder()
    parts = (packets[at : at + batch] for at in range(0, len(packets), batch))
    early = [order.push(Records(meter.feed(part, part["time"][-1])), part["time"][-1]) for part in parts]
    return Records.concat([*early, order.push(Records(meter.flush())), order.flush()]).flows.with_columns(
        pl.col("start") - T0
    )


@pytest.mark.parametrize(
    ("timed", "starts"),
    [
        ([(0, tcp("S")), (1, tcp("S")), (3, tcp("S")), (7, tcp("S"))], [0, 7]),
        ([*OPENING, (301, tcp("A")), (602, tcp("A"))], [0, 602]),
        ([*OPENING, (2, tcp("FA")), (3, tcp("FA", back=True)), (8, tcp("A")), (14, tcp("A"))], [0, 14]),
        ([*OPENING, (2, tcp("FA")), (30, tcp("A", back=True))], [0]),
        ([(0, tcp("S")), (0.5, tcp("RA", back=True)), (1, tcp("S"))], [0, 1]),
        ([(0, udp()), (60, udp()), (121, udp())], [0, 121]),
        ([(time, udp(ports=(40000, 53))) for time in (0, 10, 21)], [0, 21]),
    ],
    ids=["attempt", "idle", "closed", "half closed", "port used again", "udp", "dns"],
)
def test_connections_end_when_zeeks_do(timed, starts):
    assert metered(timed).filter(~pl.col("continued"))["start"].to_list() == starts


@pytest.mark.parametrize(
    ("packet", "source"),
    [
        (tcp("SA", back=True, ports=(40000, 50000)), CLIENT),
        (tcp("PA", back=True), CLIENT),
        (udp(back=True), CLIENT),
        (tcp("S", back=True), SERVER),
        (tcp("PA", back=True, ports=(40000, 50000)), SERVER),
        (udp(src=SERVER, dst="239.1.2.3", ports=(123, 40000)), SERVER),
    ],
    ids=range(6),
)
def test_a_flow_that_begins_with_an_answer_is_turned_round(packet, source):
    assert metered([(0, packet)])["src_ip"].item() == source


def test_a_reflection_is_as_sent_by_the_reflector():
    flows = as_sent(metered([(0, udp(back=True))]))
    assert flows["src_ip", "dst_ip", "dst_port", "src_packets"].rows() == [(SERVER, CLIENT, 40000, 1)]


def test_an_open_connection_is_reported_every_minute():
    flows = metered([*OPENING, *((time, tcp("PA", back=True)) for time in range(10, 150, 10))])
    assert flows["start", "src_ip", "src_packets", "dst_packets", "src_flags", "continued"].rows() == [
        (0, CLIENT, 2, 6, "S", False),
        (60, CLIENT, 0, 6, "S", True),
        (120, CLIENT, 0, 3, "S", True),
    ]


def test_the_clock_alone_reports_flows():
    meter = Meter()
    assert meter.feed(decode([(0, tcp("S", ports=(1, 2))), *OPENING]), T0 + 4).is_empty()
    reported = [meter.feed(NO_PACKETS, T0 + now)["dst_port"].to_list() for now in (5, 59, 60, 200, 999, 1000)]
    assert reported == [[2], [], [502], [], [], []]


def test_a_flood_evicts_its_own_flows_and_loses_no_packet():
    meter = Meter(capacity=10)
    early = meter.feed(decode([*OPENING, *((2, tcp("S", ports=(port, 80))) for port in range(100))]), T0 + 2)
    assert meter.evictions == early.height == 91
    rest = meter.feed(decode([(3, tcp("A"))]), T0 + 3).vstack(meter.flush())
    assert rest.height == 10
    assert rest.filter(dst_port=502)["src_packets"].item() == 3


def slow_meter(events):
    """Start, packets and `continued` of each row of one TCP key, packet by packet."""
    rows, seen, began, last = [], None, 0, 0
    for time, flags, back in events:
        closed = seen and (any("R" in sent for sent, _ in seen) or len({way for sent, way in seen if "F" in sent}) == 2)
        unanswered = seen in ({("S", False)}, {("S", True)}) and time - began >= 5
        if not seen or unanswered or time - last > (5 if closed else 300) or (closed and flags == "S"):
            seen, began = set(), time
            rows.append([time, 0, False])
        elif time - rows[-1][0] >= 60:
            rows.append([time, 0, True])
        seen.add((flags, back))
        rows[-1][1] += 1
        last = time
    return [tuple(row) for row in rows]


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0.5, 0.5, 2, 5, 6, 29, 60, 301]),
            st.sampled_from(["S", "S", "SA", "A", "A", "PA", "FA", "R", ""]),
            st.booleans(),
            st.sampled_from([40000, 40001]),
        ),
        min_size=1,
        max_size=40,
    ),
    st.integers(1, 9),
)
def test_the_meter_equals_a_slow_one_however_packets_are_batched(steps, batch):
    times = pl.Series([step[0] for step in steps], dtype=pl.Float64).cum_sum()
    events = [(time, *step[1:]) for time, step in zip(times, steps, strict=True)]
    timed = [(time, tcp(flags, back=back, ports=(port, 502))) for time, flags, back, port in events]
    flows = metered(timed)
    for port in (40000, 40001):
        rows = flows.filter((pl.col("src_port") == port) | (pl.col("dst_port") == port)).sort("start")
        found = rows.select("start", pl.col("src_packets") + pl.col("dst_packets"), "continued").rows()
        assert found == slow_meter(event[:3] for event in events if event[3] == port)
    assert metered(timed, batch).sort("start").equals(flows.sort("start"))


def test_flows_leave_in_the_order_in_which_they_fall_due():
    refused = {"protocol": "tcp", "src_flags": "S", "dst_flags": "R"}
    flows = flow_table({"start": 0}, {"start": 30} | refused, {"start": 70} | refused, {"start": 1e6})
    order = EventOrder()
    released = [
        (order.push(Records(new), T0 + now).flows["start"] - T0).to_list()
        for new, now in ((flows, 30), (flows[:0], 61))
    ]
    assert released == [[1e6], [30, 0]]
    assert order.flush().flows.select(state()).item() == "refused"


def test_the_waiting_room_is_bounded():
    order = EventOrder(capacity=4)
    assert (
        order.push(Records(flow_table(*({"start": start} for start in range(9, -1, -1))))).flows["start"] - T0
    ).to_list() == [*range(6)]

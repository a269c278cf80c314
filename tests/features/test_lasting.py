"""Plants whose connections stay open, as captures and as logs."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from wire import flow_table, records, tcp, udp

import fedids
from fedids.detection.detectors.scan import is_scanning
from fedids.features.lasting import rows_to_learn
from fedids.features.sets import FLOW_FEATURES, feature_set
from fedids.features.windows import COUNT_COLUMNS, Windows
from fedids.traffic.flows import due_ms, for_print

HMI = "192.0.2.10"
ENDS = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol")
OPEN = {"protocol": "tcp", "dst_port": 502, "duration_s": 58, "src_packets": 30, "dst_packets": 30}
OPENED = {**OPEN, "src_flags": "S", "dst_flags": "S"}


@dataclass(frozen=True)
class Plant:
    """An HMI polls its PLCs in turn at the rates `every_s`, and now and then asks a server for the time."""

    plcs: int
    every_s: tuple[float, ...]
    requests: int = 1
    is_udp: bool = False
    asks_time: bool = False
    reconnects_at_s: tuple[float, ...] = ()

    def capture(self, seconds, seed):
        random, packets = np.random.default_rng(seed), []
        for plc in range(self.plcs):
            every_s, ends = self.every_s[plc % len(self.every_s)], {"src": HMI, "dst": f"198.51.100.{plc + 1}"}
            stretches = (-every_s * random.uniform(1, 2), *self.reconnects_at_s, seconds + every_s)
            for turn in range(len(stretches) - 1):
                packets += self._connection(*stretches[turn : turn + 2], every_s, ends, plc, turn, random)
        for time in np.arange(0, seconds, 45) if self.asks_time else ():
            ends = {"src": HMI, "ports": (30000 + int(time), 123), "payload": 48}
            packets += [(time, udp(**ends)), (time + 0.01, udp(back=True, **ends))]
        return records(sorted(packet for packet in packets if 0 <= packet[0] < seconds), link=101)[0].flows

    def _connection(self, start, end, every_s, ends, plc, turn, random):
        ends = {**ends, "ports": (50000 + 500 * turn + plc, 47808 if self.is_udp else 502)}
        send = udp if self.is_udp else lambda **fields: tcp("PA", **fields)
        request = send(payload=12, **ends)
        replies = [send(back=True, payload=size + 4 * (plc % 9), **ends) for size in (11, 11, 200)]
        polls = np.arange(start + 0.1, end - 0.5, every_s)
        times = np.add.outer(polls + random.uniform(0, 0.05, len(polls)), 0.01 * np.arange(self.requests)).ravel()
        packets = [(time, request) for time in times]
        packets += [(time + 0.004, replies[number % 3]) for number, time in enumerate(times)]
        if not self.is_udp:
            goodbye = tcp("R", back=True, **ends) if plc % 2 else tcp("FA", back=True, **ends)
            packets += [(start, tcp("S", **ends)), (start + 0.01, tcp("SA", back=True, **ends))]
            packets += [(end - 0.2, tcp("FA", **ends)), (end - 0.15, tcp("A", back=True, **ends)), (end - 0.1, goodbye)]
        return packets


def as_log(capture):
    end = (pl.col("start") + pl.col("duration_s")).max()
    connections = capture.group_by(ENDS, maintain_order=True).agg(
        pl.col("start").min(),
        pl.col("^.*_(packets|bytes)$").sum(),
        pl.col("^.*_flags$", "label").last(),
        duration_s=end - pl.col("start").min(),
        continued=False,
    )
    return connections.select(capture.columns).sort(due_ms(), maintain_order=True)


def incidents(run, flows, path):
    for_print(flows).write_csv(path / "flows.csv")
    return fedids.find_incidents(run.path, path / "flows.csv")


PLANTS = {
    "quick": Plant(3, (0.25,)),
    "many": Plant(40, (7,), asks_time=True),
    "slow": Plant(15, (25, 110), requests=6),
    "mixed": Plant(11, (0.5, 2, 10), asks_time=True),
    "udp": Plant(14, (2,), is_udp=True),
}


@pytest.mark.parametrize("source", [pl.DataFrame.clone, as_log], ids=["capture", "log"])
@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_a_plant_is_quiet_from_either_source_wherever_it_is_cut_but_attacks_show(plant, source, tmp_path):
    run = fedids.train({"plant": source(plant.capture(2400, seed=0))}, tmp_path / "run", workers=1, privacy="none")
    for seed, (seconds, reconnects) in enumerate([(787, ()), (843.01, (0.5,)), (925, (200, 545))], 1):
        capture = replace(plant, reconnects_at_s=reconnects).capture(seconds, seed)
        for flows in (capture, as_log(capture)):
            flagged = run.detector.predict(flows).filter(verdict="attack")
            assert flagged["reasons"].to_list() == []
    assert not incidents(run, capture, tmp_path)

    refused = {"protocol": "tcp", "duration_s": 0, "src_flags": "S", "dst_flags": "R", "dst_port": 502}
    sweep = flow_table(*({**refused, "src_ip": HMI, "dst_ip": f"203.0.113.{host}"} for host in range(60)))
    both = pl.concat([capture, sweep]).sort(due_ms())
    assert [(incident.kind, incident.host) for incident in incidents(run, both, tmp_path)] == [("scan", HMI)]
    hammering = replace(plant, plcs=1, every_s=(0.02,)).capture(130, seed=9)
    for flows in (hammering.filter(pl.col("duration_s") > 30), as_log(hammering).filter(pl.col("duration_s") > 30)):
        assert set(run.detector.predict(flows)["verdict"]) == {"attack"}


def counted(flows):
    return FLOW_FEATURES.add(flows, Windows())


def test_flows_have_the_same_counts_in_a_capture_and_in_its_log():
    capture = Plant(12, (5,), asks_time=True, reconnects_at_s=(300,)).capture(700, seed=0)
    brief = flow_table(*({**OPEN, "src_ip": HMI, "start": 90 * turn, "dst_packets": 0} for turn in range(7)))
    brief = brief.with_columns(src_port=pl.int_range(7, dtype=pl.Int32), duration_s=0.0)
    capture = pl.concat([capture, brief]).sort(due_ms(), maintain_order=True)
    first_rows, log = (counted(flows).filter(continued=False).sort(ENDS) for flows in (capture, as_log(capture)))
    assert first_rows[[*COUNT_COLUMNS, "state"]].equals(log[[*COUNT_COLUMNS, "state"]])
    assert log["src_flows_10m"].max() > 1


@pytest.mark.parametrize(
    ("row", "is_lasting"),
    [
        ({**OPEN, "duration_s": 7200, "dst_flags": "R"}, True),
        ({**OPEN, "duration_s": 0, "dst_packets": 0, "continued": True}, True),
        ({**OPENED, "duration_s": 0.1}, True),
        ({**OPEN, "duration_s": 5, "src_flags": "F", "dst_flags": "F"}, True),
        ({"duration_s": 31, "dst_packets": 0}, True),
        ({**OPENED, "duration_s": 5, "src_flags": "SF", "dst_flags": "SF"}, False),
        ({**OPENED, "src_packets": 1}, False),
        ({**OPEN, "src_flags": "S", "dst_packets": 0}, False),
        ({**OPEN, "duration_s": 0, "dst_packets": 1, "dst_flags": "R"}, False),
        ({}, False),
    ],
)
def test_which_rows_are_lasting(row, is_lasting):
    assert (counted(flow_table(row))["state"].item() == "lasting") == is_lasting


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        ([{**OPENED, "src_port": port} for port in range(20)], "service_flows_1m"),
        ([{**OPENED, "src_ip": f"203.0.113.{host}"} for host in range(100)], "dst_peers_1m"),
        ([{"dst_ip": f"203.0.113.{host}", "duration_s": 50, "dst_packets": 0} for host in range(100)], "src_failed_1m"),
    ],
)
def test_a_crowd_of_lasting_connections_is_counted(rows, count):
    counts = counted(flow_table(*rows))[count]
    assert (counts[:-1].max() <= 1, counts[-1]) == (True, len(rows))


def test_connections_met_in_mid_stream_are_no_crowd():
    assert counted(flow_table(*({**OPEN, "src_port": port} for port in range(300))))["dst_flows_1m"].max() == 1


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("protocol", ["tcp", "icmp"])
def test_an_hmi_with_open_connections_is_no_scanner_even_if_one_attempt_fails(version, protocol):
    features = feature_set(FLOW_FEATURES.schema.model_copy(update={"version": version}))
    rows = [{**OPEN, "protocol": protocol, "dst_ip": f"203.0.113.{plc}", "continued": True} for plc in range(30)]
    flows = flow_table(*rows, {**OPEN, "protocol": protocol, "src_flags": "S", "dst_packets": 0})
    assert not features.add(flows, Windows()).select(is_scanning()).to_series().any()


def test_a_logs_long_row_is_learned_once_a_minute_unless_it_is_fixed():
    flows = counted(flow_table({**OPEN, "duration_s": 200}, {"start": 30}, {"start": 100}, {"start": 400}))
    assert rows_to_learn(flows).tolist() == [0, 1, 0, 2, 0, 3]
    assert rows_to_learn(flows, fixed=pl.Series([True, False, False, False])).tolist() == [0, 1, 2, 3]


def test_lasting_connections_do_not_outnumber_the_other_flows_from_either_source():
    minutes, brief = pl.select(turn=pl.int_range(20_000)), flow_table({}).select(pl.all().repeat_by(5000).explode())
    capture = flow_table(OPEN).join(minutes, how="cross").with_columns(continued=pl.col("turn") > 0).drop("turn")
    for lasting in (capture, flow_table({**OPEN, "duration_s": 1e9})):
        flows = counted(pl.concat([lasting, brief]))
        learned = flows[rows_to_learn(flows)]
        assert learned["lasting"].not_().sum() == 5000
        assert learned["lasting"].sum() == pytest.approx(5000, rel=0.05)


def test_a_detector_calibrated_on_a_log_learns_its_few_long_connections(tmp_path, caplog):
    def queries(seed):
        sizes = np.random.default_rng(seed).integers(60, 120, 4000)
        return flow_table(*({"start": 0.6 * turn, "dst_ip_bytes": size} for turn, size in enumerate(sizes)))

    def log(seed):
        return pl.concat([queries(seed), as_log(Plant(2, (2,)).capture(2400, seed))]).sort(due_ms())

    def flagged(detector, flows):
        return (detector.predict(flows)["verdict"] == "attack").filter(flows["dst_port"] == 502).to_list()

    fleet = fedids.train({"office": queries(0)}, tmp_path, workers=1, privacy="none").detector
    with caplog.at_level("INFO", "fedids"):
        calibrated = fleet.calibrate(log(1), flagged="normal")
    assert "of 4,002 rows" in caplog.text
    assert flagged(fleet, log(2)) == [True, True]
    assert flagged(calibrated, log(2)) == [False, False]
    assert flagged(fleet.calibrate(log(1)), log(2)) == [True, True]

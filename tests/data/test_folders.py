import gzip
import json
import logging

import numpy as np
import polars as pl
import pytest
from wire import CLIENT, SERVER, T0, pcap, tcp

import fedids
from fedids.data import inputs
from fedids.data.inputs import read_records
from fedids.errors import FedidsError
from fedids.streams import zstd
from fedids.traffic.merge import Source, merged
from fedids.traffic.order import EventOrder
from fedids.traffic.readers import stream
from fedids.traffic.records import Records

FIELDS = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"


def log(path, fields, row, times):
    lines = [f"#path {path}", f"#fields {fields}", *(f"{time} {row}" for time in times)]
    return ("\n".join(lines) + "\n").replace(" ", "\t").encode()


def conn(times):
    return log("conn", FIELDS, f"{CLIENT} 40000 {SERVER} 53 udp 0 1 28 1 28", times)


def dns(times):
    return log("dns", "ts query qtype_name answers", f"example.com A {SERVER}", times)


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def starts(folder):
    return fedids.read(folder)["start"].to_list()


def test_links_are_followed_to_each_file_once(tmp_path, caplog):
    fill(tmp_path, {"logs/day/conn.log": conn([1]), "spool/conn.log": conn([2]), "other/conn.log": conn([3])})
    links = {"current": "../spool", "again": "../spool", "day/loop": "..", "up": "..", "last": "day/conn.log"}
    for name, target in (links | {"gone": "absent", "itself": "itself"}).items():
        (tmp_path / "logs" / name).symlink_to(target)
    assert starts(tmp_path / "logs") == [1, 2]
    assert "gone: No such file" in caplog.text


WHOLE = conn(range(30_000))
COPIES = {
    "gzip": gzip.compress(WHOLE),
    "zstd": zstd.compress(WHOLE),
    "half a gzip": gzip.compress(WHOLE)[:40_000],
    "a gzip just begun": gzip.compress(WHOLE)[:150],
    "a gzip without its checksum": gzip.compress(WHOLE)[:-8],
    "half a zstd": zstd.compress(WHOLE)[:-100],
    "a gzip made earlier": gzip.compress(conn(range(9))),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_log_beside_its_packed_copy_counts_once_under_any_name(tmp_path, caplog, copy):
    assert starts(fill(tmp_path, {"conn.log": WHOLE, "2026-01-01/archived": COPIES[copy]})) == [*range(30_000)]
    assert "WARNING" not in caplog.text


def test_the_longer_copy_counts_and_a_log_that_only_begins_alike_is_none(tmp_path):
    files = {"a.log": conn(range(200)), "a.log.gz": gzip.compress(conn(range(300))), "b.log": conn([*range(200), 999])}
    assert starts(fill(tmp_path, files)) == sorted([*range(300), *range(200), 999])


def test_a_table_beside_its_packed_copy_counts_once(tmp_path):
    table = b"x,y\n1,2\n"
    assert fedids.read(fill(tmp_path, {"a.csv": table, "a.csv.zst": zstd.compress(table), "b.csv": table})).height == 2


DAMAGED = {
    "a wrong checksum": (gzip.compress(conn(range(9, 9999)))[:-8] + bytes(8), 9990),
    "noise after its beginning": (gzip.compress(conn(range(9, 9999))) + b"\x1f\x8b\x08" + b"\xff" * 99, 9990),
    "an endless line": (conn([9]) + bytes(9_000_000), 1),
    "a header that lacks columns": (conn([9]).replace(b"resp_pkts", b"other"), 0),
    "no usable line": (conn(["noon"]), 0),
    "its beginning overwritten": (b"\xff" * 300 + conn(range(99))[300:], 0),
    "noise": (b"\x1f\x8b" + bytes(99), 0),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_named_and_costs_only_itself(tmp_path, caplog, damage):
    content, rows = DAMAGED[damage]
    flows = starts(fill(tmp_path, {"conn.1.log": conn([1]), "conn.2.log": content, "conn.3.log": conn([10_000])}))
    assert (flows[0], flows[-1], len(flows)) == (1, 10_000, rows + 2)
    assert [record for record in caplog.records if record.levelno == logging.WARNING and "conn.2.log" in record.message]


def test_a_folder_of_nothing_but_damage_is_an_error(tmp_path):
    with pytest.raises(FedidsError, match="unreadable time"):
        starts(fill(tmp_path, {"conn.log": conn(["noon"])}))


def test_merged_json_is_found_however_late_its_first_connection_comes(tmp_path):
    record = json.dumps(dict(zip(FIELDS.split(), [7, CLIENT, 1, SERVER, 2, "udp", 0, 1, 28, 0, 0], strict=True)))
    assert starts(fill(tmp_path, {"all.json": ('{"ts":1,"uri":"/"}\n' * 9000 + record).encode()})) == [7]


def test_logs_of_the_same_hours_come_side_by_side_through_a_small_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(inputs, "EventOrder", lambda: EventOrder(300))
    hours = {hour: range(T0 + hour * 1000, T0 + (hour + 1) * 1000) for hour in range(3)}
    files = {f"{kind.__name__}.{9 - hour}.log": kind(hours[hour]) for hour in hours for kind in (conn, dns)}
    files["conn.other-sensor.log"] = conn(range(T0, T0 + 3000, 3))
    batches = list(read_records(fill(tmp_path, files)))
    whole = Records.concat(batches)
    assert (whole.flows.height, whole.names.height) == (4000, 3000)
    assert whole.flows["start"].is_sorted() and whole.names["time"].is_sorted()
    assert len(batches) > 5
    assert all(abs(batch.flows["start"][0] - batch.names["time"][0]) < 15 for batch in batches)


def test_a_source_is_opened_when_its_time_comes_and_one_wild_time_holds_none_back():
    opened, most = set(), []

    def batches(hour, offset):
        opened.add((hour, offset))
        for minute in range(0, 3600, 600):
            most.append(len(opened))
            times = [*(hour * 3600.0 + minute + offset + np.arange(599)), 9e9]
            yield Records(names=pl.DataFrame({"time": times, "ip": "", "name": "", "via": ""}))
        opened.remove((hour, offset))

    sources = [Source(hour * 3600, batches(hour, offset)) for hour in range(6) for offset in (0, 0.5)]
    times = Records.concat(merged(sources)).names["time"]
    assert len(times) == 12 * 3600
    assert max(most) <= 4
    times = times.filter(times < 9e9)
    assert (times.cum_max() - times).max() <= 600


def test_captures_of_two_interfaces_each_carry_their_own_connections_on(tmp_path):
    files = {}
    for name, port, lead in (("eth0", 40000, 0), ("eth1", 40001, 1)):
        packets = [(at, tcp("A", back=at % 2 == 1, ports=(port, 502))) for at in range(120)]
        packets[:2] = (0, tcp("S", ports=(port, 502))), (1, tcp("SA", back=True, ports=(port, 502)))
        files |= {f"{name}-1200.pcap": pcap(packets[: 50 - lead]), f"{name}-1201.pcap": pcap(packets[50 - lead :])}
    flows = fedids.read(fill(tmp_path, files)).select("src_port", "src_packets", "dst_packets", "continued")
    assert sorted(flows.rows()) == [(port, 30, 30, later) for port in (40000, 40001) for later in (False, True)]


@pytest.mark.parametrize("zeros", [100, 65_530, 5_000_000])
def test_a_log_behind_the_zeros_of_copytruncate_is_read(tmp_path, zeros):
    fill(tmp_path, {"conn.log": bytes(zeros) + conn([1, 2])})
    assert starts(tmp_path) == starts(tmp_path / "conn.log") == [1, 2]

import numpy as np
import polars as pl
import pytest

from fedids.errors import FedidsError
from fedids.tables.identifiers import ADDRESS, ORIGIN, ROW_ID, SOURCE_PORT, TIME
from fedids.tables.infer import find_label, infer_schema
from fedids.tables.leaks import LABEL
from fedids.tables.reading import read_table

ROWS = 300
RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 3, ROWS)
LABELS = np.array(["normal", "dos", "scan"])[CODES]
SIZES = RANDOM.integers(0, 60_000, ROWS).astype(float)


def infer(columns, label="label", benign=()):
    return infer_schema(pl.DataFrame({"size": SIZES, "label": LABELS} | columns), label, benign, "t.csv")


def by_class(*values):
    return np.array(values)[CODES]


@pytest.mark.parametrize(
    ("reason", "names"),
    [
        (ADDRESS, "Src IP,Scr_IP,IPV4_DST_ADDR,srcip,ip.src,saddr,id.orig_h,sourceIPv4Address,src_mac"),
        (SOURCE_PORT, "Source Port,L4_SRC_PORT,sport,id.orig_p,tcp.srcport,Scr_port"),
        (TIME, "Timestamp,ts,Date,stime,StartTime,FLOW_START_MILLISECONDS"),
        (ROW_ID, "Unnamed: 0,id,No.,Flow ID,uid,pkSeqID,index"),
        (ORIGIN, "site,Device Name,hostname,robot_id"),
        (
            None,
            "Avg_user_time,MIN_IP_PKT_LEN,Scr_ip_bytes,Flow Duration,Flow IAT Mean,inter_arrival_time,Dst Port,dport,"
            "dst_host_same_src_port_rate,ct_src_ltm,bytes_per_src_ip,TnBPSrcIP,update_rate,idle,valid,time,y,"
            "register_address,unit_id,frame.time_delta,timestamp_diff",
        ),
    ],
)
def test_columns_by_name(reason, names):
    _, left_out = infer(dict.fromkeys(names.split(","), SIZES % 280 + (0.5 if reason is None else 0)))
    assert left_out == (dict.fromkeys(names.split(","), reason) if reason else {})


CONTENTS = {
    "IPv4": ([f"10.0.0.{code}" for code in SIZES.astype(int) % 5], ADDRESS),
    "IPv6": (["fe80::1"] * ROWS, ADDRESS),
    "MAC": (["00:11:22:33:44:55"] * ROWS, ADDRESS),
    "dates": (["7/7/2017 3:30"] * ROWS, TIME),
    "Unix seconds": (1.6e9 + SIZES, TIME),
    "Unix milliseconds": (1.6e12 + SIZES, TIME),
    "row numbers with gaps": (np.flatnonzero(np.arange(375) % 5).astype(float), ROW_ID),
    "shuffled row numbers": (RANDOM.permutation(ROWS).astype(float), ROW_ID),
    "remarks": ([f"note {row}" for row in range(ROWS)], "free text or an id"),
    "nothing": (pl.Series([None] * ROWS, dtype=pl.Float64), "empty"),
    "coarser label": (by_class("Good", "Malicious", "Malicious"), LABEL),
    "finer label": ([f"mirai {row % 2}{code}" if code else None for row, code in enumerate(CODES)], LABEL),
    "class codes": (by_class(2.0, 0.0, 1.0), LABEL),
    "attack flag": (by_class(0.0, 1.0, 1.0), LABEL),
    "perfect measurement": (by_class(60.0, 1500.0, 40.0), None),
    "perfect category": (by_class("tcp", "udp", "icmp"), None),
    "flag of one attack": (by_class(0.0, 1.0, 0.0), None),
    "large sizes": (SIZES * 1e5, None),
    "constant": (np.zeros(ROWS), None),
}


@pytest.mark.parametrize("kind", CONTENTS)
def test_columns_by_content(kind):
    cells, reason = CONTENTS[kind]
    assert infer({"x": cells})[1].get("x") == reason


def test_labels_are_no_features_when_they_are_not_used():
    schema, left_out = infer({"type": LABELS, "is_attack": by_class(0.0, 1.0, 1.0)}, label=None)
    assert left_out == dict.fromkeys(["label", "type", "is_attack"], LABEL)
    assert (schema.label, schema.classes) == (None, ("benign", "attack"))


def test_a_frame_of_any_types_is_judged_like_a_file():
    schema, left_out = infer(
        {
            "proto": pl.Series(["tcp", "udp"] * 150, dtype=pl.Categorical),
            "syn": [True, False] * 150,
            "rate": ["1.5", "-", "2"] * 100,
            "seen": pl.Series(range(ROWS)).cast(pl.Datetime),
        }
    )
    assert [column.name for column in schema.numbers] == ["size", "syn", "rate"]
    assert schema.categories[0].values == ("tcp", "udp")
    assert left_out == {"seen": TIME}


def test_categories_keep_their_commonest_values():
    schema, _ = infer({"service": ["HTTP", "http"] * 100 + [f"s{number:02}" for number in range(99, -1, -1)]})
    assert schema.categories[0].values == ("http", *(f"s{number:02}" for number in range(63)))


@pytest.mark.parametrize(
    ("name", "cells", "benign", "classes"),
    [
        ("label", ["DoS", "BENIGN", "BENIGN", "benign", "dos", "DoS"], [], ("BENIGN", "DoS")),
        ("label", [1.0, 0.0, None], [], ("0", "1")),
        ("is_normal", [1.0, 0.0], [], ("1", "0")),
        ("label", [10.0, 2.0, 1.0], ["2.0"], ("2", "1", "10")),
        ("label", ["flood", "Idle"], ["IDLE"], ("Idle", "flood")),
    ],
)
def test_classes_start_with_the_benign_one(name, cells, benign, classes):
    schema, _ = infer_schema(pl.DataFrame({"size": SIZES[: len(cells)], name: cells}), name, benign, "")
    assert (schema.classes, schema.benign) == (classes, classes[:1])


@pytest.mark.parametrize(
    ("columns", "benign", "message"),
    [
        ({"label": ["normal", "Normal"] * 150}, [], "single class.*--label none"),
        ({"label": CODES}, [], "which of '0', '1', '2' is normal.*--benign"),
        ({}, ["nromal"], "no class 'nromal'"),
        ({}, ["normal", "dos", "scan"], "every class is benign"),
        ({"label": SIZES}, [], "limit is 256"),
        ({"size": ["10.0.0.1"] * ROWS}, [], "no column to learn from"),
        ({f"f{number}": SIZES for number in range(512)}, [], "limit of 512"),
        ({f"f{number}": [f"v{row % 64}" for row in range(ROWS)] for number in range(16)}, [], "limit of 1,024"),
    ],
)
def test_refusals(columns, benign, message):
    with pytest.raises(FedidsError, match=f"t.csv.*{message}"):
        infer(columns, benign=benign)


def test_finding_the_label():
    frame = pl.DataFrame({"size": [1.0], "target": [0.5], "Attack_type": ["dos"]})
    assert find_label(frame, None, "") == find_label(frame, " attack type", "") == "Attack_type"
    assert find_label(frame, "None", "") is find_label(frame.drop("Attack_type"), None, "") is None
    with pytest.raises(FedidsError, match="Did you mean 'Attack_type'"):
        find_label(frame, "atack_type", "")
    with pytest.raises(FedidsError, match=r"'Attack_type', 'Label'. Pick one with --label"):
        find_label(frame.with_columns(Label=1), None, "")


@pytest.mark.parametrize(
    ("file", "label", "left_out"),
    [
        ("tables/cicids2017-head.csv.gz", None, "Flow ID,Source IP,Source Port,Destination IP,Timestamp,Label"),
        ("tables/ros-turtlebot-mitm.csv.gz", "Label", "Flow ID,Src IP,Src Port,Dst IP,Timestamp"),
        (
            "tables/nf-bot-iot-v2-sample.csv.gz",
            "Label",
            "IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,DNS_QUERY_ID,Attack,Dataset",
        ),
        ("x-iiotid/X-IIoTID-sample.csv.gz", "class2", "Date,Timestamp,Scr_IP,Scr_port,Des_IP,class1,class3"),
    ],
)
def test_real_tables_lose_their_leaks_and_nothing_else(real_data, file, label, left_out):
    assert list(infer_schema(read_table(real_data / file), label, [], file)[1]) == left_out.split(",")

"""Each kind of leak in several shapes, beside honest columns that resemble it."""

import numpy as np
import polars as pl
import pytest

from fedids.tables.identifiers import ORDER, SERIAL, TIME
from fedids.tables.infer import infer_schema
from fedids.tables.leaks import LABEL, possible_labels
from fedids.tables.reading import read_table

ROWS = 1200
RANDOM = np.random.default_rng(0)
KIND = np.repeat([0, 1, 0, 2, 0, 3], [300, 100, 300, 150, 250, 100])
NAMES = np.array(["normal", "okiru", "torii", "hakai"])[KIND]
IS_ATTACK = KIND > 0
NOISE = RANDOM.normal(size=ROWS)
CLOCK = RANDOM.exponential(0.05, ROWS).cumsum()


def left_out(columns, labels=NAMES):
    frame = pl.DataFrame({"noise": NOISE, "label": labels} | columns)
    return infer_schema(frame, "label", [], "t.csv")[1]


def of(*kinds):
    return np.isin(KIND, kinds).astype(int)


def chance(share):
    return (RANDOM.random(ROWS) < share).astype(int)


PIECES = {
    "one per process": {"attack_P1": of(1), "attack_P2": of(2, 3), "attack_P3": of()},
    "tags": {"Z1": of(1), "Z2": of(2), "Z3": of(3)},
    "unrelated names": {"boiler": of(1, 2), "turbine": of(2, 3)},
    "one-hot": {"k_a": of(0), "k_b": of(1), "k_c": of(2), "k_d": of(3)},
    "one-hot less a column": {"fam_a": of(0), "fam_b": of(1), "fam_c": of(2)},
    "a tool's name, or none": {"made_by": np.array(["None", "hping", "nmap", "hping"])[KIND]},
    "one that is named": {"is_ddos": of(2)},
    "answers": {"east": np.where(of(1), "yes", "no"), "west": np.where(of(2, 3), "yes", "no")},
    "blank or 1": {name: pl.Series(of(kind)).replace(0, None) for name, kind in (("a", 1), ("b", 2), ("c", 3))},
    "other answers": {"ost": np.where(of(1), "ja", "nein"), "west": np.where(of(2, 3), "ja", "nein")},
    "ticks": {name: pl.Series(np.where(of(kind), "x", "")).replace("", None) for kind, name in enumerate("abc", 1)},
    "two letters": {"zz": np.where(IS_ATTACK, "T", "R")},
    "1 and -1": {"left": 1 - 2 * of(1), "right": 1 - 2 * of(2, 3)},
    "finer codes": {"episode": KIND * 2 - IS_ATTACK * chance(0.5)},
}


@pytest.mark.parametrize("labels", [NAMES, IS_ATTACK.astype(int)], ids=["classes", "flags"])
@pytest.mark.parametrize("shape", PIECES)
def test_the_label_in_pieces_is_left_out_and_a_real_flag_beside_it_stays(shape, labels):
    real = {"land": of(1) * chance(0.05), "encrypted": chance(0.3)}
    assert left_out(PIECES[shape] | real, labels) == dict.fromkeys(PIECES[shape], LABEL)


HONEST = {
    "a flag of one attack": {"fragmented": of(1)},
    "TCP flags that tell every attack": {"syn_flag": of(1), "fin_flag": of(2), "urg_flag": of(3)},
    "two alarms that some attacks raise": {"alarm_high": of(1) * chance(0.5), "alarm_low": of(2) * chance(0.5)},
    "spare pumps beside one at work": {"P101": chance(0.5), "P102": of(1), "P202": of(2, 3)},
    "a count that only attacks raise": {"failed_logins": IS_ATTACK * RANDOM.integers(1, 4, ROWS)},
    "a strong measurement": {"x": NOISE + 50 * IS_ATTACK},
    "a strong flag": {"x": IS_ATTACK ^ chance(0.03)},
    "a one-hot category": {
        "app_a": of(1),
        "app_b": of(2),
        "app_c": of(0, 3) * (HALF := chance(0.5)),
        "app_d": of(0, 3) * (1 - HALF),
    },
    "a counter of bytes": {"rx_bytes": RANDOM.integers(0, 9000, ROWS).cumsum()},
    "sorted durations": {"duration": np.sort(RANDOM.exponential(size=ROWS))},
    "a tank that fills and drains": {"LIT101": 500 + 300 * np.sin(np.arange(ROWS) / 60) + NOISE / 100},
    "a tank, in whole millimetres": {"LIT101": 800 - np.abs(np.arange(ROWS) % 600 - 300)},
    "a protocol that only attacks use": {"x": np.where(IS_ATTACK, "icmp", "tcp")},
    "scanned ports": {"dst_port": RANDOM.integers(1, 65536, ROWS)},
    "sizes": {"x": RANDOM.lognormal(7, 1.5, ROWS).astype(int)},
    "a link's speed": {"x": chance(0.5) * 10**9},
    "a few ids": {"unit_id": RANDOM.integers(1, 30, ROWS), "tcp.ack": chance(0.5)},
}


@pytest.mark.parametrize("shape", HONEST)
def test_honest_columns_stay(shape):
    assert left_out(HONEST[shape]) == {}


NUMBERING = {
    "seconds since the start": ("t", CLOCK, ORDER),
    "joined recordings": ("offset", np.concatenate([CLOCK[:400], CLOCK[400:] - CLOCK[399]]), ORDER),
    "shuffled, but named": ("frame.time_relative", RANDOM.permutation(CLOCK), ORDER),
    "streams that take turns": ("conv", (np.arange(ROWS) // 9 - RANDOM.integers(0, 4, ROWS)).clip(0), ORDER),
    "shuffled numbers of filtered packets": ("x", RANDOM.choice(9 * ROWS, ROWS, replace=False), ORDER),
    "16 random bits": ("x", RANDOM.integers(0, 2**16, ROWS), SERIAL),
    "32 random bits, or none": ("stcpb", RANDOM.integers(0, 2**32, ROWS) * chance(0.5), SERIAL),
    "relative sequence numbers": ("tcp.seq", RANDOM.lognormal(9, 2, ROWS).astype(int), SERIAL),
    "Unix times among zeros": ("x", (1.7e9 + RANDOM.random(ROWS) * 1e6) * chance(0.8), TIME),
    "Unix milliseconds, mostly -1": ("x", np.where(chance(0.3), 1.7e12 + RANDOM.random(ROWS) * 1e9, -1), TIME),
}


@pytest.mark.parametrize("shape", NUMBERING)
def test_times_and_serial_numbers(shape):
    name, cells, reason = NUMBERING[shape]
    assert left_out({name: cells}) == {name: reason}


def test_a_shuffled_relative_time_shows_by_the_clock_beside_it():
    shuffled = RANDOM.permutation(CLOCK)
    assert left_out({"x": 1.7e9 + 60 * shuffled, "z": shuffled}) == {"x": TIME, "z": ORDER}


def test_pieces_are_found_beside_a_real_flag_where_all_columns_are_only_numbered():
    frame = pl.DataFrame({"c1": NOISE, "c2": chance(0.5), "c3": of(1), "c4": of(2, 3), "c5": IS_ATTACK})
    assert infer_schema(frame, "c5", [], "t.csv")[1] == {"c3": LABEL, "c4": LABEL}


@pytest.mark.parametrize(
    ("columns", "is_last", "asked"),
    [
        ({"ATT_FLAG": of(1)}, False, True),
        ({"under_attack": of()}, False, True),
        ({"GT": chance(0.5)}, False, True),
        ({"kind": RANDOM.integers(0, 4, ROWS)}, False, True),
        ({"Angriff": of(1, 2)}, False, True),
        ({"zz": chance(0.2)}, True, True),
        ({"zz": 1 - 2 * chance(0.2)}, True, True),
        ({"zz": np.where(chance(0.2), "Yes", "No")}, True, True),
        ({"marker": np.array(["Natural", "NoEvents", "Attack"])[KIND % 3]}, False, True),
        ({"zz": np.where(IS_ATTACK, "okiru", "Normal")}, False, True),
        ({"c17": chance(0.5)}, True, True),
        ({"c17": RANDOM.integers(0, 8, ROWS)}, True, True),
        ({"Flag": np.where(chance(0.5), "T", "R")}, True, True),
        ({"Befund": np.where(chance(0.2), "Angriff", "Gutartig")}, True, True),
        ({"type": np.where(chance(0.2), "request", "reply")}, False, False),
        ({"1_MV_001_STATUS": 1 + of(1), "1_P_001_STATUS": 1 + of(2)}, False, False),
        ({"solenoid": of(1), "mixer": of(2), "agitator": of(1, 3)}, False, False),
        ({"encrypted": chance(0.2)}, False, False),
        ({"encrypted": chance(0.5)}, True, False),
        ({"pump_on": of(1, 2)}, True, False),
        ({"P101": of(1), "P102": of(2)}, True, False),
        ({"syn_flag": chance(0.1), "icmp_type": RANDOM.integers(0, 4, ROWS)}, True, False),
        ({"retries": RANDOM.poisson(0.2, ROWS)}, True, False),
        ({"target_temp": 20 + 2 * of(1), "scan_count": chance(0.1)}, True, False),
        ({"proto": np.where(chance(0.2), "udp", "tcp"), "mode": np.where(of(1), "eco", "normal")}, True, False),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else None,
)
def test_which_columns_of_an_unlabelled_table_are_asked_about(columns, is_last, asked):
    frame = pl.DataFrame({"noise": NOISE} | columns | ({} if is_last else {"other": NOISE}))
    assert possible_labels(frame.cast({pl.Int64: pl.Float64})) == (list(columns) if asked else [])


def test_pieces_that_are_constant_in_benign_training_rows_show_in_the_test_rows():
    pumps = {"P101": chance(0.5), "P102": of(1), "P202": of(2, 3)}
    test = pl.DataFrame({"noise": NOISE, "Z1": of(1), "Z2": of(2, 3), "label": NAMES} | pumps)
    schema, reasons = infer_schema(test.filter(label="normal"), "label", [], "t.csv", test=test)
    assert reasons == {"Z1": LABEL, "Z2": LABEL}
    assert [column.name for column in schema.columns] == ["noise", *pumps]


def test_real_tables_without_their_labels_raise_no_question(real_data):
    for file in ("cicids2017-head", "ros-turtlebot-mitm", "nf-bot-iot-v2-sample", "unsw-nb15"):
        table = read_table(real_data / f"tables/{file}.csv.gz")
        schema, _ = infer_schema(table, None, [], file)
        assert possible_labels(table.select(column.name for column in schema.columns)) == [], file

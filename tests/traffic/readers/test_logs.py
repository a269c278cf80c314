import json
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import CLIENT, SERVER, T0

import fedids
from fedids.errors import FedidsError
from fedids.traffic.readers.logs import LogParser

FIELDS = [
    *("ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "duration", "conn_state", "history"),
    *("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes", "tunnel_parents"),
]
RECORDS = [
    [T0 + 0.25, "C1", CLIENT, 40000, SERVER, 502, "tcp", 1.5, "RSTO", "ShADadR", 5, 300, 4, 250, "-"],
    [T0 + 9.5, "C2", "2001:DB8:0:0::1", 135, "ff02::1", 136, "icmp", "-", "OTH", "-", 1, 72, 0, 0, "-"],
]
ROWS = [
    (T0 + 0.25, CLIENT, 40000, SERVER, 502, "tcp", 1.5, 5, 4, 300, 250, "SR", "S", False, None),
    (T0 + 9.5, "2001:db8::1", 135, "ff02::1", 136, "icmp", 0, 1, 0, 72, 0, "", "", False, None),
]


def lines(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def tsv(records=RECORDS, fields=FIELDS, path="conn"):
    return f"#separator \\x09\n#path\t{path}\n" + lines([["#fields", *fields], *records]) + "#close\t2023\n"


def as_json(records=RECORDS):
    kept = ({key: value for key, value in zip(FIELDS, record, strict=True) if value != "-"} for record in records)
    return lines([json.dumps(record)] for record in kept)


def with_times(spell):
    return [[spell(record[0]), *record[1:]] for record in RECORDS]


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def eve(ports, counts, **event):
    names = "pkts_toserver", "pkts_toclient", "bytes_toserver", "bytes_toclient", "start", "end"
    flow = dict(zip(names, counts, strict=True))
    return json.dumps({"event_type": "flow", "src_ip": ports[0], "dest_ip": ports[1], "flow": flow} | event) + "\n"


def nested(record):
    ends = {key[3:]: record.pop(key) for key in list(record) if key.startswith("id.")}
    return record | {"id": ends}


OTHERS = '{"ts": 1.5, "id": "F1", "subject": "x"}\n{"ts": 2, "uid": "C1", "uri": "\\"conn_state\\": 1"}\n'
ALERT = '{"timestamp": "2023-11-14T22:13:20.250000+0000", "event_type": "alert"}\n'
EVE = (
    ALERT
    + eve(
        (CLIENT, SERVER),
        (5, 4, 390, 322, "2023-11-14T23:13:20.250000+0100", "2023-11-14T23:13:21.750000+0100"),
        src_port=40000,
        dest_port=502,
        proto="TCP",
        vlan=[7],
        tcp={"tcp_flags_ts": "1e", "tcp_flags_tc": "1a"},
    )
    + eve(
        ("2001:0db8:0000:0000:0000:0000:0000:0001", "ff02:0000:0000:0000:0000:0000:0000:0001"),
        (1, 0, 86, 0, iso(T0 + 9.5), iso(T0 + 9.5)),
        proto="IPv6-ICMP",
        icmp_type=135,
        icmp_code=0,
    )
)
FORMS = {
    "tsv": tsv(),
    "json": as_json(),
    "eve": EVE,
    "csv": lines([FIELDS, *RECORDS], ","),
    "pipes": lines([FIELDS, *RECORDS], "|"),
    "quoted": lines(([f'"{cell}"' for cell in ("a, b", *row)] for row in [FIELDS, *RECORDS]), ","),
    "decimal commas": lines([FIELDS, *RECORDS], ";").replace(".25;", ",25;").replace(".5;", ",5;"),
    "windows": "\ufeff" + tsv().replace("\n", "\r\n"),
    "old mac": lines([FIELDS, *RECORDS], ",").replace("\n", "\r"),
    "no final newline": lines([FIELDS, *RECORDS], ",")[:-1],
    "trailing tabs": tsv().replace("\n", "\t\t\n"),
    "empty last fields": tsv([[*record[:-1], ""] for record in RECORDS]),
    "reordered": tsv([[*record[::-1], "x"] for record in RECORDS], [*FIELDS[::-1], "extra"]),
    "no history": tsv([record[:9] + record[10:] for record in RECORDS], FIELDS[:9] + FIELDS[10:]),
    "iso": tsv(with_times(iso)),
    "iso without a zone": tsv(with_times(lambda seconds: iso(seconds)[:-6].replace("T", " "))),
    "json iso": as_json(with_times(lambda seconds: iso(seconds).replace("+00:00", "Z"))),
    "json milliseconds": as_json(with_times(lambda seconds: int(seconds * 1000))),
    "unordered": tsv(RECORDS[::-1]),
    "concatenated": tsv(RECORDS[:1]) + tsv([RECORDS[1][::-1]], FIELDS[::-1]),
    "nested id": lines([json.dumps(nested(json.loads(line)))] for line in as_json().splitlines()),
    "merged json": OTHERS + as_json(RECORDS[:1]) + OTHERS + as_json(RECORDS[1:]),
    "merged json with paths": as_json().replace("{", '{"_path": "conn_long", ')
    + as_json().replace("{", '{"_path": "conn", '),
    "merged tsv": tsv(path="http") + tsv() + tsv(path="weird"),
    "tsv then json": tsv(RECORDS[:1]) + as_json(RECORDS[1:]),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "some.log").write_bytes(text.encode())
        return fedids.read(tmp_path / "some.log")

    return read


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_flows(read, caplog, name):
    assert read(FORMS[name]).rows() == ROWS
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("name", ["concatenated", "eve"])
def test_bytes_may_arrive_in_any_pieces(name):
    parser, content = LogParser(name), FORMS[name].encode()
    assert pl.concat(parser.parse(content[at : at + 37]).flows for at in range(0, len(content), 37)).rows() == ROWS


@pytest.mark.parametrize("separator", ["   ", "\t"])
def test_labels_take_the_attacks_name_if_there_is_one(read, separator):
    labels = {
        ("Benign", "-"): "benign",
        ("Malicious", "Torii"): "Torii",
        ("Malicious", "-"): "attack",
        ("Malicious C&C", "-"): "C&C",
        ("-", "-"): None,
    }
    records = [[T0 + place, *RECORDS[0][1:-1], separator.join(["-", *pair])] for place, pair in enumerate(labels)]
    log = tsv(records, [*FIELDS[:-1], separator.join(["tunnel_parents", "label", "detailed-label"])])
    assert read(log)["label"].to_list() == list(labels.values())


def test_bad_lines_are_counted_by_cause(read, caplog):
    def broken(place, value):
        return [*RECORDS[0][:place], value, *RECORDS[0][place + 1 :]]

    bad = [broken(0, "noon"), broken(0, "nan"), broken(2, "192.0.2.999"), broken(3, 70000), RECORDS[0][:11]]
    assert read(tsv([*bad, *RECORDS]) + '{"ts": 17\n').rows() == ROWS
    assert "skipped 6 of 8 lines: 2 with an unreadable time, 1 with an unreadable address" in caplog.text
    for cause in ("an unreadable port", "a missing or unreadable count", "broken JSON"):
        assert f"1 with {cause}" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (tsv(path="dns"), "not a conn log: it is Zeek's dns log"),
        (lines([[*FIELDS[:7], "query"], [*RECORDS[0][:7], "x"]], ","), "not a conn log: it lacks duration, orig_pkts"),
        ('{"ts": 1.5, "uid": "C1", "query": "x"}\n', "not a conn log: its records hold ts, uid, query"),
        (ALERT, "no flow events"),
        (tsv(with_times(lambda _: "14/11/2023")), "2 with an unreadable time"),
        (tsv() + "x" * 5_000_000, "a line of over 4 MB"),
    ],
    ids=range(6),
)
def test_a_log_without_connections_is_an_error_that_says_why(read, text, message):
    with pytest.raises(FedidsError, match=message):
        read(text)


@pytest.mark.parametrize("name", ["tsv", "json", "eve", "quoted"])
@given(st.lists(st.tuples(st.integers(0, 700), st.binary(max_size=3) | st.sampled_from([b"\n", b'"', b"\t", b"-"]))))
def test_no_damage_crashes_the_parser(name, damage):
    content = bytearray(FORMS[name].encode())
    for place, noise in damage:
        content[place : place + 1] = noise
    try:
        flows = LogParser("log").parse(bytes(content)).flows
    except FedidsError as error:
        assert "not a conn log" in str(error)
    else:
        assert flows.drop("label").null_count().sum_horizontal().item() == 0


def test_a_log_that_hides_how_tcp_connections_went_is_refused():
    def parse(records):
        cut = [[*row[:8], *row[10:]] for row in (FIELDS, *records)]
        return LogParser("cut.log").parse(tsv(cut[1:], cut[0]).encode()).flows

    assert parse(RECORDS[1:]).rows() == ROWS[1:]
    with pytest.raises(FedidsError, match=r"cut\.log does not say how its TCP connections went.*conn_state"):
        parse(RECORDS)
    with pytest.raises(FedidsError, match="how its TCP connections went"):
        LogParser("cut.log").parse(as_json([[*RECORDS[0][:8], "-", "-", *RECORDS[0][10:]]]).encode())


@pytest.mark.parametrize(
    ("duration", "cell", "read"),
    [
        *(("1.5", cell, [1138]) for cell in ("1,138", "1\u00a0138", "1138.000", "1.138e3")),
        *(("1,5", cell, [1138]) for cell in ("1.138", "1 138", "1138,000")),
        ("1.5", "1.000", [1]),
        ("1,5", "1.000", [1000]),
        ("1.5", "1.138", []),
    ],
)
def test_a_count_with_its_thousands_marked_is_read_whole_or_skipped(duration, cell, read):
    record = dict(zip(FIELDS, RECORDS[0], strict=True)) | {"duration": duration, "orig_ip_bytes": cell}
    parser = LogParser("log")
    assert parser.parse(lines([FIELDS, record.values()], ";").encode()).flows["src_ip_bytes"].to_list() == read
    assert parser.skipped.total() == 1 - len(read)


@pytest.mark.parametrize("protocol", ["", "-"])
def test_a_record_without_a_protocol_is_skipped(protocol):
    parser = LogParser("log")
    assert (
        parser.parse(tsv([[*RECORDS[0][:6], protocol, *RECORDS[0][7:]], RECORDS[1]]).encode()).flows.rows() == ROWS[1:]
    )
    assert parser.skipped == {"with no protocol": 1}


@pytest.mark.parametrize("name", ["json", "eve"])
@pytest.mark.parametrize("broken", ['{"ts": 17', '{"event_type": "flow", "src', '{"ts": 1}{"ts": 2}', '{"a":' * 5000])
def test_a_broken_json_line_costs_only_itself(name, broken):
    parser = LogParser("log")
    assert parser.parse(f"{FORMS[name]}{broken}\n{FORMS[name]}".encode()).flows.rows() == ROWS * 2
    assert parser.skipped == {"with broken JSON": 1}


@pytest.mark.parametrize("value", ["NaN", "9" * 60, '"\\udc00"', '[{"a": 1}]'])
def test_an_odd_value_under_a_key_that_is_not_used_costs_nothing(value):
    assert LogParser("log").parse(as_json().replace('"C1"', value).encode()).flows.rows() == ROWS


@pytest.mark.parametrize("uid", ['"C1', 'C"1', '"C"1', '"C""1"'])
def test_a_stray_quote_costs_no_line(uid):
    assert LogParser("log").parse(tsv(RECORDS * 2).replace("C1", uid).encode()).flows.rows() == ROWS * 2


def test_an_empty_count_is_zero_and_one_that_is_cut_off_is_not():
    parser = LogParser("log")
    assert parser.parse(tsv([RECORDS[1][:12], [*RECORDS[1][:12], "", "", ""]]).encode()).flows.rows() == ROWS[1:]
    assert parser.skipped == {"with a missing or unreadable count": 1}

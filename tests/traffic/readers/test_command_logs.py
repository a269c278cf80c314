"""Commands from Zeek's protocol logs and Suricata's events."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from industrial import modbus, segment
from typer.testing import CliRunner
from wire import CLIENT, SERVER, T0, pcap

from fedids.cli.main import app
from fedids.data.inputs import read_batches, read_records
from fedids.errors import FedidsError
from fedids.traffic.readers.logs import LogParser
from fedids.traffic.records import COMMAND_COLUMNS, Records

# For each log: its port, its columns, and rows with the function and operation that each gives, if any.
LOGS = {
    "old modbus": (502, "func exception", [
        ("READ_EXCEPTION_STATUS|-", 7, "diagnostic"),
        ("WRITE_SINGLE_COIL_EXCEPTION|ILLEGAL_FUNCTION", 5, "write"),
        ("unknown-194|ILLEGAL_FUNCTION", 66, "other"),
        ("PROGRAM_UNITY|-", 90, "other"),
    ]),
    "modbus": (502, "tid func pdu_type exception", [
        ("1|READ_WRITE_MULTIPLE_REGISTERS|REQ|-", 23, "write"),
        ("1|READ_WRITE_MULTIPLE_REGISTERS|RESP|-",),
        ("1|READ_WRITE_MULTIPLE_REGISTERS|REQ|-", 23, "write"),
        ("2|REPORT_SLAVE_ID|REQ|-", 17, "diagnostic"),
    ]),
    "old modbus_detailed": (502, "func network_direction quantity", [
        ("READ_COILS|request|8", 1, "read"),
        ("READ_COILS|response|8",),
    ]),
    "modbus_detailed": (502, "tid func quantity matched request_subfunction_code", [
        ("1|DIAGNOSTICS|-|T|Force Listen Only Mode", 8, "control"),
        ("2|REPORT_SLAVE_ID|-|-|-", 17, "diagnostic"),
        ("2|REPORT_SLAVE_ID|-|-|-",),
        ("3|READ_COILS|1|T|-", 1, "read"),
        ("3|READ_COILS|1|T|-", 1, "read"),
    ]),
    "dnp3": (20000, "fc_request fc_reply", [
        ("-|UNSOLICITED_RESPONSE",),
        ("DIRECT_OPERATE_NR|-", 6, "control"),
        ("STOP_APPL|RESPONSE", 18, "control"),
        ("unknown-70|RESPONSE", 70, "other"),
    ]),
    "s7comm": (102, "is_orig rosctr_code function_code subfunction_code", [
        ("T|1|0x05|-", 5, "write"),
        ("F|3|0x05|-",),
        ("F|1|0x1b|-", 27, "program"),
        ("T|1|0x28|_INSE", 40, "program"),
        ("T|1|0x28|P_PROGRAM", 40, "control"),
        ("T|7|0x47|0x02", 71, "write"),
        ("F|7|0x87|0x02",),
    ]),
    "s7comm_plus": (102, "is_orig opcode function_code function_name", [
        ("T|0x31|0x0542|Set Multi Variables", 0x542, "write"),
        ("F|0x32|0x0542|Set Multi Variables",),
    ]),
    "cip": (44818, "is_orig direction cip_service_code cip_service class_id", [
        ("T|request|0x4e|unknown|0x06", 78, "other"),
        ("T|request|0x4e|unknown|-", 78, "write"),
        ("F|response|0x4e|unknown|-",),
    ]),
    "enip": (44818, "is_orig enip_command_code enip_command length", [
        ("T|0x63|List Identity|0", 99, "diagnostic"),
        ("F|0x63|List Identity|51",),
        ("T|0x6f|Send RR Data|30",),
    ]),
    "bacnet": (47808, "is_orig bvlc_function pdu_type pdu_service", [
        ("T|Original_Unicast_NPDU|UNCONFIRMED_REQUEST|who_is", 8, "diagnostic"),
        ("T|Original_Unicast_NPDU|CONFIRMED_REQUEST|add_list_element", 8, "write"),
        ("T|Original_Unicast_NPDU|CONFIRMED_REQUEST|reinitialized_device", 20, "control"),
        ("T|Original_Unicast_NPDU|UNCONFIRMED_REQUEST|Unknown Service Choice-0x0a", 10, "write"),
        ("F|Original_Unicast_NPDU|SIMPLE_ACK|write_property",),
        ("T|Register_Foreign_Device|-|-",),
    ]),
    "iec104": (2404, "apci_type asdu.info_obj_type asdu.cause_tx", [
        ("I|iec104::C_DC_NA_1|iec104::act", 46, "control"),
        ("I|iec104::C_DC_NA_1|iec104::actcon",),
        ("I|iec104::M_SP_NA_1|iec104::spont",),
        ("U|-|-",),
    ]),
    "iec104-asdu_ident": (2404, "is_orig ident.type_id ident.cot", [
        ("T|iec104::TypeID_C_IC_NA_1|iec104::CoT_Act", 100, "read"),
        ("T|iec104::TypeID_F_SG_NA_1|iec104::CoT_File", 125, "program"),
        ("F|iec104::TypeID_F_SG_NA_1|iec104::CoT_File",),
        ("T|iec104::TypeID_ASDU_TYPE_140|iec104::CoT_Act", 140, "other"),
    ]),
}  # fmt: skip
FORMS = ("tsv", "json", "csv")


def zeek(path, port, columns, rows, form="tsv", ends=None):
    names = ["ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", *columns.split()]
    ends = ends or [CLIENT, 40000, SERVER, port]
    table = [[T0 + at, *ends, *row[0].split("|")] for at, row in enumerate(rows)]
    if form == "json":
        values = [[{"T": True, "F": False}.get(cell, cell) for cell in row] for row in table]
        records = ({name: cell for name, cell in zip(names, row, strict=True) if cell != "-"} for row in values)
        return "".join(json.dumps(record) + "\n" for record in records)
    if form == "csv":
        return "".join(";".join(map(str, row)) + "\r\n" for row in [names, *table])
    head = [["#separator \\x09"], ["#path", path.split()[-1]], ["#fields", *names]]
    return "".join("\t".join(map(str, row)) + "\n" for row in [*head, *table])


def parsed(text):
    parser = LogParser("log")
    commands = parser.parse(text.encode()).commands
    assert not parser.skipped
    return commands


def read(path):
    return Records.concat(read_records(path))


def event(kind, body, ends=(CLIENT, 40000, SERVER, 502)):
    record = dict(zip(("src_ip", "src_port", "dest_ip", "dest_port"), ends, strict=True))
    return json.dumps({"timestamp": "2023-11-14T23:13:20.5+0100", "event_type": kind, **record, **body}) + "\n"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("path", LOGS)
def test_each_zeek_log_gives_its_requests_once(path, form):
    port, _, rows = LOGS[path]
    assert parsed(zeek(path, *LOGS[path], form)).drop("protocol").rows() == [
        (T0 + at, CLIENT, 40000, SERVER, port, *row[1:]) for at, row in enumerate(rows) if row[1:]
    ]


def test_the_sender_is_found_whoever_zeek_took_for_the_originator():
    backwards = [SERVER, 502, CLIENT, 40000]
    rows = [("READ_COILS|REQ",), ("WRITE_SINGLE_COIL|RESP",)]
    commands = parsed(zeek("modbus", 502, "func pdu_type", rows, ends=backwards))
    assert commands.select("src_ip", "function").rows() == [(CLIENT, 5)]
    for columns, sender in {
        "is_orig": "F",
        "source_h source_p destination_h destination_p": f"{SERVER}|1|::1|2",
    }.items():
        rows = [(f"{sender}|CONFIRMED_REQUEST|read_property",)]
        assert parsed(zeek("bacnet", 47808, f"{columns} pdu_type pdu_service", rows))["src_ip"].to_list() == [SERVER]


@pytest.mark.parametrize("form", FORMS)
def test_a_folder_counts_a_request_once(tmp_path, form):
    write = "MASK_WRITE_REGISTER"
    logs = {
        "modbus_detailed": ("func network_direction", [(f"{write}|request",)]),
        "modbus_mask_write_register": ("func network_direction and_mask", [(f"{write}|request|7",)]),
        "modbus": ("func pdu_type", [(f"{write}|REQ",)]),
    }
    for path, log in logs.items():
        (tmp_path / f"{path}.log").write_text(zeek(path, 502, *log, form))
        assert read(tmp_path).commands["function"].to_list() == [22]
    with pytest.raises(FedidsError, match="no conn log"):
        list(read_batches(tmp_path))


def test_rows_that_make_no_sense_are_counted():
    parser = LogParser("log")
    text = zeek("modbus", 502, "func", [("READ_COILS",), ("=cmd()",), ("unknown-99999",)])
    assert parser.parse((text + f"soon\t{CLIENT}\t1\t{SERVER}\t502\tREAD_COILS\n").encode()).commands.height == 1
    assert parser.skipped == {"with an unknown function": 2, "with an unreadable time": 1}


EVENTS = [
    event("modbus", {"modbus": {"request": {"function_raw": 8, "diagnostic": {"raw": 4}}, "response": {}}}),
    event("modbus", {"modbus": {"response": {"function_raw": 3}}}),
    event("modbus", {"modbus": {"request": {"function_raw": 6}}}, ends=(SERVER, 502, CLIENT, 40000)),
    event("alert", {"modbus": {"request": {"function_raw": 6}}}),
    event("dnp3", {"dnp3": {"type": "request", "application": {"function_code": 13}}}),
    event("dnp3", {"dnp3": {"type": "response", "application": {"function_code": 129}}}),
    event("enip", {"enip": {"request": {"command": "list_identity"}}}),
    event("enip", {"enip": {"request": {"command": "register_session"}}}),
    event("enip", {"enip": {"response": {"command": "send_unit_data", "cip": {"service": "Reset"}}}}),
    event("enip", {"enip": {"request": {"command": "send_unit_data", "cip": {
        "service": "Multiple Service Packet",
        "multiple": [{"service": "Write Data"}, {"service": "unknown-79", "class_name": "File"}],
    }}}}),
    event("enip", {"enip": {"request": {"command": "send_rr_data", "cip": {
        "service": "Read Data Fragmented", "class_name": "Connection Manager",
    }}}}),
]  # fmt: skip


def test_suricatas_events():
    commands = parsed("".join(EVENTS))
    assert commands.select("time", "src_ip", "dst_ip").unique().rows() == [(T0 + 0.5, CLIENT, SERVER)]
    assert commands.select("function", "operation").rows() == [
        *((8, "control"), (6, "write"), (13, "control")),
        *((99, "diagnostic"), (10, "other"), (77, "write"), (79, "program"), (82, "other")),
    ]


@given(data=st.data())
def test_damaged_logs_never_crash(data):
    logs = [zeek(path, *log, form) for path, log in LOGS.items() for form in FORMS]
    text = data.draw(st.sampled_from([*logs, *EVENTS]))
    for _ in range(3):
        at = data.draw(st.integers(0, len(text)))
        text = (
            text[:at] + data.draw(st.text('-\t\n;"{}[]:,09x', max_size=3)) + text[at + data.draw(st.integers(0, 9)) :]
        )
    try:
        assert LogParser("log").parse(text.encode()).commands.schema == COMMAND_COLUMNS
    except FedidsError as error:
        assert "log" in str(error)


CIP_COLUMNS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p is_orig source_h source_p destination_h destination_p"
CIP_COLUMNS += " cip_sequence_count direction cip_service_code cip_service a b c d class_id"
HEADERS = {"modbus": "ts uid id.orig_h id.orig_p id.resp_h id.resp_p func exception", "cip": CIP_COLUMNS}


@pytest.mark.parametrize(
    ("path", "capture"),
    {"modbus": "modbus_example", "dnp3": "dnp3_example", "s7comm": "snap7", "cip": "enip_cip_example"}.items(),
)
def test_zeeks_log_of_a_capture_gives_the_captures_commands(real_data, path, capture):
    text = (real_data / f"protocols/{path}.expected.txt").read_text().replace("XXXXXXXXXX.XXXXXX", str(T0))
    header = "\t".join(["#fields", *HEADERS[path].split()]) + "\n" if path in HEADERS else ""
    logged, seen = parsed(header + text), read(real_data / f"protocols/{capture}.pcap").commands
    # List Identity is in the enip log.
    seen = seen.remove(protocol="ethernet-ip", function=99)
    logged, seen = Counter(logged.drop("time").rows()), Counter(seen.drop("time").rows())
    if path == "dnp3":
        # Of two requests before one response, Zeek logs only the later.
        assert logged.keys() == seen.keys()
        assert logged <= seen
        assert logged.total() == sum(text.count(f"\t{name}\t") for name in ("READ", "SELECT", "OPERATE"))
    else:
        # ICSNPP leaves out the one S7 request that only asks for the rest of a long response.
        assert logged <= seen
        assert [command[-2] for command in (seen - logged).elements()] == [0x44] * (path == "s7comm")


def test_the_command_prints_a_line_for_each_request(tmp_path):
    (tmp_path / "plant.pcap").write_bytes(pcap([(0, segment(0, modbus(3))), (1, segment(12, modbus(5)))]))
    printed = CliRunner().invoke(app, ["commands", str(tmp_path / "plant.pcap")]).stdout
    assert printed.splitlines() == [
        "time,src_ip,src_port,dst_ip,dst_port,protocol,function,operation,name",
        "2023-11-14T22:13:20.000000Z,192.0.2.1,40000,198.51.100.2,502,modbus,3,read,read holding registers",
        "2023-11-14T22:13:21.000000Z,192.0.2.1,40000,198.51.100.2,502,modbus,5,write,write single coil",
    ]


def test_the_command_says_why_it_found_no_request(tmp_path):
    (tmp_path / "plant.pcap").write_bytes(pcap([(0, segment(0, b""))]))
    printed = CliRunner().invoke(app, ["commands", str(tmp_path / "plant.pcap")])
    assert len(printed.stdout.splitlines()) == 1
    assert "There are no industrial commands" in printed.stderr


def test_a_request_split_over_two_captures_counts_once(tmp_path):
    for time, part in enumerate([segment(0, modbus(5)[:4]), segment(4, modbus(5)[4:]), segment(0, modbus(5))]):
        (tmp_path / f"{time}.pcap").write_bytes(pcap([(time, part)]))
    assert read(tmp_path).commands["function"].to_list() == [5]


def test_real_folders_give_flows_and_commands(real_data):
    records = read(real_data / "protocols/zeek-modbus")
    assert records.flows.height
    assert Counter(records.commands["function"]) == {4: 2768, 15: 2113, 2: 1572, 1: 1519, 16: 14}

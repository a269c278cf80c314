import gzip
import subprocess
import sys

import polars as pl
import pytest
from wire import flow_table, pcap, tcp, udp

import fedids
from fedids.data.inputs import is_flows, read_batches
from fedids.errors import FedidsError
from fedids.features.sets import FLOW_FEATURES
from fedids.tables.schema import Column, Schema
from fedids.text import to_csv
from fedids.traffic.flows import for_print

CONN = "#path\tconn\n#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tduration\torig_pkts\torig_ip_bytes"
CONN += "\tresp_pkts\tresp_ip_bytes\n{}\t192.0.2.1\t1\t192.0.2.2\t2\tudp\t-\t1\t28\t0\t0\n"
DNS = "#separator \\x09\n#path\tdns\n#fields\tts\tquery\n1\tx\n"
TALK = [(0.000001, tcp("S")), (0.5, tcp("SA", back=True)), (70, tcp("R")), (80.123456, udp())]


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def test_a_zeek_folder_gives_its_conn_logs(tmp_path, caplog):
    files = {
        "conn.log": CONN.format(3),
        "conn.log.1": CONN.format(2),
        "2026-01-01/conn.00:00:00-01:00:00.log.gz": gzip.compress(CONN.format(1).encode()),
        ".state/conn.log": CONN.format(9),
        "conn-summary.log": ">== Total",
        "dns.log": DNS,
        "http.log": '{"ts": 1, "uri": "/"}\n',
        "stderr.log": "",
        "conn.log.2.xz": b"\xfd7zXZ\0",
    }
    assert fedids.read(fill(tmp_path, files))["start"].to_list() == [1, 2, 3]
    assert "conn.log.2.xz is packed with xz" in caplog.text


def test_a_connection_carries_on_across_rotated_captures_whatever_their_names(tmp_path):
    whole = fill(tmp_path, {"whole": pcap(TALK)}) / "whole"
    rotated = fill(tmp_path / "rotated", {"cap9": pcap(TALK[:1]), "cap10": pcap(TALK[1:2]), "cap": pcap(TALK[2:])})
    assert fedids.read(rotated).equals(fedids.read(whole))


def test_a_folder_of_tables_is_one_table(tmp_path):
    table = fedids.read(
        fill(tmp_path, {"a.csv": "x,kind\n1,6\n", "b.csv": "kind,x\ntcp,2\nudp,3\n", "README.md": "Hi"})
    )
    assert not is_flows(table)
    assert table.rows() == [(1, "6"), (2, "tcp"), (3, "udp")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"dns.log": DNS}, "such as dns.log, but no conn log"),
        ({"README.md": "Hi"}, "holds no capture"),
        ({"wifi.pcap": pcap(TALK, link=105)}, "link type 105"),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "x,z\n1,2\n"}, "differ in the column 'y'"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(tmp_path, files, message):
    with pytest.raises(FedidsError, match=message):
        fedids.read(fill(tmp_path, files))


def test_an_input_of_another_schema_is_refused_with_both_named(tmp_path):
    fill(tmp_path, {"capture": pcap(TALK), "table": "x,y\n1,2\n"})
    with pytest.raises(FedidsError, match=r"'flows'.*'nsl-kdd'"):
        next(read_batches(tmp_path / "capture", Schema(name="nsl-kdd", columns=(Column(name="x"),))))
    with pytest.raises(FedidsError, match=r"is a table.*'flows'"):
        next(read_batches(tmp_path / "table", FLOW_FEATURES.schema))


def test_the_flows_command_reads_stdin_and_prints_what_can_be_read_again(tmp_path):
    command = [sys.executable, "-c", "from fedids.cli.main import main; main()", "flows", "-"]
    printed = subprocess.run(command, input=gzip.compress(pcap(TALK)), capture_output=True, check=True).stdout
    assert printed.splitlines()[1].startswith(
        b"2023-11-14T22:13:20.000001Z,192.0.2.1,40000,198.51.100.2,502,tcp,0.499999"
    )
    fill(tmp_path, {"flows.csv": printed, "capture": pcap(TALK)})
    assert fedids.read(tmp_path / "flows.csv").equals(fedids.read(tmp_path / "capture"))


def test_labels_survive_printing(tmp_path):
    flows = flow_table(*({"start": start, "label": label} for start, label in enumerate(["benign", 'a, "b"', None])))
    assert fedids.read(fill(tmp_path, {"flows.csv": to_csv(for_print(flows))})).equals(flows)


def test_one_network_from_three_sources(real_data):
    capture, zeek, eve = (
        fedids.read(real_data / name)
        .filter(pl.col("start") < 1_536_930_000)
        .with_columns(
            packets=pl.col("src_packets") + pl.col("dst_packets"), size=pl.col("src_ip_bytes") + pl.col("dst_ip_bytes")
        )
        for name in ("pcap-benign/philips-hue.pcap", "zeek/philips-hue.conn.log.gz", "suricata/philips-hue.eve.json.gz")
    )
    # Only the capture shows that eight packets, three of them UDP, are duplicates.
    assert capture["packets"].sum() + 8 == eve["packets"].sum() == 7098
    assert 0 <= eve["size"].sum() / capture["size"].sum() - 1 < 0.005

    # Zeek counted nothing from one host, whose checksums were wrong, and dropped some TCP packets for that reason.
    def totals(flows):
        sound = flows.filter(
            pl.col("protocol") != "tcp",
            ~((pl.col("src_ip") == "fe80::5bcc:698e:39d5:cdf") & (pl.col("dst_port") == 5353)),
        )
        keys = "src_ip", "src_port", "dst_ip", "dst_port"
        return sound.group_by(keys).agg(pl.col("packets", "size").sum(), (~pl.col("continued")).sum()).sort(keys)

    ours, theirs = totals(capture), totals(zeek)
    assert ours.drop("packets", "size").equals(theirs.drop("packets", "size"))
    excess = (theirs["packets", "size"] - ours["packets", "size"]).rows()
    assert sorted(row for row in excess if any(row)) == [(1, 68), (1, 68), (1, 96)]


def test_flows_saved_as_parquet_are_refused_with_the_way_that_works(tmp_path):
    flows = fedids.read(fill(tmp_path, {"talk.pcap": pcap(TALK)}) / "talk.pcap")
    flows.write_parquet(tmp_path / "flows.parquet")
    with pytest.raises(FedidsError, match="holds flows, which are read from CSV only"):
        fedids.train(tmp_path / "flows.parquet", tmp_path / "run")
    flows.write_csv(tmp_path / "flows.csv")
    assert fedids.read(tmp_path / "flows.csv").equals(flows)

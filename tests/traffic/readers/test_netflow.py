import json
import re
from datetime import UTC, datetime

import polars as pl
import pytest
from wire import CLIENT, SERVER, T0

import fedids
from fedids.data.inputs import is_flows
from fedids.errors import FedidsError
from fedids.traffic.readers import stream

V6 = "2001:db8::1", "2001:db8::2"
# Start, duration, protocol, source, its port, destination, its port, flags, packets, bytes.
RECORDS = [
    (0.005, 1.5, 6, SERVER, 502, CLIENT, 40000, "...AP.SF", 4, 250),
    (0.004, 1.5, 6, CLIENT, 40000, SERVER, 502, "...AP.SF", 5, 300),
    (10, 0, 1, CLIENT, 0, SERVER, 2048, "........", 1, 84),
    (10, 0, 1, SERVER, 0, CLIENT, 0, "........", 1, 84),
    (80, 0, 17, V6[1], 123, V6[0], 50000, "........", 1, 96),
    (80, 0, 17, V6[0], 50000, V6[1], 123, "........", 1, 96),
    (200, 0, 6, CLIENT, 40001, SERVER, 23, "......S.", 1, 44),
    (200, 0, 6, SERVER, 23, CLIENT, 40001, "...A.R..", 1, 40),
]
FLOWS = [
    (CLIENT, 40000, SERVER, 502, "tcp", 5, 4, 300, 250, "SF", "SF", False, None),
    (CLIENT, 8, SERVER, 0, "icmp", 1, 1, 84, 84, "", "", False, None),
    (V6[0], 50000, V6[1], 123, "udp", 1, 1, 96, 96, "", "", False, None),
    (CLIENT, 40001, SERVER, 23, "tcp", 1, 1, 44, 40, "S", "R", False, None),
]


def clock(seconds, separator=" "):
    return datetime.fromtimestamp(T0 + seconds, UTC).replace(tzinfo=None).isoformat(separator, "milliseconds")


def csv(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])


def old_csv(records=RECORDS):
    names = {1: "ICMP", 6: "TCP", 17: "UDP"}
    rows = (
        (clock(at)[:-4], clock(at + took)[:-4], took, src, dst, sport, dport, names[protocol], *rest, 0, 0)
        for at, took, protocol, src, sport, dst, dport, *rest in records
    )
    summary = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n8,994,15,39,0,66\n"
    return csv("ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt", rows) + summary


def new_csv(records=RECORDS):
    rows = (
        (clock(at), took, protocol, src, sport, dst, f"{dport >> 8}.{dport & 255}" if protocol == 1 else dport, *rest)
        for at, took, protocol, src, sport, dst, dport, *rest in records
    )
    return csv("firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,flags,packets,bytes", rows)


def objects(records=RECORDS, **more):
    for at, took, protocol, src, sport, dst, dport, flags, packets, size in records:
        version = 6 if ":" in src else 4
        ports = {"src_port": sport, "dst_port": dport, "tcp_flags": flags}
        yield {
            "type": "FLOW",
            "first": clock(at, "T"),
            "last": clock(at + took, "T"),
            "proto": protocol,
            "in_packets": packets,
            "in_bytes": size,
            f"src{version}_addr": src,
            f"dst{version}_addr": dst,
            **({"icmp_type": dport // 256, "icmp_code": dport % 256} if protocol == 1 else ports),
            "label": "<none>",
            **more,
        }


ARRAY = json.dumps([*objects()], indent="\t", separators=(",", " : ")) + "\n"
FORMS = {
    "csv of 1.6": old_csv(),
    "flags in hexadecimal": old_csv().replace("...AP.SF", "0xdb"),
    "csv of 1.7.5": new_csv(),
    "from a spreadsheet": re.sub(r"(?<=;\d)\.(?=\d+;)", ",", old_csv().replace(",", ";")).replace("2048", "2.048"),
    "with numbers as floats": old_csv().replace("TCP", "6.0").replace("2048", "2048.0").replace("-", "/"),
    "json": ARRAY,
    "json on one line": json.dumps([*objects()]),
    "json from windows": "\ufeff" + ARRAY.replace("\n", "\r\n"),
    "json of 1.6": ARRAY.replace('"first', '"t_first').replace('"last', '"t_last').replace(".00", "."),
    "ndjson": "".join(json.dumps(record) + "\n" for record in objects()),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "export").write_bytes(text.encode())
        return fedids.read(tmp_path / "export")

    return read


def untimed(flows):
    return flows.drop("start", "duration_s").rows()


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_nfdump_gives_the_same_paired_flows(read, caplog, monkeypatch, name):
    monkeypatch.setattr(stream, "_BLOCK_BYTES", 301)
    flows = read(FORMS[name])
    assert untimed(flows) == FLOWS
    has_milliseconds = not FORMS[name].startswith("ts")
    assert flows.select("start", "duration_s").row(0) == ((T0 + 0.004, 1.501) if has_milliseconds else (T0, 1.5))
    assert "WARNING" not in caplog.text


def test_directions_meet_across_the_files_of_a_folder(tmp_path):
    (tmp_path / "a.csv").write_text(old_csv(RECORDS[::2]))
    (tmp_path / "b.csv").write_text(old_csv(RECORDS[1::2]))
    assert untimed(fedids.read(tmp_path)) == FLOWS


def test_two_way_records_are_flows_already(read):
    rows = [
        (clock(0), 1, CLIENT, SERVER, 40000, 502, "TCP", "...AP.SF", 5, 300, 4, 250),
        (clock(9), 0, CLIENT, SERVER, 40001, 23, "TCP", "...A.RS.", 1, 44, 1, 40),
    ]
    assert untimed(read(csv("ts,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt", rows))) == [FLOWS[0], FLOWS[3]]


def test_an_export_without_flags_is_read_with_a_warning(read, caplog):
    flows = read(new_csv().replace("flags", "other"))
    assert untimed(flows.drop("src_flags", "dst_flags")) == [flow[:9] + flow[11:] for flow in FLOWS]
    assert caplog.text.count("has no TCP flags") == 1


SAMPLES = [(at, 0, 6, f"192.0.2.{at}", 502, SERVER, 40000, "...AP...", 100, 100 * (50 + at)) for at in range(1, 21)]


@pytest.mark.parametrize(
    "text", [old_csv(SAMPLES), json.dumps([*objects(SAMPLES[:3], sampled=1)])], ids=["csv", "json"]
)
def test_a_sample_of_a_connection_is_no_new_one_and_is_not_multiplied_again(read, caplog, text):
    flows = read(text)
    assert set(flows.select("src_ip", "dst_port", "dst_packets", "continued").rows()) == {(SERVER, 502, 100, True)}
    assert "holds sampled flows" in caplog.text


def test_equal_polls_are_not_taken_for_samples(read, caplog):
    assert not read(old_csv([(*record[:8], 10, 600) for record in SAMPLES]))["continued"].any()
    assert "sampled" not in caplog.text


def test_a_spreadsheets_count_of_days_is_not_taken_for_seconds(read):
    with pytest.raises(FedidsError, match="8 with an unreadable time"):
        read(re.sub(r"2023-[\d: -]+", "45244.9259", old_csv()))


def test_a_cut_array_gives_its_whole_records(read, caplog):
    assert untimed(read(ARRAY[:-30])) == [
        *FLOWS[:3],
        (CLIENT, 40001, SERVER, 23, "tcp", 1, 0, 44, 0, "S", "", False, None),
    ]
    assert "1 with broken JSON" in caplog.text


@pytest.mark.parametrize("name", ["modbusSmall.nfdump.csv", "modbusSmall.nfdump.json"])
def test_nfdump_agrees_with_the_capture_that_it_metered(real_data, name):
    flows, capture = (fedids.read(real_data / "plant-formats/netflow" / file) for file in (name, "modbusSmall.pcap"))
    assert (flows.height, flows["src_packets"].sum() + flows["dst_packets"].sum()) == (19, 166)
    assert sorted(untimed(flows)) == sorted(untimed(capture))


def argus(*rows, header="StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,Label"):
    return csv(header, ((clock(100 * at).replace("-", "/"), 0, *row) for at, row in enumerate(rows)))


@pytest.mark.parametrize("states", [("FSPA_FSPA", "S_RA"), ("FIN", "RST")])
def test_argus_gives_the_same_flows(read, caplog, states):
    text = argus(
        ("tcp", CLIENT, 40000, "   ->", SERVER, 502, states[0], 9, 676, 370, ""),
        ("icmp", CLIENT, "0x0008", "  <->", SERVER, "0x2d00", "ECO", 2, 196, 98, ""),
        ("arp", CLIENT, "", "  who", SERVER, "", "CON", 2, 120, 60, ""),
        ("rtp", V6[0], 50000, "  <->", V6[1], 123, "CON", 2, 220, 110, ""),
        ("tcp", CLIENT, 40001, "   ->", SERVER, 23, states[1], 2, 112, 58, ""),
    )
    flows = read(text)
    assert untimed(flows) == FLOWS
    assert flows["start"].to_list() == [T0, T0 + 100, T0 + 300, T0 + 400]
    assert "WARNING" not in caplog.text


def test_argus_counts_each_ends_packets_if_it_can_and_finds_the_client(read):
    header = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,SrcPkts"
    flows = read(argus(("tcp", SERVER, 502, "  <?>", CLIENT, 40000, "PA_PA", 9, 900, 700, 7), header=header))
    assert flows.select("src_ip", "src_packets", "dst_packets", "dst_ip_bytes").row(0) == (CLIENT, 2, 7, 602)


def test_argus_labels_only_what_known_hosts_sent(read):
    labels = {
        "flow=From-Botnet-V42-TCP-Attempt": "Botnet",
        "flow=From-Normal-V42-Host": "benign",
        "flow=Normal-V42-HTTP-update": "benign",
        "flow=Background-UDP-Established": None,
        "flow=To-Background-Proxy": None,
        "flow=From-Background-Proxy": None,
        "flow=To-Normal-V42-UDP-NTP-server": None,
        "Scan": "Scan",
    }
    text = argus(*(("udp", CLIENT, 5000, "->", SERVER, 53, "INT", 1, 80, 80, label) for label in labels))
    assert read(text)["label"].to_list() == [*labels.values()]


def test_argus_without_dates_or_sizes_says_what_is_missing(read):
    text = argus(("udp", CLIENT, 5000, "->", SERVER, 53, "INT", 1, 80, 80, ""))
    with pytest.raises(FedidsError, match=r"times without dates.*ra -u"):
        read(text.replace("2023/11/14 ", ""))
    with pytest.raises(FedidsError, match="it lacks srcbytes"):
        read(text.replace("SrcBytes", "Other"))


def test_a_table_of_features_made_with_argus_stays_a_table(read):
    table = read(f"StartTime,SrcAddr,DstAddr,Sport,Dport,TotPkts,Dur,Target\n1,{CLIENT},{SERVER},1,2,3,4,0\n")
    assert not is_flows(table)
    assert table.select(pl.col("TotPkts")).item() == 3

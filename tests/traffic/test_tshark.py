"""Every public capture against Wireshark's reading of it."""

import io
import os
import shutil
import subprocess

import polars as pl
import pytest

from fedids.streams import open_source
from fedids.traffic.addresses import respell
from fedids.traffic.packets.reader import PacketReader
from fedids.traffic.readers.stream import capture_records
from fedids.traffic.records import Records

# With no other dissector, tshark is quick, and the last IP header that it finds is never one quoted in an ICMP error.
DISSECTORS = {"frame", "eth", "ethertype", "sll", "null", "raw", "vlan", "ieee8021ad", "vntag", "hsr", "mpls"}
DISSECTORS |= {"pppoes", "ppp", "gre", "erspan", "vxlan", "geneve", "tzsp", "ip", "ipv6", "tcp", "udp"}
FIELDS = (
    "frame.number",
    "frame.time_epoch",
    "frame.protocols",
    "ip.src",
    "ip.dst",
    "ip.len",
    "ip.id",
    "ip.frag_offset",
)
FIELDS += ("ipv6.src", "ipv6.dst", "ipv6.plen", "tcp.srcport", "tcp.dstport", "tcp.flags", "tcp.seq_raw", "tcp.ack_raw")
OPTIONS = ("ip.defragment", "ipv6.defragment", "tcp.analyze_sequence_numbers", "tcp.desegment_tcp_streams")
PAIR = ("file", "src_ip", "dst_ip")


def by_tshark(captures, folder):
    """A row for each IP packet. The captures are joined first, since tshark takes long to start."""

    def run(*command):
        settings = {"WIRESHARK_CONFIG_DIR": str(folder)}
        return subprocess.run(command, capture_output=True, check=True, text=True, env=os.environ | settings).stdout

    known = {line.split("\t")[2] for line in run("tshark", "-G", "protocols").splitlines()}
    (folder / "disabled_protos").write_text("".join(f"{name}\n" for name in known - DISSECTORS))
    counts = [int(line.split("\t")[1]) for line in run("capinfos", "-cMTr", *captures).splitlines()]
    run("mergecap", "-a", "-w", folder / "all.pcapng", *captures)
    arguments = [*(f"-e{field}" for field in FIELDS), *(f"-o{option}:false" for option in OPTIONS)]
    text = run("tshark", "-nr", folder / "all.pcapng", "-Yip || ipv6", "-Tfields", "-Eoccurrence=l", *arguments)
    frames = pl.read_csv(io.StringIO(text), separator="\t", has_header=False, schema=dict.fromkeys(FIELDS, pl.String))
    files = pl.Series(map(str, captures)).gather(
        pl.Series(counts).cum_sum().search_sorted(frames["frame.number"].cast(int))
    )
    version = pl.col("frame.protocols").str.extract(r"^.*\b(ip|ipv6)\b")
    packets = frames.with_columns(file=files, version=version).drop_nulls("version")

    def either(ipv4, ipv6):
        return pl.when(version="ip").then(ipv4).otherwise(ipv6)

    packets = packets.with_columns(
        time=pl.col("frame.time_epoch").cast(float),
        src_ip=either("ip.src", "ipv6.src"),
        dst_ip=either("ip.dst", "ipv6.dst"),
        size=either(pl.col("ip.len").cast(int), pl.col("ipv6.plen").cast(int) + 40),
        number=either("ip.id", None),
    )
    return packets.with_columns(respell(packets["src_ip"]), respell(packets["dst_ip"]))


def by_fedids(captures):
    flows, duplicates = [], {}
    for capture in captures:
        reader = PacketReader(flows_only=True)
        with open_source(capture) as stream:
            records = Records.concat([*capture_records(stream, capture.name, reader), reader.flush()])
        flows.append(records.flows.with_columns(file=pl.lit(str(capture))))
        duplicates[str(capture)] = reader.duplicates
    return pl.concat(flows), duplicates


@pytest.fixture
def captures(real_data, request):
    if not shutil.which("tshark"):
        pytest.skip(f"{request.node.name} needs tshark")
    return sorted(real_data.rglob("*.pcap*"))


def test_packets_bytes_and_clients_are_tsharks(captures, tmp_path):
    packets, (flows, duplicates) = by_tshark(captures, tmp_path), by_fedids(captures)
    assert packets["file"].n_unique() == len(captures) > 0
    check_counts(packets, flows, duplicates)
    check_clients(packets, flows)


def check_counts(packets, flows, duplicates):
    """All that one host sent another is counted, but for packets that have a twin just before them."""
    alike = (*PAIR, "size", "number", "ip.frag_offset", *(field for field in FIELDS if field.startswith("tcp.")))
    is_first = (pl.col("time").diff().over(alike).abs() > 0.0051).fill_null(True)
    theirs = (
        packets.with_columns(is_first=is_first)
        .group_by(PAIR)
        .agg(
            least_packets=pl.col("is_first").sum(),
            most_packets=pl.len(),
            least_bytes=pl.col("size").filter("is_first").sum(),
            most_bytes=pl.col("size").sum(),
        )
    )
    sent = pl.concat(
        flows.select(
            "file", src_ip=f"{own}_ip", dst_ip=f"{other}_ip", packets=f"{own}_packets", bytes=f"{own}_ip_bytes"
        )
        for own, other in (("src", "dst"), ("dst", "src"))
    )
    both = theirs.join(sent.group_by(PAIR).sum(), on=PAIR, how="full", coalesce=True).fill_null(0)
    agrees = pl.all_horizontal(
        pl.col(name).is_between(f"least_{name}", f"most_{name}") for name in ("packets", "bytes")
    )
    assert both.filter(~agrees).rows() == []
    left_out = both.group_by("file").agg((pl.col("most_packets") - pl.col("packets")).sum())
    assert dict(left_out.rows()) == duplicates


def check_clients(packets, flows):
    """Once a handshake was seen, no flow comes from the end that was sent the SYN, or that sent the SYN-ACK."""
    flags = pl.col("tcp.flags").str.slice(2).str.to_integer(base=16) & 0x12
    ends = ("file", "src_ip", "src_port", "dst_ip", "dst_port")
    turned = ("file", "dst_ip", "dst_port", "src_ip", "src_port")
    packets = packets.with_columns(
        src_port=pl.col("tcp.srcport").cast(pl.Int32), dst_port=pl.col("tcp.dstport").cast(pl.Int32)
    )
    answered = packets.filter(flags == 0x12).select("time", **dict(zip(ends, turned, strict=True)))
    opened = pl.concat([packets.filter(flags == 2).select("time", *ends), answered]).group_by(ends).min()
    flows = flows.filter(protocol="tcp")
    assert flows.join(opened, on=ends, how="semi").height > flows.height / 2
    turned_flows = flows.join(opened, on=ends, how="anti").join(opened, left_on=ends, right_on=turned)
    assert turned_flows.filter(pl.col("time") <= pl.col("start") + pl.col("duration_s")).rows() == []

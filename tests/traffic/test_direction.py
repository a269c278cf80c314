import json

import polars as pl
import pytest
from wire import CLIENT, SERVER, T0, ip, records, tcp, udp

import fedids
from fedids.detection.bursts import burst_hosts
from fedids.features.windows import Windows
from fedids.traffic.flows import is_answer

FIRST, SECOND = CLIENT, SERVER
"""The end that speaks first in each case, and the other."""

# The first packet's ports, the TCP flags of each packet (with "<" for the second end's), Zeek's history, the client.
TCP_CASES = {
    "a handshake outranks the ports": ((502, 40000), "S <SA A", "ShA", FIRST),
    "a SYN-ACK outranks the ports": ((40000, 502), "SA <A", "Ha", SECOND),
    "a SYN scan from a server's port": ((102, 40000), "S <RA", "Sr", FIRST),
    "an Xmas scan from a server's port": ((53, 3389), "FPU <RA", "Fr", FIRST),
    "a NULL scan from a server's port": ((53, 3389), " <RA", "r", FIRST),
    "an ACK scan of privileged ports": ((53, 700), "A", "A", FIRST),
    "a PLC in mid-stream": ((502, 1025), "PA <A PA", "Da", SECOND),
    "its client in mid-stream": ((1025, 502), "PA <A PA", "Da", FIRST),
    "a PLC's late reset": ((102, 49500), "PA R", "DR", SECOND),
    "a PLC's late FIN": ((102, 49500), "FA", "F", SECOND),
    "ADS, whose port is ephemeral": ((48898, 49201), "PA <A", "Da", SECOND),
    "NFS to a privileged port": ((2049, 799), "PA <A", "Da", SECOND),
    "a client that drew a service's port": ((443, 44818), "PA <A", "Da", SECOND),
    "an unknown service": ((9292, 50000), "PA <A", "Da", SECOND),
    "two ephemeral ports": ((50001, 50000), "PA <A", "Da", FIRST),
}
# The first packet's ports, how many each end sends, and the client.
UDP_CASES = {
    "a request from a privileged port": ((706, 1048), (1, 1), FIRST),
    "an answered request from a server's port": ((53, 7777), (2, 2), FIRST),
    "polling that begins with an answer": ((9600, 17134), (3, 2), SECOND),
    "a reflection": ((161, 40000), (1, 0), SECOND),
    "peers": ((47808, 47808), (2, 1), FIRST),
}


@pytest.fixture
def from_log(tmp_path):
    def read(record):
        (tmp_path / "log").write_text(json.dumps(record) + "\n")
        return fedids.read(tmp_path / "log")

    return read


def zeek(protocol, ports, counts, history, *, flipped=False):
    """Zeek may itself have turned the flow round, and then says so."""
    ends = zip(("resp", "orig") if flipped else ("orig", "resp"), (FIRST, SECOND), ports, counts, strict=True)
    record = {
        "ts": T0,
        "proto": protocol,
        "conn_state": "OTH",
        "history": "^" + history.swapcase() if flipped else history,
    }
    for end, host, port, count in ends:
        record |= {f"id.{end}_h": host, f"id.{end}_p": port, f"{end}_pkts": count, f"{end}_ip_bytes": 40 * count}
    return record


def eve(protocol, ports, counts, bits=(0, 0)):
    flow, flags = {"start": "2023-11-14T22:13:20.000000+0000"}, {}
    for way, short, count, sent in zip(("toserver", "toclient"), ("ts", "tc"), counts, bits, strict=True):
        flow |= {f"pkts_{way}": count, f"bytes_{way}": 54 * count}
        flags[f"tcp_flags_{short}"] = f"{sent:02x}"
    ends = {"src_ip": FIRST, "src_port": ports[0], "dest_ip": SECOND, "dest_port": ports[1]}
    return {"event_type": "flow", **ends, "proto": protocol.upper(), "flow": flow, "tcp": flags}


def ends(flows):
    return flows["src_ip", "src_port", "dst_ip", "dst_port", "src_packets", "dst_packets"].row(0)


@pytest.mark.parametrize("name", TCP_CASES)
def test_every_source_finds_the_same_tcp_client(from_log, name):
    ports, talk, history, client = TCP_CASES[name]
    packets, counts, bits = [], [0, 0], [0, 0]
    for word in talk.split(" "):
        packets.append(tcp(word.lstrip("<"), back="<" in word, ports=ports))
        counts["<" in word] += 1
        bits["<" in word] |= packets[-1][33]
    expected = ends(records(enumerate(packets), link=101)[0].flows)
    assert expected[0] == client
    for flipped in (False, True):
        assert ends(from_log(zeek("tcp", ports, counts, history, flipped=flipped))) == expected
    # In EVE, no flags are also what a connection has whose beginning Suricata missed.
    if bits[0]:
        assert ends(from_log(eve("tcp", ports, counts, bits))) == expected


@pytest.mark.parametrize("name", UDP_CASES)
def test_every_source_finds_the_same_udp_client(from_log, name):
    ports, counts, client = UDP_CASES[name]
    packets = [udp(back=place % 2, ports=ports) for place in range(sum(counts))]
    expected = ends(records(enumerate(packets), link=101)[0].flows)
    assert expected[0] == client
    for record in (eve("udp", ports, counts), *(zeek("udp", ports, counts, "D", flipped=way) for way in (False, True))):
        assert ends(from_log(record)) == expected


def test_an_echo_reply_comes_from_the_server(from_log):
    expected = (SECOND, 8, FIRST, 0, 0, 1)
    assert ends(records([(0, ip(FIRST, SECOND, 1, bytes(8)))], link=101)[0].flows) == expected
    assert ends(from_log(zeek("icmp", (0, 8), (1, 0), "-"))) == expected


@pytest.mark.parametrize("group", ["239.1.2.3", "192.0.2.255", "255.255.255.255"])
def test_a_group_is_never_the_client(from_log, group):
    assert records([(0, udp(dst=group, ports=(123, 40000)))], link=101)[0].flows["src_ip"].item() == FIRST
    assert from_log(eve("udp", (123, 40000), (1, 0)) | {"dest_ip": group})["src_ip"].item() == FIRST


@pytest.mark.parametrize("batch", [1, 100])
def test_a_connection_keeps_the_client_of_its_first_minute(batch):
    timed = [(0, udp(ports=(123, 7777))), (1, udp(ports=(123, 7777), back=True))]
    later = [(time, udp(ports=(123, 7777))) for time in (60, 90, 120, 150)]
    assert records(timed + later, link=101, batch=batch)[0].flows["src_ip"].to_list() == [FIRST] * 3


@pytest.mark.parametrize("batch", [1, 100])
def test_a_connection_that_wakes_up_keeps_the_client_of_its_handshake(batch):
    talk = [(0, "S", False), (1, "SA", True), (999, "PA", True), (1999, "PA", True), (2999, "S", True)]
    timed = [(time, tcp(flags, back=back, ports=(1025, 50443))) for time, flags, back in talk]
    timed.append((3999, tcp("PA", back=True, ports=(1026, 50443))))
    assert records(timed, link=101, batch=batch)[0].flows["src_ip"].to_list() == [FIRST] * 3 + [SECOND] * 2


def test_a_flow_csv_keeps_its_directions(tmp_path):
    flows = records([(0, tcp("FPU", ports=(102, 50000)))], link=101)[0].flows
    flows.write_csv(tmp_path / "flows.csv")
    assert fedids.read(tmp_path / "flows.csv")["src_port"].item() == 102


@pytest.mark.parametrize(("flags", "is_scan"), [("S", True), ("FPU", True), ("R", False), ("PA", False)])
def test_probes_from_a_servers_port_are_a_scan_and_its_late_packets_are_not(flags, is_scan):
    flows = records(((port, tcp(flags, ports=(102, 50000 + port))) for port in range(500)), link=101)[0].flows
    assert flows.select(is_answer()).to_series().to_list() == [not is_scan] * 500
    assert burst_hosts(Windows().add(flows)).unique().to_list() == [FIRST if is_scan else None]


def test_a_real_plc_is_never_a_client(real_data):
    flows = fedids.read(real_data / "sites/s7-lab/learn")
    assert flows.filter(pl.col("src_port") == 102).is_empty()
    assert "10.10.10.10" not in burst_hosts(Windows().add(flows))


@pytest.mark.parametrize(
    ("name", "servers"),
    [
        *((f"IEC104.{suffix}", {2404}) for suffix in ("pcap", "eve.json")),
        *((f"modbusBig.{suffix}", {102, 502}) for suffix in ("pcap.gz", "eve.json")),
        ("knxip.pcapng", {3671}),
        ("mid-beckhoff_ads.pcapng", {48898}),
        ("mid-fins.pcap", {9600}),
        ("nfsv3.pcap", {111, 1048, 2049}),
    ],
)
def test_real_connections_met_in_mid_stream_go_to_their_servers(real_data, name, servers):
    assert set(fedids.read(real_data / "plant-formats/direction" / name)["dst_port"]) == servers

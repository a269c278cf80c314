"""Suricata's netflow events, and the names, claims and tunnels in its log and in Zeek's."""

import json

import pytest
from wire import CLIENT, MAC, SERVER, T0

import fedids
from fedids.data.inputs import read_records
from fedids.errors import FedidsError
from fedids.traffic.readers.logs import LogParser, check_head
from fedids.traffic.records import Records

NOW = "2023-11-14T22:13:20.000000+0000"
DEVICE = "192.0.2.50"


def event(kind, content, *, back=False, ports=(40000, 502), **more):
    (src, sport), (dst, dport) = [(CLIENT, ports[0]), (SERVER, ports[1])][:: -1 if back else 1]
    ends = {"src_ip": src, "src_port": sport, "dest_ip": dst, "dest_port": dport, "proto": "TCP"}
    return json.dumps({"timestamp": NOW, "flow_id": ports[0], "event_type": kind, **ends, kind: content} | more) + "\n"


def netflow(packets, **more):
    return event("netflow", {"pkts": packets, "bytes": packets * 74, "start": NOW}, tcp={"tcp_flags": "1b"}, **more)


def flow(answers=4, **more):
    counts = {"pkts_toserver": 5, "pkts_toclient": answers, "bytes_toserver": 370, "bytes_toclient": answers * 74}
    return event("flow", {**counts, "start": NOW}, tcp={"tcp_flags_ts": "1b", "tcp_flags_tc": "1b"}, **more)


def in_pieces(text, size):
    parser, content = LogParser("log"), text.encode()
    parts = [parser.parse(content[at : at + size], more=True) for at in range(0, len(content), size)]
    return Records.concat([*parts, parser.finish()])


def tsv(path, records):
    def cell(value):
        return ",".join(value) if isinstance(value, list) else str(value)

    names = list({name: None for record in records for name in record})
    rows = [["#fields", *names], *([cell(record.get(name, "-")) for name in names] for record in records)]
    return f"#separator \\x09\n#path\t{path}\n" + "".join("\t".join(row) + "\n" for row in rows)


def as_json(_, records):
    return "".join(json.dumps(record) + "\n" for record in records)


def semicolons(path, records):
    return tsv(path, records).split("#fields\t")[1].replace("\t", ";")


zeek_forms = pytest.mark.parametrize("form", [tsv, as_json, semicolons])


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "log").write_text(text)
        return Records.concat(read_records(tmp_path / "log"))

    return read


@pytest.mark.parametrize("size", [20_011, 10**6])
@pytest.mark.parametrize("order", ["ab", "fab", "abf", "afb"])
def test_netflow_events_give_the_flows_of_flow_events_and_never_twice(order, size):
    def lines(order):
        for port in range(40000, 40300):
            ports = {"ports": (port, 502)}
            events = {"a": netflow(5, **ports), "b": netflow(4, back=True, **ports), "f": flow(**ports)}
            yield from (events[letter] for letter in order)

    flows = in_pieces("".join(lines(order)), size).flows.sort("src_port")
    assert flows.equals(in_pieces("".join(lines("f")), size).flows)
    assert flows.row(0) == (T0, CLIENT, 40000, SERVER, 502, "tcp", 0, 5, 4, 300, 240, "SF", "SF", False, None)


def test_an_unanswered_netflow_event_is_a_flow_even_on_the_last_line(read):
    flows = read(
        netflow(5, ports=(1, 502)) + netflow(3) + netflow(4, back=True, ports=(1, 502)) + netflow(2, ports=(2, 502))
    ).flows
    assert sorted(flows.select("src_port", "src_packets", "dst_packets").rows()) == [
        (1, 5, 4),
        (2, 2, 0),
        (40000, 3, 0),
    ]


NAMES = [(T0, DEVICE, "plc.example.com", "dns"), (T0, "2001:db8::1", "plc.example.com", "dns")]
ANSWERS = [("CNAME", "beef.example.net"), ("A", DEVICE), ("AAAA", "2001:0db8:0:0:0:0:0:1"), ("TXT", "192.0.2.9")]
DETAILED = [{"rrname": "beef.example.net", "rrtype": kind, "rdata": data} for kind, data in ANSWERS]
ASKED = {"rrname": "plc.example.com", "rrtype": "A"}


@pytest.mark.parametrize(
    "contents",
    [
        [answer | {"rrname": "plc.example.com"} for answer in DETAILED],
        [ASKED, {**ASKED, "answers": DETAILED}],
        [{**ASKED, "grouped": {kind: [data] for kind, data in ANSWERS}}],
        [{"queries": [ASKED]}, {"queries": [ASKED], "answers": DETAILED}],
    ],
    ids=["version 1", "version 2", "grouped", "version 3"],
)
def test_suricata_names_the_addresses_in_an_answer_as_they_were_asked_for(read, contents):
    assert read("".join(event("dns", content) for content in contents)).names.rows() == NAMES


DNS = [
    {
        "ts": T0,
        "id.orig_h": CLIENT,
        "query": "plc.example.com",
        "qtype_name": "A",
        "answers": [data for _, data in ANSWERS[:3]],
    },
    {"ts": T0, "query": "blocked.example.com", "qtype_name": "A", "answers": ["0.0.0.0"]},
    {"ts": T0, "query": "_ipp._tcp.local", "qtype_name": "PTR", "answers": [CLIENT]},
    {"ts": T0, "query": "unanswered.example.com", "qtype_name": "A"},
]


@zeek_forms
def test_so_does_zeek(read, form):
    assert read(form("dns", DNS)).names.rows() == NAMES


@zeek_forms
def test_a_dns_log_alone_gives_no_flows(tmp_path, form):
    (tmp_path / "dns.log").write_text(form("dns", DNS))
    with pytest.raises(FedidsError, match="not a conn log: it is Zeek's dns log"):
        fedids.read(tmp_path / "dns.log")


@zeek_forms
def test_a_dns_log_is_known_by_its_head_but_merged_json_is_not_taken_for_one(form):
    with pytest.raises(FedidsError, match="not a conn log: it is Zeek's dns log"):
        check_head(form("dns", DNS).encode(), "logs/dns.log")
    check_head(as_json("dns", DNS).encode(), "logs/all.json")


@pytest.mark.parametrize("source", ["tsv", "json", "eve"])
def test_a_lease_is_a_claim_and_a_name_once_it_is_granted(read, source):
    lease = {"ts": T0, "server_addr": SERVER, "mac": MAC.upper(), "host_name": "press-4"}
    leases = [
        {**lease, "assigned_addr": "192.0.2.99", "msg_types": ["DISCOVER", "OFFER"]},
        {**lease, "assigned_addr": DEVICE, "msg_types": ["REQUEST", "ACK"]},
        {**lease, "assigned_addr": "0.0.0.0", "msg_types": ["INFORM", "ACK"]},
    ]
    messages = [
        ("offer", {"assigned_ip": "192.0.2.99"}),
        ("request", {"hostname": "press-4"}),
        ("ack", {"assigned_ip": DEVICE}),
    ]
    events = (event("dhcp", {"dhcp_type": kind, "client_mac": MAC, **more}, back=True) for kind, more in messages)
    records = read({"tsv": tsv("dhcp", leases), "json": as_json("dhcp", leases), "eve": "".join(events)}[source])
    assert records.claims.rows() == [(T0, MAC, DEVICE, "dhcp", SERVER, None)]
    assert records.names.rows() == [(T0, DEVICE, "press-4", "dhcp")]


def ends(port):
    return {"ts": T0, "id.orig_h": CLIENT, "id.orig_p": 40000, "id.resp_h": SERVER, "id.resp_p": port}


@zeek_forms
def test_zeeks_tunnels_but_not_its_proxies(read, form):
    kinds = [("GRE", "DISCOVER"), ("VXLAN", "CLOSE"), ("SOCKS", "DISCOVER")]
    rows = [{**ends(0), "tunnel_type": f"Tunnel::{kind}", "action": f"Tunnel::{action}"} for kind, action in kinds]
    assert read(form("tunnel", rows)).tunnels.rows() == [(T0, CLIENT, SERVER, "gre")]


@zeek_forms
@pytest.mark.parametrize(("service", "ports", "tunnels"), [("vxlan", [53], 1), ("", [53, 4789], 0)])
def test_a_tunnel_that_zeek_opened_is_no_flow(read, form, service, ports, tunnels):
    counts = {"proto": "udp", "duration": 1, "orig_pkts": 4, "orig_ip_bytes": 536, "resp_pkts": 0, "resp_ip_bytes": 0}
    records = read(form("conn", [{**ends(4789), **counts, "service": service}, {**ends(53), **counts}]))
    assert sorted(records.flows["dst_port"]) == ports
    assert records.tunnels.rows() == [(T0, CLIENT, SERVER, "vxlan")] * tunnels


def test_a_tunnel_that_suricata_opened_is_no_flow(read, tmp_path):
    outer = flow(0, ports=(50000, 4789), proto="UDP")
    assert read(outer).flows.height == 1
    tunnel = {"src_ip": DEVICE, "dest_ip": SERVER, "dest_port": 0, "proto": "GRE", "depth": 1}
    inside = event("alert", {}, tunnel=tunnel) + event("http", {}, pkt_src="vxlan encapsulation") + flow()
    records = read(inside + outer)
    assert records.tunnels.rows() == [(T0, DEVICE, SERVER, "gre"), (T0, CLIENT, SERVER, "vxlan")]
    assert records.flows["dst_port"].to_list() == fedids.read(tmp_path / "log")["dst_port"].to_list() == [502]

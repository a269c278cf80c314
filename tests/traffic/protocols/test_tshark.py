"""Every request of real captures, against tshark's dissection."""

import shutil
import subprocess
from collections import Counter

import pytest

from fedids.data.inputs import read_records
from fedids.traffic.records import Records

FIELDS = (
    *("ip.src", "ip.dst", "tcp.dstport", "udp.dstport", "modbus.func_code", "dnp3.al.func", "dnp3.ctl.dir"),
    *("s7comm.header.rosctr", "s7comm.param.func", "s7comm.param.userdata.type", "s7comm.param.userdata.funcgroup"),
    *("iec60870_asdu.typeid", "iec60870_asdu.causetx", "enip.command", "cip.service"),
    *("bacapp.type", "bacapp.confirmed_service", "bacapp.unconfirmed_service"),
)
# tshark dissects a fast retransmission a second time, and also what an ICMP error quotes and BACnet without IP.
COUNTED = "ip && !icmp && !tcp.analysis.fast_retransmission"
PROTOCOLS = f"{COUNTED} && (modbus || s7comm || dnp3 || iec60870_asdu || enip || bacapp)"


def requests(packet):
    """The protocol and function of each request among one packet's fields."""
    ports = packet["tcp.dstport"] + packet["udp.dstport"]
    if 502 in ports:
        yield from (("modbus", code) for code in packet["modbus.func_code"])
    if 1 in packet["dnp3.ctl.dir"]:
        yield from (("dnp3", code) for code in packet["dnp3.al.func"])
    if 1 in packet["s7comm.header.rosctr"]:
        yield from (("s7", code) for code in packet["s7comm.param.func"])
    # Wireshark 4.0 calls a request 4, and later versions 1.
    if {1, 4} & set(packet["s7comm.param.userdata.type"]):
        yield from (("s7", 0x40 | group) for group in packet["s7comm.param.userdata.funcgroup"])
    asdus = zip(packet["iec60870_asdu.typeid"], packet["iec60870_asdu.causetx"], strict=True)
    yield from (("iec-104", kind) for kind, cause in asdus if cause in (6, 8))
    if 44818 in ports:
        yield from (("ethernet-ip", code) for code in packet["cip.service"])
        yield from (("ethernet-ip", code) for code in packet["enip.command"] if code in (0x04, 0x63, 0x64))
    if packet["bacapp.type"] in ([0], [1]):
        yield "bacnet", (packet["bacapp.confirmed_service"] + packet["bacapp.unconfirmed_service"])[0]


def dissected(capture):
    command = ["tshark", "-n", "-r", capture, "-Y", PROTOCOLS, "-T", "fields", *(f"-e{field}" for field in FIELDS)]
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        src, dst, *cells = line.replace("True", "1").replace("False", "0").split("\t")
        numbers = [[int(number, 0) for number in cell.split(",") if number] for cell in cells]
        yield from ((src, dst, *request) for request in requests(dict(zip(FIELDS[2:], numbers, strict=True))))


@pytest.mark.parametrize("folder", ["protocols", "sites/modbus", "sites/s7-line", "sites/substation/attack"])
def test_functions_and_counts_agree_with_tshark(real_data, folder):
    if not shutil.which("tshark"):
        pytest.skip("test_functions_and_counts_agree_with_tshark needs tshark")
    captures = sorted((real_data / folder).rglob("*.pcap*"))
    assert captures
    for capture in captures:
        commands = Records.concat(read_records(capture)).commands
        ours = Counter(commands.select("src_ip", "dst_ip", "protocol", "function").rows())
        assert ours
        assert ours == Counter(dissected(capture)), capture.name

"""The capture formats and link types that are not read, so that a refusal can name them."""

import re
import struct

OTHER_LINKS = {
    9: "PPP",
    104: "Cisco HDLC",
    105: "802.11",
    117: "pflog",
    127: "802.11 radiotap",
    187: "Bluetooth HCI",
    192: "PPI",
    195: "802.15.4",
    197: "Endace ERF",
    201: "Bluetooth HCI",
    220: "USB",
    227: "SocketCAN",
    239: "NFLOG",
    240: "Hilscher netANALYZER",
    249: "USB",
}

_ETL = "Windows event tracing (ETL)"
_BEGINNINGS = {
    rb"snoop\0\0\0": "Sun snoop",
    rb"btsnoop\0": "btsnoop",
    rb"(RTSS|GMBU)[\0-\x09]{2}": "Microsoft Network Monitor (NetMon)",
    rb"\x34\xcd\xb2\xa1|\xa1\xb2\xcd\x34": "modified pcap",
    rb"TRSNIFF data|(XCP|VL\0)\0": "Sniffer or NetXRay",
    rb"ObserverPktBuffer": "Viavi Observer",
    rb"\x7fver": "OmniPeek",
    rb"[\x01\x07]\x10\x4c\0": "Novell LANalyzer",
    rb"\xaa{4} \0\0\0": "InfoVista 5View",
    rb"\x05VNF": "Visual Networks",
    rb"iptrace [12]\.0": "AIX iptrace",
    rb"TR\0d\0": "HP-UX nettl",
    rb"\+-{9}\+-{15}\+": "K12 text",
    # The first buffer of a trace names the machine's time zone.
    rb"\0.{100,600}?" + re.escape("@tzres.dll".encode("utf-16-le")): _ETL,
}
_ERF_HEADER = struct.Struct(">8xBxH4x")
_ERF_TYPES = (1, 2, 11, 16, 20, 22, 23, 27)


def other_format(head: bytes) -> str | None:
    """The format of a capture that begins so."""
    names = (name for beginning, name in _BEGINNINGS.items() if re.match(beginning, head, re.DOTALL))
    return next(names, "Endace ERF" if _is_erf(head) else None)


def conversion(name: str) -> str:
    tool = "`pktmon etl2pcap` or etl2pcapng" if name == _ETL else "Wireshark's `editcap -F pcapng IN OUT`"
    return f"Convert it to pcapng with {tool}."


def _is_erf(head: bytes) -> bool:
    """ERF has no file header, so its first few records must each be of a usual type and lead to the next."""
    at = 0
    for _ in range(4):
        if at + _ERF_HEADER.size > len(head):
            return at == len(head) > 0
        kind, length = _ERF_HEADER.unpack_from(head, at)
        if kind & 0x7F not in _ERF_TYPES or length <= _ERF_HEADER.size:
            return False
        at += length
    return True

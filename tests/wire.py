"""Builders of frames, captures and Zeek logs for tests."""

import struct
from ipaddress import ip_address

import polars as pl

from fedids.traffic.flows import FLOW_COLUMNS
from fedids.traffic.order import EventOrder
from fedids.traffic.packets.reader import PacketReader
from fedids.traffic.readers.captures import CaptureParser
from fedids.traffic.records import Records

CLIENT, SERVER = "192.0.2.1", "198.51.100.2"
T0 = 1_700_000_000
MAC, OTHER_MAC = "00:00:5e:00:53:01", "00:00:5e:00:53:02"
_FLAG_BITS = {"F": 1, "S": 2, "R": 4, "P": 8, "A": 16, "U": 32}


def ip(src, dst, protocol, body, *, datagram=0, fragment=0):
    src, dst = ip_address(src), ip_address(dst)
    if src.version == 6:
        return struct.pack(">IHBB", 6 << 28, len(body), protocol, 64) + src.packed + dst.packed + body
    header = struct.pack(">BBHHHBBH", 0x45, 0, 20 + len(body), datagram, fragment, 64, protocol, 0)
    return header + src.packed + dst.packed + body


def tcp(flags, *, back=False, src=CLIENT, dst=SERVER, ports=(40000, 502), payload=0):
    if back:
        src, dst, ports = dst, src, ports[::-1]
    bits = sum(_FLAG_BITS[letter] for letter in flags)
    return ip(src, dst, 6, struct.pack(">HH8xBB6x", *ports, 0x50, bits) + bytes(payload))


def udp(*, back=False, src=CLIENT, dst=SERVER, ports=(40000, 123), payload=0):
    if back:
        src, dst, ports = dst, src, ports[::-1]
    return ip(src, dst, 17, struct.pack(">HHH2x", *ports, 8 + payload) + bytes(payload))


def ether_type(packet):
    return b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00"


def ethernet(packet):
    return (bytes(12) + ether_type(packet) + packet).ljust(60, b"\0")


def pcap(timed_frames, *, link=101, order="<", nano=False, snap=65535):
    """A capture of (seconds after T0, frame) pairs; by default the frames are bare IP packets."""
    magic, ticks = (0xA1B23C4D, 10**9) if nano else (0xA1B2C3D4, 10**6)
    records = (
        struct.pack(f"{order}IIII", *divmod(T0 * ticks + round(time * ticks), ticks), len(frame[:snap]), len(frame))
        + frame[:snap]
        for time, frame in timed_frames
    )
    return struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, snap, link) + b"".join(records)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    length = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + length + body + length


def pcapng(timed_frames, *, links=(101,), order="<", decimals=6):
    """As `pcap`, with the frames going to the interfaces in turn."""
    blocks = [block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)]
    blocks += [block(1, struct.pack(f"{order}HHIHHB", link, 0, 0, 9, 1, decimals), order) for link in links]
    for number, (time, frame) in enumerate(timed_frames):
        ticks = divmod(T0 * 10**decimals + round(time * 10**decimals), 2**32)
        blocks.append(
            block(6, struct.pack(f"{order}5I", number % len(links), *ticks, len(frame), len(frame)) + frame, order)
        )
    return b"".join(blocks)


def flow_table(*changes):
    """A row for each dict: an answered NTP request, but for what the dict says. `start` is in seconds after T0."""
    values = (0, CLIENT, 40000, SERVER, 123, "udp", 0.5, 1, 1, 76, 76, "", "", False, None)
    usual = dict(zip(FLOW_COLUMNS, values, strict=True))
    return pl.DataFrame([usual | change for change in changes], FLOW_COLUMNS).with_columns(pl.col("start") + T0)


def mac(text):
    return bytes.fromhex(text.replace(":", ""))


def frame(payload, kind=None, *, sender=MAC):
    """An Ethernet frame of an IP packet, or of anything given its EtherType."""
    return b"\xff" * 6 + mac(sender) + (struct.pack(">H", kind) if kind else ether_type(payload)) + payload


def arp(operation, own, peer, *, sender=MAC, named=None):
    """The frame of a request (1) or a reply (2), which gives `named` as the MAC of `own`."""
    addresses = mac(named or sender) + ip_address(own).packed + bytes(6) + ip_address(peer).packed
    return frame(struct.pack(">HHBBH", 1, 0x0800, 6, 4, operation) + addresses, 0x0806, sender=sender)


def datagram(body, ports, *, src=CLIENT, dst=SERVER, **fields):
    """UDP with this payload."""
    return ip(src, dst, 17, struct.pack(">HHH2x", *ports, 8 + len(body)) + body, **fields)


def numbered(packet, number):
    """An IPv4 packet with this identification."""
    return packet[:4] + struct.pack(">H", number) + packet[6:]


def records(timed_frames, *, batch=10**6, link=1, snap=65535):
    """What a new `PacketReader` makes of the frames when it gets them so many at a time, and the reader."""
    reader, timed, parts = PacketReader(), list(timed_frames), []
    for at in range(0, len(timed), batch):
        for frames in CaptureParser("capture").parse(pcap(timed[at : at + batch], link=link, snap=snap)):
            reader.add(frames)
        parts.append(reader.take())
    order = EventOrder()
    return Records.concat([order.push(Records.concat([*parts, reader.flush()])), order.flush()]), reader

"""Builders of industrial requests, and of the segments and datagrams that carry them."""

import struct

import polars as pl
from wire import CLIENT, SERVER, ip, pcap

from fedids.traffic.packets.decoder import Decoder
from fedids.traffic.protocols.commands import CommandDecoder
from fedids.traffic.readers.captures import CaptureParser

PORTS = {"modbus": 502, "s7": 102, "dnp3": 20000, "iec-104": 2404, "ethernet-ip": 44818, "bacnet": 47808}


def segment(sequence, payload, port=502, *, back=False, syn=False, client=(CLIENT, 40000), server=SERVER):
    (src, src_port), (dst, dst_port) = [client, (server, port)][:: -1 if back else 1]
    header = struct.pack(">HHI4xBBH4x", src_port, dst_port, sequence % 2**32, 0x50, 0x02 if syn else 0x18, 8192)
    return ip(src, dst, 6, header + payload)


def datagram(payload, port, *, back=False, client=(CLIENT, 40000)):
    (src, src_port), (dst, dst_port) = [client, (SERVER, port)][:: -1 if back else 1]
    return ip(src, dst, 17, struct.pack(">HHH2x", src_port, dst_port, 8 + len(payload)) + payload)


def commands(*batches, decoder=None, snap=65535):
    """The commands in batches of packets, which come a second apart unless they are (seconds, packet) pairs."""
    decoder, found, count = decoder or CommandDecoder(), [], 0
    for batch in filter(None, batches):
        timed = [packet if isinstance(packet, tuple) else (time, packet) for time, packet in enumerate(batch, count)]
        count += len(batch)
        (frames,) = CaptureParser("test").parse(pcap(timed, snap=snap))
        found.append(decoder.decode(Decoder().decode(frames)))
    return pl.concat(found)


def modbus(function, data=b"\x00\x01\x00\x02"):
    return struct.pack(">HHHBB", 0x1234, 0, len(data) + 2, 1, function) + data


def tpkt(carried):
    return struct.pack(">BxH3B", 3, len(carried) + 7, 2, 0xF0, 0x80) + carried


def s7(kind, parameters):
    return tpkt(struct.pack(">BB2xHHH", 0x32, kind, 1, len(parameters), 0) + parameters)


def s7_job(function, rest=b"\x00"):
    return s7(1, bytes([function]) + rest)


def s7_service(name, blocks=b""):
    return s7_job(0x28, bytes(6) + b"\xfd" + len(blocks).to_bytes(2) + blocks + bytes([len(name)]) + name)


def s7_userdata(group, subfunction):
    return s7(7, bytes([0, 1, 0x12, 4, 0x11, group, subfunction, 0]))


def s7_plus(function, version=2, opcode=0x31):
    body = (b"\x20" + b"\x31" * 32) * (version == 3) + struct.pack(">B2xH7x", opcode, function)
    return tpkt(struct.pack(">BBH", 0x72, version, len(body)) + body)


def dnp3(function, objects=b"", control=0xC4, transport=0xC0):
    """Its CRCs are wrong, which only tshark would mind."""
    data = bytes([transport, 0xC0, function]) + objects
    blocks = [data[at : at + 16] + b"CC" for at in range(0, len(data), 16)]
    return struct.pack("<4BHH2s", 0x05, 0x64, len(data) + 5, control, 10, 1, b"CC") + b"".join(blocks)


def iec104(kind, cause=6):
    return struct.pack("<BB4xBBHH4x", 0x68, 14, kind, 1, cause, 1)


def enip(command, data=b""):
    return struct.pack("<HHI16x", command, len(data), 7) + data


def cip(service, owner=None, data=b""):
    """A request to instance 1 of a class, or else to a tag."""
    path = b"\x91\x02T1" if owner is None else bytes([0x20, owner, 0x24, 1])
    return bytes([service, 2]) + path + data


def unconnected(message):
    return enip(0x6F, struct.pack("<6xH4xHH", 2, 0xB2, len(message)) + message)


def connected(message):
    return enip(0x70, struct.pack("<6xHHHIHHH", 2, 0xA1, 4, 99, 0xB1, len(message) + 2, 5) + message)


def routed(message):
    return cip(0x52, 6, struct.pack("<BBH", 5, 9, len(message)) + message + bytes(len(message) % 2) + b"\1\0\1\0")


def multiple(*messages):
    offsets = [2 + 2 * len(messages) + sum(map(len, messages[:count])) for count in range(len(messages))]
    return cip(0x0A, 2, struct.pack(f"<{len(messages) + 1}H", len(messages), *offsets) + b"".join(messages))


def pccc(command, function):
    return unconnected(cip(0x4B, 0x67, b"\x07vendor" + bytes([command, 0, 1, 0, function])))


def bacnet(apdu, network=b"\x04", link=b"\x0a"):
    body = link[1:] + b"\x01" + network + apdu
    return b"\x81" + link[:1] + (len(body) + 4).to_bytes(2) + body


def confirmed(service):
    return bytes([0x00, 5, 1, service])

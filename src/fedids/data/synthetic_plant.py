"""A synthetic plant for the demo: captures of an HMI that polls PLCs over Modbus/TCP, on a quiet day and a bad one.

Addresses come from the ranges that RFC 5737 and RFC 7042 set aside for documentation.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from fedids.files import write_atomically

Frames = Iterator[tuple[float, bytes]]
"""Each frame with its time, in seconds into the capture."""

_MORNING, _DAY_S = 1_767_254_400, 86_400  # 2026-01-01 08:00, UTC
_NORMAL_S, _LATER_S, _POLL_S, _ARP_S, _REPLY_S = 12 * 3600, 1800, 10, 60, 0.002
_HMI, _HISTORIAN, _PLCS, _LAPTOP = 10, 11, (21, 22, 23), 66
_MODBUS_PORT, _READ_REGISTERS, _WRITE_REGISTER = 502, 3, 6
_FIN, _SYN, _PUSH, _ACK = 0x01, 0x02, 0x08, 0x10
_IPV4, _ARP, _ARP_REQUEST, _ARP_REPLY = 0x0800, 0x0806, 1, 2


@dataclass(frozen=True)
class SyntheticPlant:
    """A capture of normal traffic, a later one, and what each attacker does in that, by its address."""

    normal: Path
    later: Path
    attacks: dict[str, str]


def write_plant(folder: Path) -> SyntheticPlant:
    """Later, the historian, which only ever read, writes to a PLC; and a laptop comes between the HMI and another."""
    write = _connection(_HISTORIAN, _PLCS[1], 50_999, [(600 + 2 * n, _WRITE_REGISTER) for n in range(5)])
    poisoning = (
        (1200 + 2.0 * n, _arp(_ARP_REPLY, _LAPTOP, claimed, victim))
        for n in range(60)
        for claimed, victim in ((_PLCS[0], _HMI), (_HMI, _PLCS[0]))
    )
    asking = _resolution(1195, _LAPTOP, _HMI)
    return SyntheticPlant(
        _write_capture(folder / "synthetic-plant-normal.pcap", _MORNING, _routine(_NORMAL_S)),
        _write_capture(
            folder / "synthetic-plant-later.pcap", _MORNING + _DAY_S, [*_routine(_LATER_S), *write, *asking, *poisoning]
        ),
        {
            str(_address(_HISTORIAN)): "the historian, which only ever read, writes to a PLC",
            str(_address(_LAPTOP)): "a laptop poisons ARP between the HMI and a PLC",
        },
    )


def _routine(seconds: int) -> Frames:
    """The HMI keeps a connection to each PLC and at times changes a set point. The historian reads once a minute."""
    for number, plc in enumerate(_PLCS):
        polls = [(1 + number + time, _READ_REGISTERS) for time in range(0, seconds, _POLL_S)]
        set_points = [(time + 0.5, _WRITE_REGISTER) for time in range(400 + 100 * number, seconds, 900)]
        yield from _connection(_HMI, plc, 49_152 + number, sorted(polls + set_points))
        for minute, time in enumerate(range(number, seconds, _ARP_S)):
            yield from _resolution(time + 0.2, _HMI, plc)
            yield from _resolution(time + 30.2, _HISTORIAN, plc)
            yield from _connection(_HISTORIAN, plc, 50_000 + minute, [(time + 30.3, _READ_REGISTERS)])


def _connection(client: int, plc: int, port: int, requests: list[tuple[float, int]]) -> Frames:
    """A handshake, each request at its time with its answer, and a close."""
    ends, sent = {client: (plc, port, _MODBUS_PORT), plc: (client, _MODBUS_PORT, port)}, {client: 1000, plc: 5000}

    def segment(sender: int, flags: int, payload: bytes = b"") -> bytes:
        receiver, *ports = ends[sender]
        acknowledged = sent[receiver] if flags & _ACK else 0
        header = struct.pack(">HHIIBBH4x", *ports, sent[sender], acknowledged, 5 << 4, flags, 8192)
        sent[sender] += len(payload) + bool(flags & (_SYN | _FIN))
        return _tcp(sender, receiver, header + payload)

    for step, (sender, flags) in enumerate([(client, _SYN), (plc, _SYN | _ACK), (client, _ACK)], -3):
        yield requests[0][0] + step * _REPLY_S, segment(sender, flags)
    for transaction, (time, function) in enumerate(requests):
        request = struct.pack(">BHH", function, 100, 4)
        answer = request if function == _WRITE_REGISTER else struct.pack(">BB4H", function, 8, 230, 50, 1, transaction)
        for delay, sender, message in ((0, client, request), (_REPLY_S, plc, answer)):
            header = struct.pack(">HHHB", transaction, 0, len(message) + 1, 1)
            yield time + delay, segment(sender, _PUSH | _ACK, header + message)
    for step, (sender, flags) in enumerate([(client, _FIN | _ACK), (plc, _FIN | _ACK), (client, _ACK)], 2):
        yield requests[-1][0] + step * _REPLY_S, segment(sender, flags)


def _tcp(sender: int, receiver: int, segment: bytes) -> bytes:
    addresses = _address(sender).packed + _address(receiver).packed
    header = struct.pack(">BxH2xHBB", 0x45, 20 + len(segment), 0x4000, 64, 6)
    segment = segment[:16] + _checksum(addresses + struct.pack(">HH", 6, len(segment)) + segment) + segment[18:]
    return (
        _mac(receiver) + _mac(sender) + _IPV4.to_bytes(2) + header + _checksum(header + addresses) + addresses + segment
    )


def _checksum(content: bytes) -> bytes:
    """A one's complement sum of 16-bit words is the remainder by 0xFFFF."""
    return (-int.from_bytes(content + bytes(len(content) % 2)) % 0xFFFF).to_bytes(2)


def _resolution(time: float, asker: int, owner: int) -> Frames:
    yield time, _arp(_ARP_REQUEST, asker, asker, owner)
    yield time + _REPLY_S, _arp(_ARP_REPLY, owner, owner, asker)


def _arp(operation: int, sender: int, claimed: int, peer: int) -> bytes:
    to, known = (b"\xff" * 6, bytes(6)) if operation == _ARP_REQUEST else (_mac(peer), _mac(peer))
    header = to + _mac(sender) + struct.pack(">HHHBBH", _ARP, 1, _IPV4, 6, 4, operation)
    return header + _mac(sender) + _address(claimed).packed + known + _address(peer).packed


def _address(host: int) -> IPv4Address:
    return IPv4Address(0xCB00_7100 + host)  # 203.0.113.0


def _mac(host: int) -> bytes:
    return bytes([0x00, 0x00, 0x5E, 0x00, 0x53, host])


def _write_capture(path: Path, start: int, frames: Iterable[tuple[float, bytes]]) -> Path:
    parts = [struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1)]
    for time, frame in sorted(frames):
        seconds, microseconds = divmod(round(1e6 * time), 10**6)
        parts += struct.pack("<4I", start + seconds, microseconds, len(frame), len(frame)), frame
    write_atomically(path, b"".join(parts))
    return path

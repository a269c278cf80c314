"""EtherNet/IP and the CIP requests that it carries, connected or not, with those inside them.

The function is CIP's service code, or the encapsulation command of the three requests that list a device's features.
A service from 0x4B on means what its object says, so the object's class is the sub-function.
"""

from dataclasses import replace

import numpy as np

from fedids.traffic.packets.frames import Integers, Octets
from fedids.traffic.packets.ip import TCP, UDP
from fedids.traffic.protocols.framing import spread
from fedids.traffic.protocols.protocol import MISSING, Functions, Lengths, Messages, Protocol, Requests, word

LISTS = (0x04, 0x63, 0x64)
ENCAPSULATION = 1 << 17
"""The sub-function of the `LISTS`."""
_SESSIONS, _SEND_DATA = (0x65, 0x66), (0x6F, 0x70)
_CONNECTED_ITEM, _UNCONNECTED_ITEM = 0xB1, 0xB2
_MULTIPLE_SERVICES, _EXECUTE_PCCC, _UNCONNECTED_SEND = 0x0A, 0x4B, 0x52
_CONNECTION_MANAGER, _FILE, _MODBUS, _PCCC, _FIRMWARE = 0x06, 0x37, 0x44, 0x67, 0xA1
_DEEPEST = 8


def _pccc(command: int, *functions: int) -> tuple[int, ...]:
    """The sub-functions for commands of Allen-Bradley's older controllers. Those below 6, and 8, have no function."""
    return tuple(1 << 16 | command << 8 | function for function in functions or range(256))


_PCCC_READS = (*_pccc(1), *_pccc(0x0F, 0x01, 0x04, 0x09, 0x17, 0x29, 0x68, 0xA1, 0xA2, 0xA7))
_PCCC_WRITES = (*_pccc(0), *_pccc(2), *_pccc(5), *_pccc(8), *_pccc(6, 2, 4, 5, 6, 8, 10))
_PCCC_WRITES += _pccc(0x0F, 0x00, 0x02, 0x03, 0x26, 0x67, 0x79, 0x8F, 0xA9, 0xAA, 0xAB, 0xAF)
_PCCC_CONTROLS = (*_pccc(7, 0, 1, 3), *_pccc(0x0F, 0x07, 0x0A, 0x3A, 0x41, 0x80))
_PCCC_PROGRAMS = (*_pccc(7, 4, 5, 6), *_pccc(0x0F, 0x05, 0x06, 0x08, 0x11, 0x12, 0x18, 0x50, 0x52, 0x53, 0x55, 0x57))

_FUNCTIONS: Functions = {
    "read": {
        0x01: "get attributes all",
        0x03: "get attribute list",
        0x0E: "get attribute single",
        0x11: "find next object instance",
        0x18: "get member",
        0x1D: "get connection point member list",
        0x4C: "read tag",
        0x52: "read tag fragmented",
        0x55: "get instance attribute list",
        (_EXECUTE_PCCC, *_PCCC_READS): "PCCC read",
        **{(service, _MODBUS): "Modbus read" for service in range(0x4B, 0x4F)},
    },
    "diagnostic": {
        (0x04, ENCAPSULATION): "list services",
        (0x63, ENCAPSULATION): "list identity",
        (0x64, ENCAPSULATION): "list interfaces",
        0x17: "no operation",
        (_EXECUTE_PCCC, *_pccc(6, 0, 1, 3, 7, 9)): "PCCC diagnostics",
        (0x56, _CONNECTION_MANAGER): "get connection data",
        (0x57, _CONNECTION_MANAGER): "search connection data",
        (0x5A, _CONNECTION_MANAGER): "get connection owner",
    },
    "other": {
        _MULTIPLE_SERVICES: "multiple service packet",
        0x1C: "group sync",
        (_EXECUTE_PCCC, _PCCC): "execute PCCC",
        (0x4E, _CONNECTION_MANAGER): "forward close",
        (_UNCONNECTED_SEND, _CONNECTION_MANAGER): "unconnected send",
        0x54: "forward open",
        0x5B: "large forward open",
    },
    "write": {
        0x02: "set attributes all",
        0x04: "set attribute list",
        0x08: "create",
        0x09: "delete",
        0x0D: "apply attributes",
        0x10: "set attribute single",
        0x16: "save",
        0x19: "set member",
        0x1A: "insert member",
        0x1B: "remove member",
        0x4D: "write tag",
        0x4E: "read-modify-write tag",
        0x53: "write tag fragmented",
        (_EXECUTE_PCCC, *_PCCC_WRITES): "PCCC write",
        **{(service, _MODBUS): "Modbus write" for service in (0x4F, 0x50)},
    },
    "control": {
        0x05: "reset",
        0x06: "start",
        0x07: "stop",
        0x15: "restore",
        (_EXECUTE_PCCC, *_PCCC_CONTROLS): "PCCC change of mode",
    },
    "program": {
        (_EXECUTE_PCCC, *_PCCC_PROGRAMS): "PCCC upload or download",
        **{(service, _FILE): "file transfer" for service in range(0x4B, 0x52)},
        **{(service, _FIRMWARE): "firmware update" for service in (0x4B, 0x4D)},
    },
}

_IS_COMMAND = np.isin(np.arange(256), (*LISTS, *_SESSIONS, *_SEND_DATA))


def _lengths(header: Octets) -> Lengths:
    length = word(header[:, 3], header[:, 2]).astype(np.int32)
    # Command 0 is padding. With no length either, it cannot be told from blanked bytes.
    is_padding = (header[:, 0] == 0) & (length > 0)
    for place in (*range(8, 12), *range(20, 24)):  # the status and the options
        is_padding &= header[:, place] == 0
    return np.asarray((length + 24) * ((_IS_COMMAND.take(header[:, 0]) | is_padding) & (header[:, 1] == 0)))


def _requests(messages: Messages) -> Requests:
    command = messages.byte(0)
    is_list = np.isin(command, LISTS) & (messages.little_endian(2) == 0)
    parts = [Requests.among(messages, is_list, command, ENCAPSULATION)]
    address = messages[np.isin(command, _SEND_DATA)].inside(32)
    item = address.inside(4 + address.little_endian(2))
    item = item[np.isin(item.little_endian(0), (_CONNECTED_ITEM, _UNCONNECTED_ITEM))]
    # A connected item begins with a sequence count.
    levels = [item.inside(4, item.little_endian(2)).inside(np.where(item.byte(0) == _CONNECTED_ITEM, 2, 0))]
    for _ in range(_DEEPEST):
        found = [_cip(level) for level in levels if len(level.at)]
        parts += [requests for requests, _ in found]
        levels = [inner for _, inners in found for inner in inners]
    return Requests.concat(parts)


def _cip(messages: Messages) -> tuple[Requests, list[Messages]]:
    """The requests among CIP messages, and the messages that those carry."""
    messages = messages[messages.byte(0) < 0x80]
    service, path_bytes = messages.byte(0), 2 * messages.byte(1)
    owner, body = _class(messages.inside(2, path_bytes)), messages.inside(2 + path_bytes)
    pccc = body.inside(body.byte(0))  # after the requestor's id
    has_pccc = (service == _EXECUTE_PCCC) & (owner == _PCCC) & (pccc.byte(4) != MISSING)
    sub = np.where(has_pccc, 1 << 16 | pccc.byte(0) << 8 | pccc.byte(4), owner)
    routed = body[(service == _UNCONNECTED_SEND) & (owner == _CONNECTION_MANAGER)]
    inner = [routed.inside(4, routed.little_endian(2)), _unpack(body[service == _MULTIPLE_SERVICES])]
    return Requests(messages.at, service, sub), inner


def _class(path: Messages) -> Integers:
    path = path.inside(np.where(path.byte(0) == 0x34, 10, 0))  # an electronic key
    segment = path.byte(0)
    return np.select([segment == 0x20, np.isin(segment, (0x21, 0x22))], [path.byte(1), path.little_endian(2)], MISSING)


def _unpack(packets: Messages) -> Messages:
    """The messages of Multiple Service Packets. Each ends where the next begins, so that no byte is read twice."""
    count = np.minimum(packets.little_endian(0), (packets.end - packets.at).clip(0) // 2)
    each = packets[np.repeat(np.arange(len(count)), count)]
    offset = each.little_endian(2 + 2 * spread(np.zeros_like(count), count))
    inner = each.inside(offset)[(offset >= 2 + 2 * np.repeat(count, count)) & (each.at + offset < each.end)]
    inner = inner[np.argsort(inner.at)]
    return replace(inner, end=np.minimum(inner.end, np.append(inner.at[1:], inner.end[-1:])))


ETHERNET_IP = Protocol(
    "ethernet-ip",
    transports=(TCP, UDP),
    ports=(44818,),
    header_bytes=24,
    needed_bytes=1 << 17,
    lengths=_lengths,
    requests=_requests,
    functions=_FUNCTIONS,
    either_end_asks=False,
)

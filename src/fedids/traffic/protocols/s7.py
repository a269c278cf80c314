"""Siemens' S7comm and S7comm-plus, in COTP data units in TPKT.

A job's function is its code, and an S7comm-plus request's is its 16-bit code. A userdata request's is the byte that
holds "request" (0x40) and the function group.
"""

import numpy as np

from fedids.traffic.packets.frames import Integers, Mask, Octets
from fedids.traffic.packets.ip import TCP
from fedids.traffic.protocols.protocol import Functions, Lengths, Messages, Protocol, Requests, word

JOB, USERDATA, PLUS_REQUEST = 1, 7, 0x31
BLOCK_SERVICES = ("_INSE", "_INS2", "_DELE")
_DATA_UNIT, _S7COMM, _S7COMM_PLUS, _PROGRAM_INVOCATION = 0xF0, 0x32, 0x72, 0x28


def service_number(name: str) -> int:
    """The sub-function of a program invocation: the second and third letters of its service's name."""
    return int.from_bytes(name.encode()[1:3])


_FUNCTIONS: Functions = {
    "read": {
        0x04: "read variable",
        0x42: "cyclic read",
        0x43: "list blocks",
        (0x47, 1, 3): "read clock",
        0x04BB: "explore",
        0x04FC: "get variable",
        0x0524: "get link",
        0x054C: "get multiple variables",
        0x0586: "get variable substreamed",
        0x0590: "get variables' addresses",
    },
    "diagnostic": {
        0x41: "programmer command",
        0x44: "CPU function",
    },
    "other": {
        0x00: "CPU service",
        0x40: "mode transition",
        0x47: "clock function",
        0x60: "data record routing",
        0xF0: "set up communication",
        0x04CA: "create object",
        0x04D4: "delete object",
        0x059A: "abort",
        0x05B3: "start TLS",
    },
    "write": {
        0x05: "write variable",
        (0x41, 8): "modify variable",
        (0x44, 7, 8, 11): "acknowledge, lock or unlock an alarm",
        0x46: "block send",
        (0x47, 2, 4): "set clock",
        0x04F2: "set variable",
        0x0506: "add link",
        0x051A: "remove link",
        0x0542: "set multiple variables",
        0x057C: "set variable substreamed",
    },
    "control": {
        _PROGRAM_INVOCATION: "PLC control",
        0x29: "PLC stop",
        (0x41, 9, 10, 11, 12): "force, breakpoint or memory reset",
        0x45: "PLC password",
        0x056B: "invoke",
    },
    "program": {
        0x1A: "request download",
        0x1B: "download block",
        0x1C: "download ended",
        0x1D: "start upload",
        0x1E: "upload",
        0x1F: "end upload",
        (_PROGRAM_INVOCATION, *map(service_number, BLOCK_SERVICES)): "activate or delete blocks",
        0x4F: "NC programming",
        0x7F: "NC programming",
        0x0556: "begin sequence",
        0x0560: "end sequence",
    },
}


def _lengths(header: Octets) -> Lengths:
    length = word(header[:, 2], header[:, 3])
    return np.asarray(length * ((header[:, 0] == 3) & (header[:, 1] == 0) & (header[:, 4] >= 2) & (length >= 7)))


def _requests(messages: Messages) -> Requests:
    units = messages[messages.byte(5) == _DATA_UNIT]
    carried = units.inside(5 + units.byte(4))
    kind = carried.byte(0)
    return Requests.concat([*_s7comm(carried[kind == _S7COMM]), _s7comm_plus(carried[kind == _S7COMM_PLUS])])


def _s7comm(messages: Messages) -> list[Requests]:
    kind, parameters = messages.byte(1), messages.inside(10, messages.big_endian(6))
    jobs, userdata = parameters[kind == JOB], parameters[kind == USERDATA]
    function, service = jobs.byte(0), jobs.big_endian(12 + jobs.big_endian(8))
    group = userdata.byte(5)
    return [
        Requests.among(jobs, np.ones(len(function), bool), function, service),
        Requests.among(userdata, is_userdata_request(group), group, userdata.byte(6)),
    ]


def is_userdata_request(function: Integers) -> Mask:
    return np.asarray(function >> 6 == 1)


def _s7comm_plus(messages: Messages) -> Requests:
    version = messages.byte(1)
    # Version 3 puts a digest, with its length, first.
    body = messages.inside(np.where(version == 3, 5 + messages.byte(4), 4))
    is_request = np.isin(version, (1, 2, 3)) & (body.byte(0) == PLUS_REQUEST) & (body.big_endian(1) == 0)
    return Requests.among(body, is_request, body.big_endian(3))


S7 = Protocol(
    "s7",
    transports=(TCP,),
    ports=(102,),
    header_bytes=5,
    needed_bytes=256,
    lengths=_lengths,
    requests=_requests,
    functions=_FUNCTIONS,
    pulled=(0x1B, 0x1C),
)

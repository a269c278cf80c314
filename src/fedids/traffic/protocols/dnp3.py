"""DNP3, over TCP or UDP: a link frame of 16-byte blocks with a CRC each, then the transport and application headers."""

import numpy as np

from fedids.traffic.packets.frames import Octets
from fedids.traffic.packets.ip import TCP, UDP
from fedids.traffic.protocols.protocol import Functions, Lengths, Messages, Protocol, Requests

RESPONSES = (129, 130, 131)
_FROM_MASTER, _FIRST_SEGMENT, _USER_DATA = 0x80, 0x40, (0x43, 0x44)

_FUNCTIONS: Functions = {
    "read": {1: "read", 28: "get file info"},
    "diagnostic": {23: "delay measurement", 24: "record current time"},
    "other": {0: "confirm", 32: "authentication request", 33: "authentication request, no ack"},
    "write": {
        2: "write",
        7: "immediate freeze",
        8: "immediate freeze, no ack",
        9: "freeze and clear",
        10: "freeze and clear, no ack",
        11: "freeze at time",
        12: "freeze at time, no ack",
        22: "assign class",
    },
    "control": {
        3: "select",
        4: "operate",
        5: "direct operate",
        6: "direct operate, no ack",
        13: "cold restart",
        14: "warm restart",
        15: "initialise data",
        16: "initialise application",
        17: "start application",
        18: "stop application",
        20: "enable unsolicited responses",
        21: "disable unsolicited responses",
    },
    "program": {
        19: "save configuration",
        25: "open file",
        26: "close file",
        27: "delete file",
        29: "authenticate file",
        30: "abort file",
        31: "activate configuration",
    },
}


def _lengths(header: Octets) -> Lengths:
    data = header[:, 2].astype(np.int16) - 5
    return np.asarray(
        (10 + data + 2 * ((data + 15) >> 4)) * ((header[:, 0] == 0x05) & (header[:, 1] == 0x64) & (data >= 0))
    )


def _requests(messages: Messages) -> Requests:
    control, function = messages.byte(3), messages.byte(12)
    has_function = (
        np.isin(control & 0x4F, _USER_DATA) & (messages.byte(2) >= 8) & (messages.byte(10) & _FIRST_SEGMENT != 0)
    )
    # An outstation may obey a frame whatever its direction bit says, so the bit only settles what either end can send.
    is_request = (function > 0) & (function < min(RESPONSES)) | (control & _FROM_MASTER != 0)
    return Requests.among(messages, has_function & is_request & ~np.isin(function, RESPONSES), function)


DNP3 = Protocol(
    "dnp3",
    transports=(TCP, UDP),
    ports=(20000,),
    header_bytes=3,
    needed_bytes=13,
    lengths=_lengths,
    requests=_requests,
    functions=_FUNCTIONS,
)

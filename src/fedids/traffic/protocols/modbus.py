"""Modbus/TCP: a header of transaction, protocol 0, length and unit, then the function code."""

import numpy as np

from fedids.traffic.packets.frames import Integers, Mask, Octets
from fedids.traffic.packets.ip import TCP, UDP
from fedids.traffic.protocols.protocol import MISSING, Functions, Lengths, Messages, Protocol, Requests, word

DIAGNOSTICS, UMAS = 8, 90
_PORT = 502

_FUNCTIONS: Functions = {
    "read": {
        1: "read coils",
        2: "read discrete inputs",
        3: "read holding registers",
        4: "read input registers",
        20: "read file record",
        24: "read FIFO queue",
        (UMAS, 0x20, 0x22, 0x24): "UMAS read",
    },
    "diagnostic": {
        7: "read exception status",
        DIAGNOSTICS: "diagnostics",
        11: "get comm event counter",
        12: "get comm event log",
        17: "report server ID",
        43: "read device identification",
    },
    "other": {(43, 13): "CANopen general reference", UMAS: "UMAS"},
    "write": {
        5: "write single coil",
        6: "write single register",
        15: "write multiple coils",
        16: "write multiple registers",
        21: "write file record",
        22: "mask write register",
        23: "read/write multiple registers",
        (DIAGNOSTICS, 3): "change ASCII input delimiter",
        (UMAS, 0x21, 0x23, 0x25): "UMAS write",
    },
    "control": {
        (DIAGNOSTICS, 1): "restart communications",
        (DIAGNOSTICS, 4): "force listen-only mode",
        (UMAS, 0x40, 0x41): "UMAS start or stop",
    },
    "program": {(UMAS, *range(0x30, 0x36)): "UMAS upload or download"},
}


def _lengths(header: Octets) -> Lengths:
    length = word(header[:, 4], header[:, 5])
    # Schneider Electric's UMAS outgrows the standard's limit.
    fits = (length <= 254) | (header[:, 7] == UMAS) & (length <= 2048)
    return np.asarray((length + 6) * ((header[:, 2] | header[:, 3] == 0) & (length >= 2) & fits))


def _requests(messages: Messages) -> Requests:
    function = messages.byte(7)
    sub = np.full_like(function, MISSING)
    rows = np.flatnonzero((function == DIAGNOSTICS) | (function >= 43))
    first, second = messages[rows].byte(8), messages[rows].byte(9)
    sub[rows] = np.select(
        [function[rows] == DIAGNOSTICS, function[rows] == UMAS], [messages[rows].big_endian(8), second], first
    )
    is_request = messages.src_port != _PORT
    if not is_request.all():
        is_request |= ~_is_response(messages, function)
    return Requests.among(messages, is_request, function, sub)


def _is_response(messages: Messages, function: Integers) -> Mask:
    """Where both ends use the port, only a message's shape tells. The echo of a single write has its request's."""
    length = messages.big_endian(4)
    return np.asarray(
        (function >= 0x80)
        | np.isin(function, (1, 2, 3, 4)) & (length != 6)
        | np.isin(function, (15, 16)) & (length == 6)
    )


MODBUS = Protocol(
    "modbus",
    transports=(TCP, UDP),
    ports=(_PORT,),
    header_bytes=8,
    needed_bytes=10,
    lengths=_lengths,
    requests=_requests,
    functions=_FUNCTIONS,
    either_end_asks=False,
)

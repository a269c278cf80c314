"""IEC 60870-5-104: a request is an information frame in the control direction, and its function is its ASDU's type."""

import numpy as np

from fedids.traffic.packets.frames import Integers, Mask, Octets
from fedids.traffic.packets.ip import TCP
from fedids.traffic.protocols.protocol import Functions, Lengths, Messages, Protocol, Requests

PORT = 2404
_READ = 102
_MONITORING = (*range(45), 70)
_ACTIVATIONS, _REQUESTED, _ANSWERS = (6, 8), 5, (7, 9, 10, 44, 45, 46, 47)

_PROCESS_COMMANDS = {
    45: "single command",
    46: "double command",
    47: "regulating step command",
    48: "set point, normalised",
    49: "set point, scaled",
    50: "set point, floating",
    51: "bit string command",
}
_FUNCTIONS: Functions = {
    "read": {100: "interrogation", 101: "counter interrogation", _READ: "read", 126: "directory", 127: "query log"},
    "diagnostic": {104: "test", 106: "delay acquisition", 107: "test with time tag"},
    "other": {
        81: "authentication challenge",
        82: "authentication reply",
        83: "aggressive mode request",
        84: "session key status request",
        85: "session key status",
        86: "session key change",
        87: "authentication error",
    },
    "write": {
        103: "clock synchronisation",
        110: "parameter, normalised",
        111: "parameter, scaled",
        112: "parameter, floating",
        113: "parameter activation",
    },
    "control": {
        **dict(_PROCESS_COMMANDS.items()),
        **{kind + 13: f"{name} with time tag" for kind, name in _PROCESS_COMMANDS.items()},
        105: "reset process",
    },
    "program": {
        120: "file ready",
        121: "file section ready",
        122: "select or call file",
        123: "last file section",
        124: "acknowledge file",
        125: "file segment",
    },
}


def _lengths(header: Octets) -> Lengths:
    length = header[:, 1].astype(np.int16)
    fits = np.where(header[:, 2] & 1, length == 4, (length >= 8) & (length <= 253))
    return np.asarray((length + 2) * ((header[:, 0] == 0x68) & fits))


def is_request(kind: Integers, cause: Integers, is_to_server: Mask) -> Mask:
    """Either end may be the controlling station, so the port decides only what the cause leaves open."""
    is_asked = np.isin(cause, _ACTIVATIONS) | (kind == _READ) & (cause == _REQUESTED)
    return np.asarray(~np.isin(kind, _MONITORING) & (is_asked | is_to_server & ~np.isin(cause, _ANSWERS)))


def _requests(messages: Messages) -> Requests:
    kind = messages.byte(6)
    return Requests.among(messages, is_request(kind, messages.byte(8) & 0x3F, messages.dst_port == PORT), kind)


IEC_104 = Protocol(
    "iec-104",
    transports=(TCP,),
    ports=(PORT,),
    header_bytes=3,
    needed_bytes=9,
    lengths=_lengths,
    requests=_requests,
    functions=_FUNCTIONS,
)

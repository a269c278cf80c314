"""BACnet/IP: the virtual link layer, the network layer, then a confirmed or an unconfirmed request.

The function is the service choice. The two kinds of request number theirs apart, so the kind is the sub-function.
"""

import numpy as np

from fedids.traffic.packets.frames import Octets
from fedids.traffic.packets.ip import UDP
from fedids.traffic.protocols.protocol import Functions, Lengths, Messages, Protocol, Requests, word

CONFIRMED, UNCONFIRMED = 0, 1
_FORWARDED, _CARRY_NPDU = 0x04, (0x04, 0x09, 0x0A, 0x0B)
_NETWORK_MESSAGE, _HAS_DESTINATION, _HAS_SOURCE, _SEGMENTED = 0x80, 0x20, 0x08, 0x08

_FUNCTIONS: Functions = {
    "read": {
        (3, CONFIRMED): "get alarm summary",
        (4, CONFIRMED): "get enrollment summary",
        (5, CONFIRMED): "subscribe COV",
        (12, CONFIRMED): "read property",
        (13, CONFIRMED): "read property conditional",
        (14, CONFIRMED): "read property multiple",
        (26, CONFIRMED): "read range",
        (28, CONFIRMED): "subscribe COV property",
        (29, CONFIRMED): "get event information",
        (30, CONFIRMED): "subscribe COV property multiple",
        (33, CONFIRMED): "audit log query",
    },
    "diagnostic": {
        (0, UNCONFIRMED): "I-am",
        (1, UNCONFIRMED): "I-have",
        (7, UNCONFIRMED): "who-has",
        (8, UNCONFIRMED): "who-is",
        (13, UNCONFIRMED): "who-am-I",
    },
    "other": {
        (1, CONFIRMED): "confirmed COV notification",
        (2, CONFIRMED): "confirmed event notification",
        (18, CONFIRMED): "confirmed private transfer",
        (19, CONFIRMED): "confirmed text message",
        (21, CONFIRMED): "VT open",
        (22, CONFIRMED): "VT close",
        (23, CONFIRMED): "VT data",
        (24, CONFIRMED): "authenticate",
        (25, CONFIRMED): "request key",
        (31, CONFIRMED): "confirmed COV notification multiple",
        (32, CONFIRMED): "confirmed audit notification",
        (2, UNCONFIRMED): "unconfirmed COV notification",
        (3, UNCONFIRMED): "unconfirmed event notification",
        (4, UNCONFIRMED): "unconfirmed private transfer",
        (5, UNCONFIRMED): "unconfirmed text message",
        (11, UNCONFIRMED): "unconfirmed COV notification multiple",
        (12, UNCONFIRMED): "unconfirmed audit notification",
    },
    "write": {
        (0, CONFIRMED): "acknowledge alarm",
        (8, CONFIRMED): "add list element",
        (9, CONFIRMED): "remove list element",
        (10, CONFIRMED): "create object",
        (11, CONFIRMED): "delete object",
        (15, CONFIRMED): "write property",
        (16, CONFIRMED): "write property multiple",
        (6, UNCONFIRMED): "time synchronization",
        (9, UNCONFIRMED): "UTC time synchronization",
        (10, UNCONFIRMED): "write group",
        (14, UNCONFIRMED): "you-are",
    },
    "control": {
        (17, CONFIRMED): "device communication control",
        (20, CONFIRMED): "reinitialize device",
        (27, CONFIRMED): "life safety operation",
    },
    "program": {(6, CONFIRMED): "atomic read file", (7, CONFIRMED): "atomic write file"},
}


def _lengths(header: Octets) -> Lengths:
    length = word(header[:, 2], header[:, 3])
    return np.asarray(length * ((header[:, 0] == 0x81) & (header[:, 1] <= 0x0C) & (length >= 4)))


def _requests(messages: Messages) -> Requests:
    messages = messages[np.isin(messages.byte(1), _CARRY_NPDU)]
    network = messages.inside(np.where(messages.byte(1) == _FORWARDED, 10, 4))
    control, rest = network.byte(1), network.inside(2)
    for has_address in (_HAS_DESTINATION, _HAS_SOURCE):
        rest = rest.inside(np.where(control & has_address, 3 + rest.byte(2), 0))
    application = rest.inside(np.where(control & _HAS_DESTINATION, 1, 0))  # the hop count
    kind = application.byte(0) >> 4
    is_segmented = (kind == CONFIRMED) & (application.byte(0) & _SEGMENTED != 0)
    service = application.byte(np.select([is_segmented, kind == CONFIRMED], [5, 3], 1))
    is_request = (network.byte(0) == 1) & (control & _NETWORK_MESSAGE == 0) & (kind <= UNCONFIRMED)
    return Requests.among(messages, is_request & ~(is_segmented & (application.byte(3) != 0)), service, kind)


BACNET = Protocol(
    "bacnet",
    transports=(UDP,),
    ports=tuple(range(0xBAC0, 0xBAD0)),
    header_bytes=4,
    needed_bytes=600,
    lengths=_lengths,
    requests=_requests,
    functions=_FUNCTIONS,
)

"""The addresses in DNS and mDNS answers over UDP, and their names, a whole batch at a time."""

from dataclasses import dataclass

import numpy as np

from fedids.traffic.addresses import pack_ipv4
from fedids.traffic.packets.decoder import Decoded
from fedids.traffic.packets.frames import Integers, Mask, Octets, among, runs, u8, u16, windows
from fedids.traffic.packets.ip import UDP

_DNS_PORT, _MDNS_PORT = 53, 5353
_A, _AAAA, _INTERNET = 1, 28, 1
_HEADER_BYTES, _LONGEST_LABEL, _POINTER = 12, 63, 0xC0
_NAME_BYTES = 256
_MOST_RECORDS, _MOST_LABELS = 32, 40


@dataclass(frozen=True)
class Answers:
    """For each address, (n, 16), its packet's row and its name, in lower case and padded with zeros to (n, 256)."""

    rows: Integers
    addresses: Octets
    names: Octets


def answers(decoded: Decoded) -> Answers:
    """DNS gives the name that was asked for, whatever aliases lie between. mDNS repeats no question, so there it is
    each record's own."""
    data, packets = decoded.data, decoded.packets
    rows = np.flatnonzero(packets["protocol"] == UDP)
    rows = rows[among(packets["src"]["port"][rows].astype(np.int64), _DNS_PORT, _MDNS_PORT)]
    start, end = decoded.transport[rows] + 8, decoded.captured_end[rows]
    _, flags, questions, *sections = runs(data, start, _HEADER_BYTES).view(">u2").T.astype(np.int64)
    is_mdns = packets["src"]["port"][rows] == _MDNS_PORT
    is_answer = (flags & 0xF80F == 0x8000) & (start + _HEADER_BYTES <= end) & (is_mdns | (questions == 1))
    counts = np.where(is_mdns, sum(sections), sections[0]) * is_answer
    message, owner, at, is_ipv4 = _address_records(data, start + _HEADER_BYTES, end, questions, counts)

    addresses = runs(data, at, 16)
    addresses[is_ipv4] = pack_ipv4(addresses[is_ipv4, :4])
    name_at = np.where(is_mdns[message], owner, start[message] + _HEADER_BYTES)
    names, is_whole = _names(data, name_at, start[message], end[message])
    order = np.flatnonzero(is_whole)[message[is_whole].argsort(kind="stable")]
    return Answers(rows[message[order]], addresses[order], names[order])


def _address_records(
    data: bytes, at: Integers, end: Integers, questions: Integers, counts: Integers
) -> tuple[Integers, Integers, Integers, Mask]:
    """For each A and AAAA record, its message, the places of its name and its address, and whether it is an A."""
    found, messages = [np.zeros((4, 0), np.int64)], np.flatnonzero(counts)
    for number in range(_MOST_RECORDS):
        messages = messages[(number < (questions + counts)[messages]) & (at[messages] < end[messages])]
        if not len(messages):
            break
        owner, is_question = at[messages], number < questions[messages]
        fixed = _after_names(data, owner, end[messages])
        kind, network, _, _, length = runs(data, fixed, 10).view(">u2").T.astype(np.int64)
        at[messages] = np.where(is_question, fixed + 4, fixed + 10 + length)
        is_address = (kind == _A) & (length == 4) | (kind == _AAAA) & (length == 16)
        # mDNS keeps a flag in the top bit of the class.
        is_address &= ~is_question & (network & 0x7FFF == _INTERNET) & (at[messages] <= end[messages])
        found.append(np.stack([messages, owner, fixed + 10, kind])[:, is_address])
    message, owner, address, kind = np.concatenate(found, axis=1)
    return message, owner, address, kind == _A


def _after_names(data: bytes, at: Integers, end: Integers) -> Integers:
    """The place after each name, or `end` for one that goes on too long."""
    after, rows = end.copy(), np.arange(len(at))
    for _ in range(_MOST_LABELS):
        length = u8(data, at)
        is_last = (length == 0) | (length >= _POINTER)
        after[rows[is_last]] = (at + 1 + (length != 0))[is_last]
        if is_last.all():
            break
        rows, at = rows[~is_last], (at + 1 + length)[~is_last]
    return after


def _names(data: bytes, at: Integers, start: Integers, end: Integers) -> tuple[Octets, Mask]:
    """Each name with its labels joined by dots, and whether it lies whole in its message and has a legal length."""
    width = _NAME_BYTES + _LONGEST_LABEL + 1
    buffer, rows = bytearray(width * (len(at) + 1)), np.arange(len(at))
    text, written, is_whole = np.frombuffer(buffer, np.uint8), np.zeros_like(at), np.zeros(len(at), bool)
    for _ in range(_MOST_LABELS):
        if not len(rows):
            break
        length, is_inside = u8(data, at), at < end[rows]
        is_whole[rows[is_inside & (length == 0)]] = True
        is_pointer = (length >= _POINTER) & (at + 1 < end[rows])
        is_label = is_inside & (length > 0) & (length <= _LONGEST_LABEL) & (written[rows] + length < _NAME_BYTES - 2)
        # More than the label is copied, and the next label or the final mask covers the excess.
        labels, target = rows[is_label], (rows * width + written[rows])[is_label]
        windows(buffer, _LONGEST_LABEL)[target] = runs(data, at[is_label] + 1, _LONGEST_LABEL).view("V63")[:, 0]
        text[target + length[is_label]] = ord(".")
        written[labels] += length[is_label] + 1
        following = np.where(is_pointer, start[rows] + (u16(data, at) & 0x3FFF), at + 1 + length)
        rows, at = rows[is_pointer | is_label], following[is_pointer | is_label]
    masks = np.tri(_NAME_BYTES, _NAME_BYTES, -2, np.uint8).take(written, axis=0)
    names = text.reshape(-1, width)[:-1, :_NAME_BYTES] * masks
    names += (names - np.uint8(ord("A")) < 26) * np.uint8(ord("a") - ord("A"))
    return names, is_whole & (written > 0)

"""Packets to commands, with an account of what could not be seen."""

from collections import Counter
from functools import lru_cache

import numpy as np
import polars as pl

from fedids.traffic.addresses import spell
from fedids.traffic.flows import SYN, iso_time
from fedids.traffic.packets.decoder import Decoded
from fedids.traffic.packets.frames import Integers, runs
from fedids.traffic.packets.ip import TCP, UDP
from fedids.traffic.protocols import PROTOCOLS, function_name
from fedids.traffic.protocols.framing import Found
from fedids.traffic.protocols.protocol import Messages, Protocol
from fedids.traffic.protocols.reassembly import SEGMENT, STREAM_BITS, Reassembler, Segments, read_datagrams
from fedids.traffic.records import COMMAND_COLUMNS

_BYTES_AT_ONCE = 1 << 19
_NO_COMMANDS = COMMAND_COLUMNS.to_frame()
_PROTOCOLS = tuple(PROTOCOLS.values())
_READERS = [(protocol, transport) for protocol in _PROTOCOLS for transport in protocol.transports]
_TO_PORT, _FROM_PORT = np.zeros((2, 3 << 16), np.uint8)
"""One more than the place in `_READERS`, or 0, by transport (other, TCP, UDP) and port."""
_TRANSPORT = np.zeros(256, np.int32)
_TRANSPORT[[TCP, UDP]] = 1 << 16, 2 << 16
for _number, (_protocol, _transport) in enumerate(_READERS, start=1):
    _TO_PORT[_TRANSPORT[_transport] + _protocol.ports] = _number
    _FROM_PORT[_TRANSPORT[_transport] + _protocol.ports] = _number * _protocol.either_end_asks
_IS_OTHER_SERVICE = (np.arange(1 << 16) < 1024) & ~_TO_PORT.reshape(3, -1).any(axis=0)


class CommandDecoder:
    """Finds the requests in one network's packets, which it is given in the order of their capture."""

    def __init__(self) -> None:
        self._reassemblers = {protocol.name: Reassembler(protocol) for protocol in _PROTOCOLS}
        self._whole: Counter[str] = Counter()
        self._cut: Counter[str] = Counter()
        self._messages: Counter[str] = Counter()

    def decode(self, decoded: Decoded) -> pl.DataFrame:
        """The requests that these packets complete, as `COMMAND_COLUMNS`."""
        packets, parts = decoded.packets, []
        # The destination's port decides, so that no choice of source port hides a request.
        transport = _TRANSPORT.take(packets["protocol"])
        number = _TO_PORT.take(transport + packets["dst"]["port"])
        number += _FROM_PORT.take(transport + packets["src"]["port"]) * (number == 0)
        for own, reader in enumerate(_READERS[: number.max(initial=0)], start=1):
            if len(rows := np.flatnonzero(number == own)):
                parts += self._read(*reader, decoded, rows)
        return pl.concat(parts).sort("time", maintain_order=True) if len(parts) > 1 else (*parts, _NO_COMMANDS)[0]

    def note(self) -> str | None:
        """What could not be seen so far, if anything."""
        notes = []
        if cut := +self._cut:
            notes.append(
                f"{_spell_counts(cut)} were cut short by a snap length, so commands in them may be missing. "
                "Capture whole packets to see them all."
            )
        if blank := Counter({name: count for name, count in self._whole.items() if count and not self._messages[name]}):
            notes.append(
                f"{_spell_counts(blank)} hold nothing of that protocol, so no commands are seen in them. "
                "They may be blanked, encrypted, or of another protocol on the same port."
            )
        return " ".join(notes) or None

    def _read(self, protocol: Protocol, transport: int, decoded: Decoded, rows: Integers) -> list[pl.DataFrame]:
        segments, data = _segments(decoded, rows, transport), decoded.data
        # A browser may draw one of these ports by chance, which is not worth a note.
        ports, is_cut = segments["ends"]["port"], segments["is_final"]
        is_own = ~(_IS_OTHER_SERVICE.take(ports[:, 0]) | _IS_OTHER_SERVICE.take(ports[:, 1]))
        self._cut[protocol.name] += int(np.count_nonzero(is_own & is_cut))
        self._whole[protocol.name] += int(np.count_nonzero(is_own & ~is_cut & (segments["length"] > 0)))
        if not segments["length"].any() and not segments["is_syn"].any():
            return []
        parts = []
        # Crafted bytes can make each place a possible message, which takes memory.
        for new in np.split(segments, np.flatnonzero(np.diff(segments["length"].cumsum() // _BYTES_AT_ONCE)) + 1):
            if transport == TCP:
                referred, found = self._reassemblers[protocol.name].feed(new, data)
            else:
                referred, found = new, read_datagrams(protocol, new, data)
            self._messages[protocol.name] += len(found.at)
            parts += _commands(protocol, referred, found)
        return parts


def for_print(commands: pl.DataFrame) -> pl.DataFrame:
    """The same table with `time` in ISO 8601, UTC, and each function's `name`."""
    kinds = commands.select("protocol", "function", "operation").unique()
    names = kinds.with_columns(name=pl.Series([function_name(*kind) for kind in kinds.rows()], dtype=pl.String))
    return commands.join(names, kinds.columns, maintain_order="left").with_columns(iso_time("time"))


def _segments(decoded: Decoded, rows: Integers, transport: int) -> Segments:
    """The packets that carry something, or open a connection. One that the capture cut short `is_final`."""
    at, captured_end, end = decoded.transport[rows], decoded.captured_end[rows], decoded.end[rows]
    payload, sequence = at + 8, np.zeros_like(at)
    is_syn = decoded.packets["tcp_flags"][rows] & SYN != 0
    if transport == TCP:
        header = runs(decoded.data, at, 16)
        sequence = header.view(">u4")[:, 1] + is_syn
        payload = at + np.where(at + 13 <= captured_end, np.maximum(header[:, 12] >> 4, 5) * 4, 20)
    used = np.flatnonzero((payload < end) | is_syn)
    packets, segments = decoded.packets.take(rows[used]), np.zeros(len(used), SEGMENT)
    ends = segments["ends"].view(f"V{packets['src'].itemsize}")
    ends[:, 0], ends[:, 1] = packets["src"].view(ends.dtype), packets["dst"].view(ends.dtype)
    segments["time"], segments["sequence"], segments["offset"] = packets["time"], sequence[used], payload[used]
    segments["length"] = np.maximum(captured_end - payload, 0)[used]
    segments["is_syn"], segments["is_final"] = is_syn[used], (np.maximum(captured_end, payload) < end)[used]
    return segments


def _commands(protocol: Protocol, segments: Segments, found: Found) -> list[pl.DataFrame]:
    ports = segments["ends"]["port"]
    src_port, dst_port = (ports[:, side].astype(np.int64)[found.row] for side in (0, 1))
    at, function, subfunction = protocol.requests(Messages(found.data, found.at, found.seen_end, src_port, dst_port))
    if not len(at):
        return []
    message = np.arange(len(at))
    if not np.array_equal(at, found.at):
        order = np.argsort(at, kind="stable")
        function, subfunction = function[order], subfunction[order]
        message = np.searchsorted(found.at, at[order], "right") - 1
    order = np.sort(found.row[message] << 32 | np.arange(len(at))) & 0xFFFFFFFF
    message, function, subfunction = message[order], function[order], subfunction[order]

    # The messages lie stream by stream, so the addresses are spelt once for each.
    is_first = np.diff(found.start >> STREAM_BITS, prepend=-1) != 0
    addresses = _spell(segments["ends"]["ip"][found.row[is_first]].tobytes())
    source = (is_first.cumsum() - 1)[message] * 2
    src_port, dst_port = src_port[message], dst_port[message]
    if protocol.pulled:
        is_pulled = np.isin(function, protocol.pulled) & ~np.isin(dst_port, protocol.ports)
        src_port[is_pulled], dst_port[is_pulled] = dst_port[is_pulled], src_port[is_pulled]
        source += is_pulled
    columns = (
        *(segments["time"][found.row[message]], addresses[source], src_port, addresses[source ^ 1]),
        *(dst_port, pl.Series([protocol.name]).new_from_index(0, len(at)), function),
        protocol.operations(function, subfunction),
    )
    return [pl.DataFrame(dict(zip(COMMAND_COLUMNS, columns, strict=True)), COMMAND_COLUMNS)]


@lru_cache(maxsize=len(_READERS))
def _spell(packed: bytes) -> pl.Series:
    """Pollers keep their connections, so one batch often has the same addresses as the last."""
    return spell(np.frombuffer(packed, np.uint8).reshape(-1, 16))


def _spell_counts(packets: Counter[str]) -> str:
    return f"{packets.total():,} packets on the ports of {', '.join(name for name, _ in packets.most_common())}"

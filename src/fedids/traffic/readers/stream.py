"""Streams of captures and logs to records, with an account of all that was left out."""

import logging
from collections import Counter
from collections.abc import Iterator, Set, Sized
from io import BufferedReader
from itertools import chain
from typing import TypeVar

from fedids.errors import FedidsError
from fedids.traffic.packets.decoder import HARMLESS
from fedids.traffic.packets.frames import Frames
from fedids.traffic.packets.reader import PacketReader
from fedids.traffic.readers.captures import CaptureParser
from fedids.traffic.readers.logs import LogParser
from fedids.traffic.records import Records

Part = TypeVar("Part", bound=Sized)

_BLOCK_BYTES, _BATCH_PACKETS = 1 << 22, 50_000
_log = logging.getLogger(__name__)


class NoFlowsError(FedidsError):
    """A file with records, none of which is of use. In a folder, the other files are still read."""


def capture_records(stream: BufferedReader, name: str, reader: PacketReader) -> Iterator[Records]:
    """Feed a capture to `reader`. Flows still open at its end stay there, for the next file or for `flush`."""
    parser, first, taken, skipped_before = CaptureParser(name), reader.packets, reader.packets, reader.skipped.copy()
    duplicates, without_flags = reader.duplicates, reader.without_flags
    for frames in _frames(stream, name, parser):
        reader.add(frames)
        if reader.packets - taken >= _BATCH_PACKETS:
            taken = reader.packets
            yield reader.take()
    yield reader.take()
    count, skipped = reader.packets - first, reader.skipped - skipped_before
    if parser.damaged or parser.unread:
        problem = "damaged" if parser.damaged else "cut off"
        _log.warning(f"{name} is {problem} after {count + skipped.total():,} whole packets; those were read.")
    _account(name, "packets", count, skipped, harmless=HARMLESS)
    if (duplicates := reader.duplicates - duplicates) > 0:
        _log.info(f"{name}: {duplicates:,} of {count:,} packets are duplicates, as from a mirror, and do not count.")
    if without_flags := reader.without_flags - without_flags:
        _log.warning(
            f"{name}: {without_flags:,} TCP packets are cut off before their flags, so handshakes, refusals and scans "
            "among them are not seen. Capture with a longer snap length."
        )
    if parser.untimed:
        _log.warning(
            f"{name}: {parser.untimed:,} packets were saved without a time, so durations and rates among them are "
            "wrong. Capture with a tool that stamps every packet."
        )


def log_records(stream: BufferedReader, name: str, *, flows_only: bool = False) -> Iterator[Records]:
    """A log's records, in the order of its lines."""
    parser, count = LogParser(name, flows_only=flows_only), 0
    for block in chain(_blocks(stream, name), [b"\n"]):
        records = parser.parse(block)
        count += records.height
        yield records
    if not count:
        parser.check_is_conn_log()
    if parser.other_events and not count and not parser.skipped:
        raise NoFlowsError(
            f"{name} holds EVE events but no flow events. Add `- flow` to eve-log's types in suricata.yaml."
        )
    other = "of other kinds"
    _account(name, "lines", count, parser.skipped + Counter({other: parser.other_events}), harmless={other})


def _frames(stream: BufferedReader, name: str, parser: CaptureParser) -> Iterator[Frames]:
    for block in _blocks(stream, name):
        yield from parser.parse(block)
        if parser.damaged:
            return


def _groups(parts: Iterator[Part], size: int) -> Iterator[list[Part]]:
    group, total = [], 0
    for part in parts:
        group.append(part)
        if (total := total + len(part)) >= size:
            yield group
            group, total = [], 0
    if total:
        yield group


def _blocks(stream: BufferedReader, name: str) -> Iterator[bytes]:
    return map(b"".join, _groups(_reads(stream, name), _BLOCK_BYTES))


def _reads(stream: BufferedReader, name: str) -> Iterator[bytes]:
    """All that there is, even of a gzip file that was cut off."""
    try:
        yield from iter(lambda: stream.read1(_BLOCK_BYTES), b"")
    except FedidsError as error:
        if not isinstance(error.__cause__, EOFError):
            raise
        _log.warning(f"{name} is a packed file that is cut off; it was read up to the cut.")


def _account(name: str, what: str, used: int, skipped: Counter[str], harmless: Set[str]) -> None:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in skipped.most_common())
    is_harmless = skipped.keys() <= harmless
    if not used and not is_harmless:
        raise NoFlowsError(f"None of the {what} in {name} can be used: {causes}.")
    if skipped:
        level = logging.INFO if used and is_harmless else logging.WARNING
        _log.log(level, f"{name}: skipped {skipped.total():,} of {used + skipped.total():,} {what}: {causes}.")

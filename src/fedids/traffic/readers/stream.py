"""Streams of captures and logs to records, with an account of all that was left out."""

import logging
from collections import Counter
from collections.abc import Iterator, Set
from io import BufferedReader
from itertools import chain

from fedids.errors import FedidsError
from fedids.traffic.packets.decoder import HARMLESS
from fedids.traffic.packets.frames import Frames
from fedids.traffic.packets.reader import PacketReader
from fedids.traffic.readers.captures import CaptureParser
from fedids.traffic.readers.logs import LogParser
from fedids.traffic.records import Records

_BLOCK_BYTES, _BATCH_PACKETS = 1 << 22, 50_000
_log = logging.getLogger(__name__)


def capture_records(stream: BufferedReader, name: str, reader: PacketReader) -> Iterator[Records]:
    """Feed a capture to `reader`. Flows still open at its end stay there, for the next file or for `flush`."""
    parser, first, taken, skipped_before = CaptureParser(name), reader.packets, reader.packets, reader.skipped
    duplicates, without_flags, arp_messages = reader.duplicates, reader.without_flags, reader.arp_messages
    for frames in _frames(stream, name, parser):
        reader.add(frames)
        if reader.packets - taken >= _BATCH_PACKETS:
            taken = reader.packets
            yield reader.take()
    yield reader.take()
    count, skipped = reader.packets - first + reader.arp_messages - arp_messages, reader.skipped - skipped_before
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


def last_records(name: str, reader: PacketReader) -> Records:
    """What is left in `reader` after the last capture."""
    records = reader.flush()
    if evictions := reader.meter.evictions:
        _log.info(f"{name}: {evictions:,} flows were ended early, because too many were open at once.")
    if unseen := reader.commands.note():
        _log.info(f"{name}: {unseen}")
    return records


def log_records(stream: BufferedReader, name: str, *, flows_only: bool = False) -> Iterator[Records]:
    """A log's records, in the order of its lines."""
    parser, count = LogParser(name, flows_only=flows_only), 0
    for block in chain(_blocks(stream, name), [None]):
        records = parser.parse(block, more=True) if block else parser.finish()
        count += records.height
        yield records
    for problem in parser.warnings:
        _log.warning(f"{name} {problem}")
    if not count:
        parser.check_is_conn_log()
    if parser.other_events and parser.is_eve and not count and not parser.skipped:
        raise FedidsError(
            f"{name} holds EVE events but no flow events. Add `- flow` to eve-log's types in suricata.yaml."
        )
    other = "of other kinds"
    _account(name, "lines", count, parser.skipped + Counter({other: parser.other_events}), harmless={other})


def _frames(stream: BufferedReader, name: str, parser: CaptureParser) -> Iterator[Frames]:
    for block in _blocks(stream, name):
        yield from parser.parse(block)
        if parser.damaged:
            return


def _blocks(stream: BufferedReader, name: str) -> Iterator[bytes]:
    """All that there is, even of a packed file that is cut off. Other damage fails after what came before it."""
    reads, size, damage = [], 0, None
    try:
        while read := stream.read1(_BLOCK_BYTES):
            reads.append(read)
            if (size := size + len(read)) >= _BLOCK_BYTES:
                yield b"".join(reads)
                reads, size = [], 0
    except FedidsError as error:
        damage = error
    if reads:
        yield b"".join(reads)
    if damage and not isinstance(damage.__cause__, EOFError):
        raise damage
    if damage:
        _log.warning(f"{name} is a packed file that is cut off; it was read up to the cut.")


def _account(name: str, what: str, used: int, skipped: Counter[str], harmless: Set[str]) -> None:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in skipped.most_common())
    is_harmless = skipped.keys() <= harmless
    if not used and not is_harmless:
        raise FedidsError(f"None of the {what} in {name} can be used: {causes}.")
    if skipped:
        level = logging.INFO if used and is_harmless else logging.WARNING
        _log.log(level, f"{name}: skipped {skipped.total():,} of {used + skipped.total():,} {what}: {causes}.")

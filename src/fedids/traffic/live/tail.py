"""Every line of one log, once and in order, as the log grows and is rotated."""

import logging
import os
import time
from contextlib import ExitStack, suppress
from io import BufferedReader
from pathlib import Path

from fedids.errors import FedidsError
from fedids.streams import open_source
from fedids.traffic.live.bookmark import TAIL_BYTES, Bookmark, digest
from fedids.traffic.live.rotation import HEAD_BYTES, LogFile, inspect, is_rotated, skip_nuls
from fedids.traffic.readers.logs import LogParser
from fedids.traffic.records import Records

_BLOCK_BYTES = 1 << 22
_LONGEST_LINE = 1 << 22
_LOOK_NS = 10 * 10**9
"""While the log is missing or empty, its folders are searched this often."""
_log = logging.getLogger(__name__)


class Tail:
    """Reads one log, which need not exist yet, and moves `mark` on.

    Moves `mark` on as it reads. `is_at_end` says whether the last poll left nothing to read. There may be no log.
    """

    def __init__(self, log: Path, mark: Bookmark) -> None:
        self.mark, self.is_at_end = mark, False
        self.parser = LogParser(str(log))
        self.parser.parse(mark.header.encode() + b"\n")
        self.parser.opened_tunnels = mark.opened_tunnels
        self._log, self._files = log, ExitStack()
        self._stream: BufferedReader | None = None
        self._path, self._tail = log, b""
        self._looked_ns = 0
        self._looked_at: tuple[int, ...] | None = None
        self._unreadable: set[Path] = set()

    def poll(self) -> Records:
        """The records in the next few MB."""
        self.is_at_end = False
        if not self.mark.offset:
            self._choose_file()
        elif not self._stream:
            self._resume()
        block = self._read()
        # A writer that has begun the next file has finished this one, so look for that before the last read.
        if not block and self._stream and self.mark.offset and not self._is_live():
            if not self._has_next_file():
                self.is_at_end = True
            elif self._is_replaced():
                self._open(self._log)
            elif not (block := self._read()) and self._stream:
                self._finish_file()
        elif len(block) < _BLOCK_BYTES:
            self.is_at_end = self._is_live() or not (block or self.mark.offset or self._looked_at is None)
        return self._parse(block) if block else Records()

    def close(self) -> None:
        self._files.close()
        self._stream = None

    def _read(self) -> bytes:
        if not self._stream:
            return b""
        if not self._stream.seekable():
            return self._unpack(self._stream)
        if not self.mark.offset:
            return self._read_first(self._stream)
        # One read for both, since the file may be copied and truncated at any moment.
        block = os.pread(self._stream.fileno(), len(self._tail) + _BLOCK_BYTES, self.mark.offset - len(self._tail))
        if block.startswith(self._tail):
            return block[len(self._tail) :]
        self.close()
        return b""

    def _read_first(self, stream: BufferedReader) -> bytes:
        if stream.seekable():
            stream.seek(0)
        start = skip_nuls(stream)
        block = os.pread(stream.fileno(), _BLOCK_BYTES, start) if stream.seekable() else stream.read1(_BLOCK_BYTES)
        if block:
            self.mark.offset, self._tail = start, bytes(min(start, TAIL_BYTES))
        return block

    def _unpack(self, stream: BufferedReader) -> bytes:
        block = bytearray()
        try:
            if not self.mark.offset:
                block += self._read_first(stream)
            while len(block) < _BLOCK_BYTES and (part := stream.read1(_BLOCK_BYTES)):
                block += part
        except FedidsError as error:
            self.close()
            if not block and (file := inspect(self._path)) and not file.may_be_growing():
                _log.warning(f"{error} It was read as far as it goes.")
                self._finish_file()
        return bytes(block)

    def _parse(self, block: bytes) -> Records:
        mark, self._looked_at = self.mark, None
        # Truncating may cut a line in two. Any other file begins with a line of its own.
        joint = b"\n" if not mark.head and block.startswith((b"#", b'{"')) else b""
        # A machine that lost its power leaves NULs for what it had not yet written.
        text = block.replace(b"\0", b"").replace(b"\r", b"\n")
        whole, _, mark.unfinished = (mark.unfinished + joint + text).rpartition(b"\n")
        if len(mark.unfinished) > _LONGEST_LINE:
            mark.unfinished = b""
            self.parser.skipped["that are too long"] += 1
        said, records = len(self.parser.warnings), self.parser.parse(whole + b"\n")
        for problem in list(self.parser.warnings)[said:]:
            _log.warning(f"{self._log} {problem}")
        self._tail = (self._tail + block[-TAIL_BYTES:])[-TAIL_BYTES:]
        mark.offset, mark.head = mark.offset + len(block), (mark.head + block[:HEAD_BYTES])[:HEAD_BYTES]
        mark.tail_sha256, mark.header = digest(self._tail), self.parser.header
        if self._stream and self._is_live():
            mark.catch_up(os.fstat(self._stream.fileno()).st_mtime_ns)
        return records

    def _is_live(self) -> bool:
        """Whether the open file is the log itself."""
        with suppress(OSError):
            if self._stream and self._stream.seekable():
                return os.path.samestat(self._log.stat(), os.fstat(self._stream.fileno()))
        return False

    def _is_replaced(self) -> bool:
        """Whether the log is a new copy of the open file, as rsync leaves it."""
        live = inspect(self._log)
        if live and live.head and live.head.startswith(self.mark.head) and not self.mark.is_in_header():
            with suppress(FedidsError), open_source(self._log) as stream:
                return bool(self.mark.seek(stream))
        return False

    def _is_time_to_look(self) -> bool:
        version: tuple[int, ...] = ()
        with suppress(OSError):
            status = self._log.stat()
            version = status.st_ino, status.st_size, status.st_ctime_ns
        is_time = version != self._looked_at or abs(time.time_ns() - self._looked_ns) > _LOOK_NS
        self._looked_at = version
        return is_time

    def _pending(self) -> list[LogFile]:
        began_ns, recent = time.time_ns(), self.mark.recent(self._log, self._looked_ns)
        for file in recent:
            if file.head is None and is_rotated(file, self._log) and not file.may_be_growing():
                self._warn_unreadable(file.path)
        if not (files := [file for file in self.mark.pending(self._log, recent) if file.head != self.mark.head]):
            self._looked_ns = began_ns
        return files

    def _warn_unreadable(self, path: Path) -> None:
        if path not in self._unreadable:
            self._unreadable.add(path)
            _log.warning(f"{path} cannot be read, so its lines are not checked.")

    def _has_next_file(self) -> bool:
        if self._stream and not self._stream.seekable():
            return True
        return self._is_time_to_look() and bool(((live := inspect(self._log)) and live.head) or self._pending())

    def _choose_file(self) -> None:
        """The log may have been rotated again before any of it was read, so it is opened first and chosen last."""
        if not self._is_time_to_look():
            return
        if (live := inspect(self._log)) and live.head is None:
            self._warn_unreadable(self._log)
        elif live and not (self._stream and (not live.head or os.fstat(self._stream.fileno()).st_size)):
            self._open(self._log)
        if pending := self._pending():
            self._open(pending[0].path)
            self._looked_at = None

    def _resume(self) -> None:
        """Go to the mark, in whichever file holds it now, or wait for an archive that may."""
        mark, recent = self.mark, self.mark.recent(self._log)
        pending, is_growing = mark.pending(self._log, recent), False
        if pending and mark.is_in_header():
            mark.unfinished = b"" if b"\n" in mark.head else mark.unfinished.removesuffix(mark.head)
            self._leave_file()
            return
        for file in filter(None, (*pending, inspect(self._log), *recent)):
            if file.head is None:
                is_growing |= file.is_packed and file.may_be_growing()
            elif file.head.startswith(mark.head):
                try:
                    if (stream := self._open(file.path)) is None:
                        return  # It has just been rotated again.
                    if tail := mark.seek(stream):
                        self._tail, mark.head = tail, file.head[: mark.offset - file.start]
                        return
                except FedidsError:
                    is_growing |= file.may_be_growing()
        self.close()
        if is_growing:
            return
        # Lines that were written between the copying and the truncating are in no copy.
        if not mark.copies(recent):
            _log.warning(f"The file that {self._log} used to be is gone. Lines added to it since are not checked.")
            mark.unfinished = b""
        self._finish_file()

    def _open(self, path: Path) -> BufferedReader | None:
        self.close()
        with suppress(FedidsError):
            self._stream, self._path = self._files.enter_context(open_source(path)), path
        return self._stream

    def _finish_file(self) -> None:
        for head in (self.mark.head, *self.mark.copies(self.mark.recent(self._log))):
            self.mark.add_done(head)
        self._leave_file()

    def _leave_file(self) -> None:
        self.close()
        self.mark.offset, self.mark.head, self._tail, self._looked_at = 0, b"", b"", None

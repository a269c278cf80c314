"""A place in a log that survives a restart, and finding that place again after the log was rotated."""

import hashlib
import time
from io import BufferedReader
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from fedids.traffic.live.rotation import (
    DAY_NS,
    HEAD_BYTES,
    LogFile,
    identity,
    inspect,
    is_rotated,
    namesakes,
    oldest_first,
)
from fedids.traffic.readers.logs import LogParser, is_log

TAIL_BYTES = 1024

_ROUNDING_NS = 2 * 10**9
"""Some compressors and file systems round a file's time down."""
_SKIP_BYTES = 1 << 22


def digest(tail: bytes) -> str:
    return hashlib.sha256(tail[-TAIL_BYTES:]).hexdigest()


class SavedState(BaseModel):
    """A part of a sensor's state."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")


class Bookmark(SavedState):
    """How far a log has been read.

    The current file is read up to `offset`, which may be inside an `unfinished` line. It is recognised by its `head`
    and by a hash of its last bytes. Files that were last written before `modified_ns` have been read. So have those in
    `done`, which says when each was finished, and any later copy of them. `header` and `opened_tunnels` are what the
    parser knows.
    """

    offset: NonNegativeInt = 0
    head: bytes = b""
    tail_sha256: str = ""
    unfinished: bytes = b""
    header: str = ""
    opened_tunnels: set[str] = set()
    modified_ns: int
    done: dict[str, int] = {}

    @classmethod
    def at_start(cls, log: Path) -> Self:
        """The start of the log as it is now, or of the first one that appears."""
        file = inspect(log)
        mark = cls(modified_ns=file.status.st_mtime_ns if file else time.time_ns())
        mark.pass_over_older(log, 2**63)
        if file and file.head and b"\n" in file.head and not is_log(file.head):
            mark.header = _last_header(log)
        return mark

    def pass_over_older(self, log: Path, until_ns: int) -> None:
        """Take the files that were last written until then for done. Archives of them may yet be made."""
        for file in namesakes(log, self.modified_ns - DAY_NS):
            if file.head and file.status.st_mtime_ns <= until_ns:
                self.add_done(file.head)

    def add_done(self, head: bytes) -> None:
        self.done[identity(head)] = time.time_ns()

    def catch_up(self, modified_ns: int) -> None:
        """Note that the log itself is being read, and when it was last written."""
        self.modified_ns = modified_ns
        self.done = {name: done_ns for name, done_ns in self.done.items() if done_ns > modified_ns - DAY_NS}

    def recent(self, log: Path, looked_ns: int = 0) -> list[LogFile]:
        """Files named like the log that may hold this place or a later one. `looked_ns` is when none did."""
        return namesakes(log, self.modified_ns - _ROUNDING_NS, looked_ns)

    def pending(self, log: Path, recent: list[LogFile]) -> list[LogFile]:
        """The rotated files that are not done, oldest first. A copy is none of them until the log is truncated."""
        rotated = [file for file in recent if file.head and is_rotated(file, log)]
        files = oldest_first([file for file in rotated if identity(file.head or b"") not in self.done], log)
        live = inspect(log)
        return files[:-1] if files and live and live.head and live.head.startswith(files[-1].head or b"") else files

    def is_in_header(self) -> bool:
        """Whether no record was read from this file yet. A header alone does not tell one file from the next."""
        return 0 < len(self.head) < HEAD_BYTES and all(line.startswith(b"#") for line in self.head.split(b"\n")[:-1])

    def copies(self, recent: list[LogFile]) -> list[bytes]:
        """The heads of the files that hold this one, or an earlier state of it."""
        return [file.head for file in recent if file.head and self.head.startswith(file.head)]

    def seek(self, stream: BufferedReader) -> bytes | None:
        """Move a fresh stream to this place and return the bytes before it, or None if it is another file."""
        left, tail = self.offset, b""
        if stream.seekable():
            left -= stream.seek(max(0, self.offset - TAIL_BYTES))
        while left and (block := stream.read1(min(left, _SKIP_BYTES))):
            tail, left = (tail + block[-TAIL_BYTES:])[-TAIL_BYTES:], left - len(block)
        return tail if not left and digest(tail) == self.tail_sha256 else None


def _last_header(log: Path) -> str:
    """Zeek writes no new header after its log was truncated, so the one in force is in a copy."""
    for file in reversed(oldest_first([file for file in namesakes(log, 0) if is_rotated(file, log)], log)):
        parser = LogParser(str(file.path))
        parser.parse(file.head or b"")
        if parser.header:
            return parser.header
    return ""

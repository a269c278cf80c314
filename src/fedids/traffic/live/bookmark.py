"""A place in a log that survives a restart, and finding that place again after the log was rotated."""

import glob
import hashlib
import re
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from fedids.errors import FedidsError, validating
from fedids.files import write_atomically
from fedids.streams import open_source
from fedids.traffic.readers.logs import is_log

TAIL_BYTES = 1024
_LOOKBACK_BYTES = 1 << 22


def digest(tail: bytes) -> str:
    return hashlib.sha256(tail[-TAIL_BYTES:]).hexdigest()


class Bookmark(BaseModel):
    """Whole lines up to `offset` are done. The file is known by its bytes before that, whatever its name by now.

    Rotated files that were last written before `modified_ns` are done too.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    offset: NonNegativeInt
    tail_sha256: str
    modified_ns: int
    header: str

    @classmethod
    def load(cls, path: Path) -> Self | None:
        problem = f"{path} is not a resume point that this fedids can read"
        with suppress(FileNotFoundError), validating(problem, "Remove it to read the log from its start."):
            return cls.model_validate_json(path.read_bytes())
        return None

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json().encode())

    def seek(self, stream: BufferedReader) -> bytes | None:
        """Move a fresh stream to this place and return the last few MB before it, or None if it is another file."""
        left = self.offset
        if stream.seekable():
            left -= stream.seek(max(0, self.offset - _LOOKBACK_BYTES))
        before = b""
        while left and (block := stream.read(min(left, _LOOKBACK_BYTES))):
            before, left = (before + block)[-_LOOKBACK_BYTES:], left - len(block)
        return before if not left and digest(before) == self.tail_sha256 else None

    def find(self, log: Path) -> Path | None:
        """The file that holds this place now: the log itself, or a rotated and perhaps gzipped one."""
        if not self.offset:
            return None
        # Last come other names, such as conn.log.old, and times that a compressor has rounded down.
        for file in (*_rotated(log, self.modified_ns), log, *_namesakes(log, self.modified_ns - 2 * 10**9)):
            with suppress(FedidsError), open_source(file) as stream:
                if self.seek(stream) is not None:
                    return file
        return None

    def successor(self, log: Path) -> Path:
        """The file to read after this one. It is not `log` itself if that was rotated again in the meantime."""
        for file in _rotated(log, self.modified_ns + 1):
            with suppress(FedidsError), open_source(file) as stream:
                # A log that was truncated in place goes on without a header.
                is_readable = stream.peek() and is_log(self.header.encode() + b"\n" + stream.peek())
                if is_readable and (self.seek(stream) is None or stream.peek()):
                    return file
        return log


def _rotated(log: Path, since_ns: int) -> list[Path]:
    """Namesakes with a number or a date in the name: conn.log.1, conn.log-20260301.gz, conn.08:00:00-09:00:00.log."""
    stem, _, suffix = log.name.partition(".")
    numbered = re.compile(rf"{re.escape(stem)}(\.{re.escape(suffix)})?[-._]\d")
    return [file for file in _namesakes(log, since_ns) if numbered.match(file.name)]


def _namesakes(log: Path, since_ns: int) -> list[Path]:
    """Files named like `log` that were written since then, oldest first: beside it, or in ZeekControl's archive."""
    stem = log.name.partition(".")[0]
    folder = log.absolute().parent
    folders = [folder, *(folder.parent.glob("????-??-??") if folder.name == "current" else ())]
    times = {}
    for file in (file for folder in folders for file in folder.glob(f"{glob.escape(stem)}*")):
        with suppress(FileNotFoundError):  # Files come and go while they are being rotated.
            if file.is_file() and file != log.absolute():
                times[file] = file.stat().st_mtime_ns
    return sorted((file for file in times if times[file] >= since_ns), key=times.__getitem__)

"""The files that a log has been rotated into, known by their first bytes whatever their name or packing."""

import errno
import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from io import BufferedReader
from pathlib import Path

from fedids.errors import FedidsError
from fedids.streams import open_source

HEAD_BYTES = 4096
DAY_NS = 86_400 * 10**9
PATIENCE_S = 60.0
"""An archive that is cut off counts as still being written until it has not changed for this long."""

_PACKED = (".gz", ".zst", ".zstd", ".zip")
_DAY = "????-??-??"
_DATE_OR_TIME = r"\d{8}|\d{4}-\d\d|\d\d:\d\d|\d\d(?P<joint>[-._])\d\d(?P=joint)\d\d"
_OPENED = re.compile(r"(\d\d-\d\d-\d\d)\D(\d\d)\D(\d\d)\D(\d\d)")


@dataclass(frozen=True)
class LogFile:
    """A log or a rotated copy of it.

    `head` is the first bytes after any NULs, which end at `start`. It is None if they cannot be read, or not yet.
    """

    path: Path
    status: os.stat_result
    start: int = 0
    head: bytes | None = None

    @property
    def is_packed(self) -> bool:
        return self.path.suffix in _PACKED

    def may_be_growing(self) -> bool:
        return abs(time.time() - self.status.st_ctime) < PATIENCE_S


def identity(head: bytes) -> str:
    return hashlib.sha256(head).hexdigest()[:16]


def inspect(path: Path) -> LogFile | None:
    """None if there is no such file. Files come and go while they are being rotated."""
    with suppress(OSError):
        status = path.stat()
        if path.is_file():
            return LogFile(path, status, *_head(path, status.st_ino, status.st_size, status.st_ctime_ns))
    return None


@lru_cache(maxsize=2048)
def _head(path: Path, *_version: int) -> tuple[int, bytes | None]:
    with suppress(FedidsError), open_source(path) as stream:
        # An archive that has only just been begun lacks even the bytes that say how it is packed.
        if not (path.suffix in _PACKED and stream.seekable()):
            return skip_nuls(stream), stream.read(HEAD_BYTES)
    return 0, None


def skip_nuls(stream: BufferedReader) -> int:
    """Pass the NULs at the start of a stream, and count them.

    A writer whose log was truncated under it goes on where it was, behind a hole as long as all that it ever wrote.
    """
    skipped = 0
    if stream.seekable():
        try:
            skipped = stream.seek(0, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return stream.seek(0, os.SEEK_END)
    while (block := stream.peek()).startswith(b"\0"):
        skipped += len(stream.read(len(block) - len(block.lstrip(b"\0"))))
    return skipped


def namesakes(log: Path, since_ns: int, folders_since_ns: int = 0) -> list[LogFile]:
    """Files named like `log` that were written since then, beside it or in Zeek's archive, the plain ones first."""
    files = []
    for folder in _folders(log.absolute().parent, max(since_ns, folders_since_ns) - DAY_NS):
        with suppress(OSError):
            for entry in list(os.scandir(folder)):
                with suppress(OSError):
                    if entry.name.startswith(log.stem) and entry.stat().st_mtime_ns >= since_ns:
                        files.append(Path(entry))
    found = filter(None, (inspect(path) for path in files if path != log.absolute()))
    return sorted(found, key=lambda file: (file.is_packed, -file.status.st_size))


def is_rotated(file: LogFile, log: Path) -> bool:
    """True of conn.log.1, conn.log-20260301.gz and conn.08:00:00-09:00:00.log. conn-2.log is another logger's."""
    rest = file.path.name.removeprefix(log.stem)
    is_archived = file.path.parent.match(_DAY) and file.path.parent != log.absolute().parent and rest.startswith(".")
    return is_archived or bool(re.match(rf"{re.escape(log.suffix)}[-._]\d|[-._]+({_DATE_OR_TIME})", rest))


def oldest_first(files: list[LogFile], log: Path) -> list[LogFile]:
    """The first of each set of copies.

    An archive's own time is when the compressor finished, so the times in Zeek's names count for more.
    """
    copies: dict[bytes | None, list[LogFile]] = {}
    for file in files:
        copies.setdefault(file.head, []).append(file)
    opened = {
        head: min(filter(None, (_opened(file.path, log) for file in same)), default="") for head, same in copies.items()
    }
    is_zeeks = all(opened.values())

    def age(head: bytes | None) -> tuple[str, int, Path]:
        written_ns = min(file.status.st_mtime_ns for file in copies[head])
        return opened[head] if is_zeeks else "", written_ns, copies[head][0].path

    return [copies[head][0] for head in sorted(copies, key=age)]


def _opened(path: Path, log: Path) -> str:
    found = _OPENED.search(path.parent.name + path.name.removeprefix(log.stem))
    return "".join(found.groups()) if found else ""


def _folders(folder: Path, since_ns: int) -> Iterator[Path]:
    """ZeekControl links logs/current to spool/NODE, and keeps its archive in the dated folders of logs."""
    yield from (folder, folder / "log-queue")
    for current in dict.fromkeys((folder.parent / "current", folder.parent.parent / "logs" / "current")):
        with suppress(OSError):
            if current.samefile(folder):
                yield from (day for day in current.parent.glob(_DAY) if day.stat().st_mtime_ns >= since_ns)
                return

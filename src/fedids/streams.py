"""The bytes of an input, whether it is plain, gzipped, zipped or piped in."""

import gzip
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

from fedids.errors import FedidsError

_BUFFER_BYTES = 1 << 16
_GZIP, _ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
_OTHER_PACKING = {b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7-Zip", b"BZh91AY": "bzip2"}
# Folders, notes, and the hidden companion that macOS adds for every file.
_NOT_DATA = re.compile(r"/$|(^|/)(\.|readme|licen[cs]e)[^/]*$", re.IGNORECASE)
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)


@contextmanager
def open_source(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file, or standard input for "-", unpacking it as its first bytes require; its name does not matter."""
    with ExitStack() as stack:
        stream = cast(io.BufferedReader, sys.stdin.buffer) if str(path) == "-" else stack.enter_context(_open(path))
        start = stream.peek(8)
        if start.startswith(_GZIP):
            stream = _unpacked(stack.enter_context(gzip.GzipFile(fileobj=stream)), path)
        elif start.startswith(_ZIP):
            stream = _unpacked(_open_only_member(stream, path, stack), path)
        for magic, packing in _OTHER_PACKING.items():
            if start.startswith(magic):
                raise FedidsError(f"{path} is packed with {packing}. Unpack it first, or use gzip or zip.")
        yield stream


def _open(path: Path) -> io.BufferedReader:
    try:
        return io.BufferedReader(io.FileIO(path), _BUFFER_BYTES)
    except OSError as error:
        raise FedidsError(f"Cannot read {path}: {error.strerror}.") from error


def _open_only_member(stream: io.BufferedReader, path: Path, stack: ExitStack) -> io.BufferedIOBase:
    if not stream.seekable():
        raise FedidsError("A zip archive cannot be read from a pipe. Give its path instead.")
    try:
        archive = stack.enter_context(zipfile.ZipFile(stream))
        names = [name for name in archive.namelist() if not _NOT_DATA.search(name)]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise FedidsError(f"{path} is a spreadsheet or another office document. Save the table as CSV.")
        if len(names) != 1:
            raise FedidsError(f"{path} holds {len(names)} files, not one. Unpack it and name the files to read.")
        return cast(io.BufferedIOBase, stack.enter_context(archive.open(names[0])))
    except RuntimeError as error:
        raise FedidsError(f"{path} is encrypted or uses an unusual compression. Unpack it first.") from error
    except _DAMAGE as error:
        raise _damaged(path, error) from error


def _unpacked(packed: io.BufferedIOBase, path: Path) -> io.BufferedReader:
    return io.BufferedReader(_Unpacking(packed, path), _BUFFER_BYTES)


class _Unpacking(io.RawIOBase):
    """Damage shows only when a reader gets to it, so that is where it is reported."""

    def __init__(self, packed: io.BufferedIOBase, path: Path) -> None:
        self._packed, self._path = packed, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._packed.readinto1(buffer)
        except _DAMAGE as error:
            raise _damaged(self._path, error) from error


def _damaged(path: Path, error: Exception) -> FedidsError:
    return FedidsError(f"{path} is damaged or cut short ({error}). Copy or download it again.")

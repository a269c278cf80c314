"""The bytes of an input, whether it is plain, piped in, or packed with gzip, zstd or zip."""

import codecs
import gzip
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from fedids.errors import FedidsError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

WINDOWS_1252 = "fedids-windows-1252"
"""For `decode`'s `errors`: bytes that are no UTF-8 are read as Excel's plain CSV has them."""

_BUFFER_BYTES = 1 << 16
_GZIP, _ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_OTHER_PACKING = {
    rb"\x1f\x8b\x08": ("gzip", "gunzip"),
    rb"\x28\xb5\x2f\xfd": ("zstd", "unzstd"),
    rb"PK\x03\x04": ("zip", "unzip"),
    rb"\xfd7zXZ": ("xz", "unxz"),
    rb"\x5d\0\0..\xff{8}": ("lzma", "unlzma"),
    rb"BZh[1-9]1AY": ("bzip2", "bunzip2"),
    rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18": ("lz4", "lz4 -d"),
    rb"7z\xbc\xaf": ("7-Zip", "7z x"),
    rb"Rar!\x1a\x07": ("RAR", "unrar x"),
    rb".{257}ustar(\x0000|  \0)": ("tar", "tar -xf"),
    rb"LZIP\x01": ("lzip", "lzip -d"),
    rb"\x89LZO\0": ("lzop", "lzop -d"),
    rb"\x1f\x9d": ("compress", "uncompress"),
    rb"\xff\x06\0\0sNaPpY": ("Snappy", "snzip -d"),
    rb"MSCF\0{4}": ("Microsoft's cabinet format", "cabextract"),
}
_FLOW_FILES = {
    rb"\x0c\xa5[\x01-\x03]\0|\xa5\x0c\0[\x01-\x03]": (
        "nfdump's own",
        "Give what `TZ=UTC nfdump -r FILE -o json` prints",
    ),
    rb"\x83.{7}\xe5\x71\x2d\xcb": (
        "Argus' own",
        "Give what `ra -r FILE -n -u -c , -Z b -s +dur +sbytes +spkts` prints",
    ),
    rb"\0\x0a.{14}\0[\x02\x03]": ("the IPFIX", "Collect the flows with nfcapd, and give what `nfdump -o json` prints"),
}
# Folders, notes, and the hidden companion that macOS adds for every file.
_NOT_DATA = re.compile(r"/$|(^|/)(\.|readme|licen[cs]e)[^/]*$", re.IGNORECASE)
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, zstd.ZstdError)


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(WINDOWS_1252, _as_windows_1252)


@contextmanager
def open_source(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file, or standard input for "-", unpacking it as its first bytes require; its name does not matter."""
    with ExitStack() as stack:
        stream = cast(io.BufferedReader, sys.stdin.buffer) if str(path) == "-" else stack.enter_context(_open(path))
        start = stream.peek(8)
        if start.startswith(_GZIP):
            stream = _unpacked(stack.enter_context(gzip.GzipFile(fileobj=stream)), path)
        elif _ZSTD.match(start):
            stream = _unpacked(stack.enter_context(zstd.ZstdFile(stream)), path)
        elif start.startswith(_ZIP):
            stream = _unzipped(stream, path, stack)
        else:
            _check_format(start, path)
        yield stream


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader]:
    """The same, past the run of zeros that a log begins with when it is written to after `copytruncate`."""
    with open_source(path) as stream:
        if stream.peek().startswith(bytes(16)):
            while zeros := len(head := stream.peek()) - len(head.lstrip(b"\0")):
                stream.read(zeros)
            # A new buffer, so that a peek shows more than what was left of the old one.
            stream = io.BufferedReader(_Unpacking(stream, path, read_up_to(stream, _BUFFER_BYTES)), _BUFFER_BYTES)
        yield stream


def read_up_to(stream: io.BufferedReader, size: int) -> bytes:
    """So many bytes, or all that come before the end or the first damage."""
    data = bytearray()
    with suppress(FedidsError):
        while len(data) < size and (read := stream.read1(size - len(data))):
            data += read
    return bytes(data)


def _check_format(start: bytes, path: Path, within: str = "") -> None:
    for magic, (packing, command) in _OTHER_PACKING.items():
        if re.match(magic, start, re.DOTALL):
            raise FedidsError(f"{path} is packed with {packing}{within}. Unpack it first, with `{command}`.")
    for magic, (kind, fix) in _FLOW_FILES.items():
        if re.match(magic, start, re.DOTALL):
            raise FedidsError(f"{path} holds flows in {kind} binary format. {fix}.")


def _open(path: Path) -> io.BufferedReader:
    try:
        return io.BufferedReader(io.FileIO(path), _BUFFER_BYTES)
    except OSError as error:
        raise FedidsError(f"Cannot read {path}: {error.strerror}.") from error


def _unzipped(stream: io.BufferedReader, path: Path, stack: ExitStack) -> io.BufferedReader:
    """An archive's only file, or a workbook as it is."""
    if not stream.seekable():
        raise FedidsError("A zip archive cannot be read from a pipe. Give its path instead.")
    try:
        archive = stack.enter_context(zipfile.ZipFile(stream))
        names = [name for name in archive.namelist() if not _NOT_DATA.search(name)]
        if "xl/workbook.xml" in names:
            stream.seek(0)
            return stream
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise FedidsError(f"{path} is an office document, but no xlsx workbook. Save the table as CSV.")
        if len(names) != 1:
            raise FedidsError(f"{path} holds {len(names)} files, not one. Unpack it and name the files to read.")
        return _unpacked(cast(io.BufferedIOBase, stack.enter_context(archive.open(names[0]))), path)
    except RuntimeError as error:
        raise FedidsError(f"{path} is encrypted or uses an unusual compression. Unpack it first.") from error
    except _DAMAGE as error:
        raise _damaged(path, error) from error


def _unpacked(packed: io.BufferedIOBase, path: Path) -> io.BufferedReader:
    return io.BufferedReader(_Unpacking(packed, path), _BUFFER_BYTES)


class _Unpacking(io.RawIOBase):
    """Damage shows only when a reader gets to it, so that is where it is reported."""

    def __init__(self, packed: io.BufferedIOBase, path: Path, first: bytes = b"") -> None:
        self._first = io.BytesIO(first)
        self._packed, self._path, self._has_begun = packed, path, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._first.readinto(buffer) or self._packed.readinto1(buffer)
        except _DAMAGE as error:
            raise _damaged(self._path, error) from error
        if not self._has_begun:
            _check_format(bytes(buffer[:size]), self._path, ", and then packed again")
            self._has_begun = True
        return size


def _damaged(path: Path, error: Exception) -> FedidsError:
    return FedidsError(f"{path} is damaged or cut short ({error}). Copy or download it again.")

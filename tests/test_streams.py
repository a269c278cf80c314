import bz2
import gzip
import io
import lzma
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from fedids.errors import FedidsError
from fedids.streams import open_source, zstd

CONTENT = b"".join(b"%d,%d\n" % (row, row * row) for row in range(20_000))


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CONTENT)
    return buffer.getvalue()


def tarred():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("conn.log"))
    return buffer.getvalue()


def flipped(packed):
    return packed[:9000] + bytes([packed[9000] ^ 0xFF]) + packed[9001:]


def read(path):
    with open_source(path) as stream:
        assert stream.peek(4).startswith(b"0,0\n")
        return stream.read()


PACKED = {
    "plain": CONTENT,
    "gzip": gzip.compress(CONTENT),
    "joined gzip": gzip.compress(CONTENT[:999]) + gzip.compress(CONTENT[999:]),
    "zstd": zstd.compress(CONTENT),
    "zstd in frames": b"\x50\x2a\x4d\x18" + bytes(4) + zstd.compress(CONTENT[:999]) + zstd.compress(CONTENT[999:]),
    "zip": zipped("table"),
    "zip from macOS": zipped("README.txt", "folder/", "folder/table.csv", "__MACOSX/folder/._table.csv"),
}
BAD = {
    "cut gzip": (PACKED["gzip"][:9000], "damaged"),
    "changed gzip": (flipped(PACKED["gzip"]), "damaged"),
    "cut zip": (PACKED["zip"][:9000], "damaged"),
    "changed zip": (flipped(PACKED["zip"]), "damaged"),
    "empty zip": (zipped(), "holds 0 files"),
    "two files": (zipped("a.csv", "b.csv"), "holds 2 files"),
    "document": (zipped("[Content_Types].xml", "word/document.xml"), "office document"),
    "xz": (lzma.compress(b"a,b\n"), "packed with xz.*`unxz`"),
    "cut zstd": (PACKED["zstd"][:9000], "damaged"),
    "bzip2": (bz2.compress(b"a,b\n", 1), "packed with bzip2.*`bunzip2`"),
    "lz4": (b"\x04\x22\x4d\x18\x64\x40", "packed with lz4"),
    "7z": (b"7z\xbc\xaf\x27\x1c", "packed with 7-Zip"),
    "rar": (b"Rar!\x1a\x07\x01\x00", "packed with RAR"),
    "tar": (tarred(), "packed with tar.*`tar -xf`"),
    "tar in gzip": (gzip.compress(tarred()), "packed with tar"),
    "gzip twice": (gzip.compress(PACKED["gzip"]), "packed with gzip, and then packed again"),
    "nfcapd": (b"\x0c\xa5\x02\x00" + bytes(20), "nfdump's own binary format.*nfdump -r FILE -o json"),
    "argus": (b"\x83\x10\x00\x20" + bytes(4) + b"\xe5\x71\x2d\xcb", "Argus' own binary format.*ra -r FILE"),
}


@pytest.mark.parametrize("packing", PACKED)
def test_packing_is_known_by_content_not_by_name(tmp_path, packing):
    (tmp_path / "input.txt").write_bytes(PACKED[packing])
    assert read(tmp_path / "input.txt") == CONTENT


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_archive_is_named(tmp_path, fault):
    content, message = BAD[fault]
    (tmp_path / "input").write_bytes(content)
    with pytest.raises(FedidsError, match=f"input .*{message}"):
        read(tmp_path / "input")


def test_a_dash_is_standard_input_and_stays_open(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(PACKED["gzip"]))))
    assert read(Path("-")) == CONTENT
    assert not sys.stdin.closed


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(FedidsError, match=r"Cannot read .*absent: No such file"):
        read(tmp_path / "absent")

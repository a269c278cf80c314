"""The files of a folder, each of them once."""

import logging
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import takewhile, zip_longest
from pathlib import Path

from fedids.errors import FedidsError
from fedids.streams import open_input, read_up_to

_HEAD_BYTES, _BLOCK_BYTES = 1 << 12, 1 << 20
_log = logging.getLogger(__name__)


def files_in(folder: Path) -> list[Path]:
    """Those in it and below it that are neither hidden nor empty. Links are followed, but never to one place twice."""
    files, seen, waiting = [], set(), [folder]
    while waiting:
        path = waiting.pop()
        try:
            status = path.stat()
            if (place := (status.st_dev, status.st_ino or path.resolve())) in seen:
                continue
            seen.add(place)
            if path.is_dir() and not _leads_out(path, folder):
                waiting += sorted((entry for entry in path.iterdir() if entry.name[0] != "."), reverse=True)
            elif path.is_file() and status.st_size:
                files.append(path)
        except OSError as error:
            if path == folder:
                raise FedidsError(f"Cannot read {path}: {error.strerror}.") from error
            _log.warning(f"Left out: Cannot read {path}: {error.strerror}.")
    return files


def _leads_out(path: Path, folder: Path) -> bool:
    """A link to a folder above is a loop too, and would bring in all of the folder's neighbours."""
    return path.is_symlink() and path.resolve() in folder.resolve().parents


def without_copies(files: list[Path]) -> list[Path]:
    """Leave out each file whose content, once unpacked, is the same as another's or only its beginning."""
    heads, kept = {file: _head(file) for file in files}, list[Path]()
    # In this order a head comes right after those that begin with it. Of equals, a plain file is the largest.
    for file in sorted(files, key=lambda file: (heads[file], _size(file)), reverse=True):
        alike = list(takewhile(lambda other: heads[other].startswith(heads[file]), reversed(kept)))  # noqa: B023
        kept.append(file)
        for other in alike:
            if copy := _copy_among(other, file):
                kept.remove(copy)
                _log.info(
                    f"{copy} is a copy of {other if copy == file else file}, or of its beginning: it counts once."
                )
                break
    return sorted(kept)


def _copy_among(first: Path, second: Path) -> Path | None:
    with closing(_blocks(first)) as firsts, closing(_blocks(second)) as seconds:
        for one, other in zip_longest(firsts, seconds, fillvalue=b""):
            if one != other:
                return second if one.startswith(other) else first if other.startswith(one) else None
    return second


def _head(file: Path) -> bytes:
    with suppress(FedidsError), open_input(file) as stream:
        return read_up_to(stream, _HEAD_BYTES)
    return bytes(file)


def _size(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_size
    return 0


def _blocks(file: Path) -> Generator[bytes, None, None]:
    with suppress(FedidsError), open_input(file) as stream:
        while len(block := read_up_to(stream, _BLOCK_BYTES)) == _BLOCK_BYTES:
            yield block
        yield block

"""Reading settings, writing files that a crash cannot leave half written, locking a folder, and hashing source."""

import errno
import hashlib
import os
import secrets
import sys
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from fedids.errors import FedidsError

File = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes | Iterable[bytes], *, secret: bool = False) -> None:
    """Replace `path` in one step. A secret is readable by its owner alone from its first byte."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if secret else 0o666)) as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # and not the draft, or no file at all
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def sole_writer(folder: Path, going_on: str = "add --resume to the same command") -> Iterator[None]:
    """Hold an output folder, or fail at once if another run does. The lock ends with the process, however that ends.

    `going_on` says what to do after a full disk.
    """
    if folder.is_file():
        raise FedidsError(f"{folder} is a file, and a run needs a folder. Choose another --out.")
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = lock_folder(folder)
    except BlockingIOError:
        raise FedidsError(f"Another run is writing to {folder}. Wait for it to end, or choose another --out.") from None
    except OSError as error:
        raise FedidsError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        place = error.filename or folder
        raise FedidsError(f"Cannot write {place}: {error.strerror}. Make room, and then {going_on}.") from error
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # only if the run wrote nothing
        os.close(handle)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def lock_folder(folder: Path) -> int:
    """A handle that holds the folder until it is closed. Raises BlockingIOError if another does."""
    if sys.platform == "win32":  # where a folder cannot be locked
        return os.open(os.devnull, os.O_RDONLY)
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(handle)
        raise
    return handle


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file; a syntax error names its line."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise FedidsError(f"{path} is not valid TOML in UTF-8: {error}.") from error


@cache
def source_digest(folder: Path = Path(__file__).parent) -> str:
    """A hash of the Python and TOML files below a folder, by default this package, for caches of results."""
    digest = hashlib.sha256()
    for file in sorted(file for file in folder.rglob("*") if file.suffix in (".py", ".toml")):
        digest.update(file.relative_to(folder).as_posix().encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()

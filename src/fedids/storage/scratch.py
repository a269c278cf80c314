"""Where a command keeps its rows: in memory while they are few, and otherwise in private temporary files."""

import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Generic, Self, TypeVar

from fedids.errors import FedidsError
from fedids.files import lock_folder

MEMORY_BYTES = 256 << 20
_PREFIX = ".scratch-"

Batch = TypeVar("Batch")
OnDisk = TypeVar("OnDisk")


class NoRoomError(FedidsError):
    """Rows could not be written to disk."""


class Scratch:
    """Once a process holds `memory_bytes` of batches, all further ones go below `parent`. Without one, none does.

    Each process that needs it makes and locks a folder of its own. Entering and leaving remove the folders that no
    process holds, such as those that a killed one left.
    """

    def __init__(self, parent: Path | None = None, memory_bytes: int | None = None) -> None:
        self._parent = parent and parent.absolute()
        self._room = MEMORY_BYTES if memory_bytes is None else memory_bytes
        self._is_full = False
        self._own: tuple[Path, weakref.finalize[..., Any]] | None = None

    def __enter__(self) -> Self:
        self.clear()
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_own": None}

    def clear(self) -> None:
        """What this process has on disk can no longer be read afterwards."""
        if self._own:
            self._own[1]()
        self._own, self._is_full = None, False
        for folder in self._parent.glob(f"{_PREFIX}*") if self._parent else ():
            try:
                handle = lock_folder(folder)
            except OSError:
                continue
            shutil.rmtree(folder, ignore_errors=True)
            os.close(handle)

    def admits(self, batch: object, size: float) -> bool:
        """Whether a batch may stay in memory. If so, it takes up room for as long as it exists."""
        if self._parent is None or not size:
            return True
        self._is_full |= size > self._room
        if not self._is_full:
            self._room -= int(size)
            weakref.finalize(batch, self._release, int(size))
        return not self._is_full

    def new_file(self) -> "ScratchFile":
        if self._own is None:
            assert self._parent
            with writing_rows(self._parent):
                self._parent.mkdir(parents=True, exist_ok=True)
                folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=self._parent))
                self._own = folder, weakref.finalize(self, os.close, lock_folder(folder))
        return ScratchFile(self._own[0] / secrets.token_hex(8))

    def _release(self, size: int) -> None:
        self._room += size


class ScratchFile:
    """It is removed with this object. A copy in a worker only reads it, and no file stays open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        weakref.finalize(self, path.unlink, missing_ok=True)

    @contextmanager
    def appending(self) -> Iterator[BinaryIO]:
        with (
            writing_rows(self.path.parents[1]),
            open(self.path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
        ):
            yield file


class Spool(Generic[Batch, OnDisk]):
    """A growing list of batches. When one finds no room in memory, `write` moves them all to a file."""

    def __init__(self, scratch: Scratch, write: Callable[[ScratchFile, Batch], OnDisk]) -> None:
        self._scratch, self._write = scratch, write
        self._file: ScratchFile | None = None
        self._on_disk: list[OnDisk] = []
        self._in_memory: list[Batch] = []

    @property
    def batches(self) -> list[Batch | OnDisk]:
        return [*self._on_disk, *self._in_memory]

    def add(self, batch: Batch, size: float) -> None:
        self._in_memory.append(batch)
        if not self._scratch.admits(batch, size):
            self._file = self._file or self._scratch.new_file()
            self._on_disk += [self._write(self._file, held) for held in self._in_memory]
            self._in_memory = []


@contextmanager
def writing_rows(parent: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoRoomError(
            f"Cannot keep rows on disk in {parent}: {error.strerror}. Rows that do not fit in memory take about "
            "1 kB each there, until the work is done. Make room, or choose another folder. "
            "A run that has begun goes on with --resume."
        ) from error

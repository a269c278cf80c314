"""Something loaded from a file, and loaded again when the file changes."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from fedids.errors import FedidsError

Loaded = TypeVar("Loaded")
_log = logging.getLogger(__name__)


class Reloading(Generic[Loaded]):
    """A file's content, which `refresh` loads again if the file has changed.

    A file that is bad at the start is an error. One that goes bad later leaves the last good `value` in use.
    """

    def __init__(self, path: Path, load: Callable[[Path], Loaded]) -> None:
        self._path, self._load = path, load
        self._version = self._stat()
        self.value = load(path)
        self.modified = self._version[0]
        self.is_stale = False

    def refresh(self) -> None:
        if (version := self._stat()) == self._version:
            return
        self._version = version
        try:
            self.value = self._load(self._path)
        except (FedidsError, OSError) as error:
            self.is_stale = True
            _log.warning(f"The last good {self._path.name} stays in use. {error}")
        else:
            self.modified, self.is_stale = version[0], False
            _log.info(f"Reloaded {self._path}.")

    def _stat(self) -> tuple[float, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return (0,)
        return status.st_mtime, status.st_ctime_ns, status.st_size, status.st_ino

"""A site's record, on disk, of the task and the set of sites for which it opened each step."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedids.errors import validating


class Entry(BaseModel, frozen=True):
    """One step that a site has opened.

    `task` is a SHA-256 in hex, and `zeros` are the contributors that had nothing to add. Format 1 has neither.
    """

    format: Literal[1, 2] = 2
    run: str
    step: int
    contributors: tuple[str, ...]
    task: str | None = None
    zeros: tuple[str, ...] = ()


class Journal:
    """JSON lines, of which a step's last counts. Only offsets stay in memory, since a line names a whole fleet."""

    def __init__(self, path: Path, *, durable: bool = True) -> None:
        self._path, self._durable = path, durable
        self._offsets: dict[tuple[str, int], int] = {}
        self._end = self._lines = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._read_on()

    def recorded(self, run: str, step: int) -> Entry | None:
        """None if the step was never opened."""
        self._read_on()
        if (run, step) not in self._offsets:
            return None
        with self._path.open("rb") as file:
            file.seek(self._offsets[run, step])
            return Entry.model_validate_json(file.readline())

    def record(self, entry: Entry) -> None:
        """A durable journal returns only once the entry is on the disk. Any other survives all but a power cut."""
        line = entry.model_dump_json().encode()
        self._read_on()
        with self._path.open("ab") as file:
            if file.tell() > self._end:
                file.truncate(self._end)
            file.write(line + b"\n")
            if self._durable:
                file.flush()
                os.fsync(file.fileno())
        self._index(entry, line)

    def _read_on(self) -> None:
        if self._path.stat().st_size == self._end:
            return
        with self._path.open("rb") as file:
            file.seek(self._end)
            # What follows the last newline was cut short by a crash, before anything was signed.
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            damaged = f"{self._path} is damaged at line {self._lines + 1}"
            with validating(damaged, "Restore it, or delete it and resume no earlier run."):
                self._index(Entry.model_validate_json(line), line)

    def _index(self, entry: Entry, line: bytes) -> None:
        self._offsets[entry.run, entry.step] = self._end
        self._end += len(line) + 1
        self._lines += 1

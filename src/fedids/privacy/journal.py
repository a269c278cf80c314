"""A site's record, on disk, of the set of sites for which it opened each step."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedids.errors import validating


class _Entry(BaseModel):
    format: Literal[1] = 1
    run: str
    step: int
    contributors: tuple[str, ...]


class Journal:
    """One JSON line per step. Only the lines' offsets stay in memory, since a line names a whole fleet."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: dict[tuple[str, int], int] = {}
        self._end = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._read_on()

    def recorded(self, run: str, step: int) -> tuple[str, ...]:
        """The step's contributors, or nothing if it was never opened."""
        self._read_on()
        if (run, step) not in self._offsets:
            return ()
        with self._path.open("rb") as file:
            file.seek(self._offsets[run, step])
            return _Entry.model_validate_json(file.readline()).contributors

    def record(self, run: str, step: int, contributors: tuple[str, ...]) -> None:
        """Return only once the entry is on the disk."""
        entry = _Entry(run=run, step=step, contributors=contributors)
        self._read_on()
        with self._path.open("ab") as file:
            if file.tell() > self._end:
                file.truncate(self._end)
            file.write(entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def _read_on(self) -> None:
        if self._path.stat().st_size == self._end:
            return
        with self._path.open("rb") as file:
            file.seek(self._end)
            # What follows the last newline was cut short by a crash, before anything was signed.
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            damaged = f"{self._path} is damaged at line {len(self._offsets) + 1}"
            with validating(damaged, "Restore it, or delete it and resume no earlier run."):
                entry = _Entry.model_validate_json(line)
            self._offsets[entry.run, entry.step] = self._end
            self._end += len(line) + 1

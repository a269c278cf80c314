"""What a live sensor needs to go on after a restart, in one file that is replaced whole."""

import fcntl
import glob
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeInt

from fedids.errors import FedidsError, validating
from fedids.files import write_atomically
from fedids.traffic.live.bookmark import Bookmark, SavedState
from fedids.traffic.live.follow import MAIN, Place

_START_AGAIN = "Remove it to start again."
SAVE_S = 5.0

_WORK_PER_SAVE = 20
"""A large state is saved less often, so that saving takes at most a twentieth of the time."""
_log = logging.getLogger(__name__)


class State(SavedState):
    """What the state file holds.

    `place` is where a followed log has been read to, and `analysis` is what was made of the records before it. `output`
    holds the alerts that have yet to be summarised, and `unrecorded` what has yet to reach the site file.
    """

    format: Literal[2] = 2
    place: Place | None = None
    analysis: bytes = b""
    output: bytes = b""
    unrecorded: bytes = b""


class _Format1(SavedState):
    """A place in one log, and nothing else."""

    format: Literal[1] = 1
    offset: NonNegativeInt
    tail_sha256: str
    modified_ns: int
    header: str

    def migrated(self, log: Path) -> State:
        mark = Bookmark(**self.model_dump(exclude={"format"}))
        mark.pass_over_older(log, self.modified_ns)
        return State(place=Place(bookmarks={MAIN: mark}))


class StateFile:
    """The state of the sensor that follows `log`, or of one on an interface. No other sensor may use it meanwhile.

    `is_kept` is false while the file cannot be written, which is a warning and no error.
    """

    def __init__(self, path: Path, log: Path | None = None) -> None:
        self.path, self.is_kept = path, True
        self._target = path.resolve()
        self._lock: int | None = None
        self.saved, self._due = State(), 0.0
        try:
            self._claim()
        except OSError as error:
            self._do_without(error)
        try:
            if os.path.isfile(path) and (self.is_kept or os.access(path, os.R_OK)):  # noqa: PTH113 (never raises)
                self.saved = self._load(log)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    @contextmanager
    def restoring(self) -> Iterator[State]:
        """The saved state, with this file's name added to any complaint about it."""
        try:
            yield self.saved
        except FedidsError as error:
            raise FedidsError(f"{self.path} cannot be used. {str(error).rstrip('.')}. {_START_AGAIN}") from error

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, snapshot: Callable[[], State]) -> None:
        if self._lock is None:
            return
        began = time.monotonic()
        try:
            write_atomically(self._target, snapshot().model_dump_json().encode(), secret=True)
        except OSError as error:
            self._do_without(error)
        else:
            if not self.is_kept:
                _log.info(f"The sensor's state is kept in {self.path} again.")
            self.is_kept = True
        self._due = began + max(SAVE_S, _WORK_PER_SAVE * (time.monotonic() - began))

    def _claim(self) -> None:
        """The lock is on a file of its own, since the state's is replaced. The kernel lifts it when the sensor dies."""
        target = self._target
        if target.exists() and not target.is_file():
            raise FedidsError(f"{self.path} is no ordinary file, so it cannot hold the sensor's state. Name another.")
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(target.with_name(f".{target.name}.lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise FedidsError(
                f"Another sensor keeps its state in {self.path}. Stop it, or give this one its own with --state."
            ) from None
        self._lock = lock
        for draft in target.parent.glob(f".{glob.escape(target.name)}.????????.part"):
            draft.unlink()  # Left by a sensor that was killed while it saved.

    def _load(self, log: Path | None) -> State:
        content, version = self.path.read_bytes(), None
        with suppress(ValueError, AttributeError, RecursionError):
            version = json.loads(content).get("format")
        if isinstance(version, int) and version > State().format:
            raise FedidsError(f"{self.path} is the state of a later fedids. Upgrade, or remove it to start again.")
        with validating(f"{self.path} is not a sensor's state that this fedids can read", _START_AGAIN):
            state = (State if version == State().format else _Format1).model_validate_json(content)
        if isinstance(state, _Format1) and log:
            return state.migrated(log)
        if isinstance(state, State) and (state.place is None) == (log is None):
            return state
        other = "captures on an interface" if log else "follows a log"
        raise FedidsError(f"{self.path} is the state of a sensor that {other}. Give this one its own with --state.")

    def _do_without(self, error: OSError) -> None:
        if self.is_kept:
            _log.warning(
                f"Cannot write {self.path}: {error.strerror}. The sensor runs without keeping its state, so a restart "
                "loses its evidence and may repeat alerts. Give --state a file that can be written."
            )
        self.is_kept = False

"""Finding a site's file, and reading and changing the habits in it."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path

import polars as pl

from fedids.errors import FedidsError
from fedids.files import File
from fedids.site.changes import drop_learned, with_accepted
from fedids.site.database import WAIT_S, BusyError, insert, reading, select, writing
from fedids.site.habits import TABLES, Habits
from fedids.site.retracted import retracted, without
from fedids.text import listed

SITE_FILE, SITES_FOLDER = "site.db", "sites"
"""A kit holds one site file, and a run's folder one for each site."""

_SETTINGS = [setting.name for setting in fields(Habits) if setting.name != "tables"]
_log = logging.getLogger(__name__)


def site_files(folder: Path) -> list[Path]:
    """The site files of a kit or of a run's folder."""
    return [folder / SITE_FILE] if (folder / SITE_FILE).is_file() else sorted((folder / SITES_FOLDER).glob("*.db"))


def beside(path: Path) -> list[Path]:
    """The site files of the run that this one is part of, if it is."""
    return sorted(path.parent.glob("*.db")) if path.parent.name == SITES_FOLDER else []


def site_path(site: File) -> Path:
    """The site file, given it, a kit, or a run's folder with one site."""
    path = Path(site)
    if not path.is_dir():
        return path
    files = site_files(path)
    if len(files) > 1:
        raise FedidsError(f"{path} has {len(files):,} sites. Give one's file, such as {files[0]}.")
    if not files and not (path / "kit.json").exists():
        raise FedidsError(f"{path} holds no site file. Give a file's name, such as {path / SITE_FILE}.")
    return files[0] if files else path / SITE_FILE


def named(site: File, files: list[Path]) -> Path:
    """The one of a run's files that has this name, or else what `site_path` gives."""
    by_name = {path.stem: path for path in files}
    if str(site) not in by_name and not Path(site).exists():
        names = f" The run's sites are {listed(by_name)}." if files else ""
        raise FedidsError(f"There is no site {site}. Make its file with `fedids learn`.{names}")
    return by_name.get(str(site)) or site_path(site)


def load(path: Path, wait_s: float = WAIT_S) -> Habits:
    """An empty file is a site that has learned nothing yet."""
    with reading(path, wait_s) as database:
        settings = {name: json.loads(value) for name, value in database.execute("SELECT name, value FROM settings")}
        tables = {name: select(database, table.schema, name) for name, table in TABLES.items()}
        forgotten = retracted(database)
    if not settings:
        return Habits(_name(path))
    settings["networks"] = tuple(settings["networks"])
    return without(Habits(**settings, tables=tables), forgotten)


def load_to_show(path: Path) -> Habits:
    """The habits, and the devices and conversations that the user has accepted."""
    habits = load(path)
    with reading(path) as database:
        return with_accepted(database, habits)


def networks(path: Path) -> tuple[str, ...]:
    """The local networks alone."""
    with reading(path) as database:
        setting = database.execute("SELECT value FROM settings WHERE name = 'networks'").fetchone()
    return tuple(json.loads(setting[0])) if setting else Habits.networks


def update(path: Path, change: Callable[[Habits], Habits], *, waits: bool = True) -> Habits:
    """Make a site file, or change its habits. A `change` that fails leaves all as it was.

    If another process is changing the habits, this one `waits` its turn or else raises `BusyError`. Incidents and
    verdicts can be written meanwhile.
    """
    with _sole_learner(path, waits=waits):
        habits = change(load(path) if path.exists() else Habits(_name(path)))
        if not path.exists():
            os.close(_open_or_create(path))
        values = [json.dumps(getattr(habits, name)) for name in _SETTINGS]
        with writing(path, "habits") as database:
            for name, rows in {"settings": pl.DataFrame({"name": _SETTINGS, "value": values}), **habits.tables}.items():
                database.execute(f"DELETE FROM {name}")
                insert(database, name, rows)
            drop_learned(database, habits)
    return habits


@contextmanager
def _sole_learner(path: Path, *, waits: bool) -> Iterator[None]:
    """The lock is on a file beside the site's, and the kernel lifts it if its holder dies."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    while True:
        with open(_open_or_create(lock), "rb") as held:
            try:
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not waits:
                    raise BusyError(f"Another process is learning into {path}.") from None
                _log.info(f"Waiting for another process that is learning into {path}.")
                fcntl.flock(held, fcntl.LOCK_EX)
            if os.fstat(held.fileno()).st_nlink:  # Or the one who held it has removed it.
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock.unlink()
                return


def _open_or_create(path: Path) -> int:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise FedidsError(
            f"Cannot write to {path.parent}: {error.strerror}. To learn, a site file must be in a folder that can be "
            "written to."
        ) from error


def _name(path: Path) -> str:
    return path.parent.resolve().name if path.name == SITE_FILE else path.stem

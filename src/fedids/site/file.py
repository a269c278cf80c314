"""The site file on disk: SQLite, with a version, and changed in one transaction or not at all."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path

import polars as pl

from fedids.errors import FedidsError
from fedids.files import File
from fedids.site.habits import TABLES, Habits

FORMAT = 1
SITE_FILE, SITES_FOLDER = "site.db", "sites"
"""A kit holds one site file, and a run's folder one for each site."""

_APPLICATION_ID = int.from_bytes(b"fids")
_SETTINGS = [setting.name for setting in fields(Habits) if setting.name != "tables"]
_WAIT_S = 600


def site_files(folder: Path) -> list[Path]:
    """Those of a kit or a run."""
    return [folder / SITE_FILE] if (folder / SITE_FILE).is_file() else sorted((folder / SITES_FOLDER).glob("*.db"))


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


def load(path: Path) -> Habits:
    """An empty file is a site that has learned nothing yet."""
    if not path.is_file():
        raise FedidsError(f"There is no site file {path}. Make one with `fedids learn`.")
    with _transaction(path, "BEGIN") as database:
        return _read(database, path)


def update(path: Path, change: Callable[[Habits], Habits]) -> Habits:
    """Make or change a site file. Another writer waits its turn, and a `change` that fails leaves all as it was."""
    is_new = not path.exists()
    if is_new:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o666))
    try:
        with _transaction(path, "BEGIN IMMEDIATE") as database:
            habits = change(_read(database, path))
            _write(database, habits)
    except BaseException:
        if is_new and not path.stat().st_size:
            path.unlink()
        raise
    return habits


@contextmanager
def _transaction(path: Path, begin: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, _WAIT_S, isolation_level=None)) as database, database:
            database.execute(begin)
            yield database
    except sqlite3.OperationalError as error:
        raise FedidsError(f"The site file {path} cannot be used: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise FedidsError(f"{path} is damaged or is not a site file ({error}).") from error


def _read(database: sqlite3.Connection, path: Path) -> Habits:
    if not database.execute("SELECT 1 FROM sqlite_schema").fetchone():
        return Habits(path.parent.resolve().name if path.name == SITE_FILE else path.stem)
    [application], [version] = (
        database.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
    )
    if application != _APPLICATION_ID:
        raise FedidsError(f"{path} is a database of some other program, not a site file.")
    if version > FORMAT:
        raise FedidsError(f"{path} has site format {version}, and this fedids reads {FORMAT}. Upgrade fedids.")
    settings = {name: json.loads(value) for name, value in database.execute("SELECT name, value FROM settings")}
    tables = {
        name: pl.DataFrame(
            database.execute(f"SELECT {', '.join(table.schema)} FROM {name}").fetchall(), table.schema, orient="row"
        )
        for name, table in TABLES.items()
    }
    settings["networks"] = tuple(settings["networks"])
    return Habits(**settings, tables=tables)


def _write(database: sqlite3.Connection, habits: Habits) -> None:
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {FORMAT}")
    settings = pl.DataFrame({"name": _SETTINGS, "value": [json.dumps(getattr(habits, name)) for name in _SETTINGS]})
    for name, rows in {"settings": settings, **habits.tables}.items():
        database.execute(f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(rows.columns)})")
        database.execute(f"DELETE FROM {name}")
        database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * rows.width)})", rows.iter_rows())

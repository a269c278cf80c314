"""Finding a site's file, and reading and changing the habits in it."""

import json
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

import polars as pl

from fedids.errors import FedidsError
from fedids.files import File
from fedids.site.database import WAIT_S, insert, reading, select, sole_learner, writing
from fedids.site.habits import TABLES, Habits

SITE_FILE, SITES_FOLDER = "site.db", "sites"
"""A kit holds one site file, and a run's folder one for each site."""

_SETTINGS = [setting.name for setting in fields(Habits) if setting.name != "tables"]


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


def load(path: Path, wait_s: float = WAIT_S) -> Habits:
    """An empty file is a site that has learned nothing yet."""
    with reading(path, wait_s) as database:
        settings = {name: json.loads(value) for name, value in database.execute("SELECT name, value FROM settings")}
        tables = {name: select(database, table.schema, name) for name, table in TABLES.items()}
    if not settings:
        return Habits(_name(path))
    settings["networks"] = tuple(settings["networks"])
    return Habits(**settings, tables=tables)


def update(path: Path, change: Callable[[Habits], Habits], wait_s: float = WAIT_S) -> Habits:
    """Make a site file or change its habits. A `change` that fails leaves all as it was.

    Another who changes the habits waits for `wait_s`, while incidents and verdicts are written as ever.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with sole_learner(path, wait_s):
        habits = change(load(path) if path.exists() else Habits(_name(path)))
        if not path.exists():
            os.close(os.open(path, os.O_CREAT, 0o666))
        values = [json.dumps(getattr(habits, name)) for name in _SETTINGS]
        with writing(path, "habits") as database:
            for name, rows in {"settings": pl.DataFrame({"name": _SETTINGS, "value": values}), **habits.tables}.items():
                database.execute(f"DELETE FROM {name}")
                insert(database, name, rows)
    return habits


def _name(path: Path) -> str:
    return path.parent.resolve().name if path.name == SITE_FILE else path.stem

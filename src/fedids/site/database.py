"""The site file as a database that several processes share.

It keeps SQLite's rollback journal, so that it is one file which can be copied, or read from a read-only disk. A writer
then holds up readers while it commits, and so no transaction may span any long work.
"""

import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from fedids.errors import FedidsError
from fedids.site.tables import STATEMENTS

FORMAT = 1
WAIT_S, BRIEF_WAIT_S = 600.0, 0.25
"""How long a command waits for its turn, and how long a live sensor does before it goes on with the traffic."""

Database = sqlite3.Connection
_APPLICATION_ID = int.from_bytes(b"fids")


class BusyError(FedidsError):
    """Another process holds the site file."""


class Revisions(NamedTuple):
    """Tokens by which a reader tells what has changed.

    Each gets a new random text after a write: `any` after every one, `habits` after one to the habits, and `verdicts`
    after one to what a user has decided.
    """

    any: str = ""
    habits: str = ""
    verdicts: str = ""


@contextmanager
def reading(path: Path, wait_s: float = WAIT_S) -> Iterator[Database]:
    """One consistent view of the file. An empty file reads as one with empty tables."""
    with _transaction(path, "BEGIN", wait_s) as database:
        for statement in _missing(database):
            database.execute(statement.replace("CREATE TABLE", "CREATE TEMP TABLE"))
        yield database


@contextmanager
def writing(path: Path, revises: Literal["habits", "verdicts"] | None, wait_s: float = WAIT_S) -> Iterator[Database]:
    """All of the writes are made, or none."""
    with _transaction(path, "BEGIN IMMEDIATE", wait_s) as database:
        if missing := _missing(database):
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT}")
            for statement in missing:
                database.execute(statement)
        yield database
        revise(database, "any")
        if revises:
            revise(database, revises)


def revise(database: Database, part: Literal["any", "habits", "verdicts"]) -> None:
    database.execute("REPLACE INTO revisions VALUES (?, ?)", (part, secrets.token_hex(8)))


def revisions(path: Path, wait_s: float = WAIT_S) -> Revisions:
    with reading(path, wait_s) as database:
        return Revisions(**dict(database.execute("SELECT name, token FROM revisions")))


def select(database: Database, schema: pl.Schema, rest: str, values: Sequence[object] = ()) -> pl.DataFrame:
    """The schema's columns from the `rest` of a query."""
    rows = database.execute(f"SELECT {', '.join(schema)} FROM {rest}", values).fetchall()
    stored = {name: pl.Int8 if dtype == pl.Boolean else dtype for name, dtype in schema.items()}
    return pl.DataFrame(rows, stored, orient="row").cast(schema)


def insert(database: Database, table: str, rows: pl.DataFrame) -> None:
    """A row whose key is there already is passed over."""
    statement = f"INSERT OR IGNORE INTO {table} ({', '.join(rows.columns)}) VALUES ({', '.join('?' * rows.width)})"
    database.executemany(statement, rows.iter_rows())


@contextmanager
def _transaction(path: Path, begin: str, wait_s: float) -> Iterator[Database]:
    if not path.is_file():
        raise FedidsError(f"There is no site file {path}. Make one with `fedids learn`.")
    try:
        with closing(sqlite3.connect(path, timeout=wait_s, isolation_level=None)) as database, database:
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("PRAGMA cache_spill = OFF")  # or a large write would shut readers out before it commits
            database.execute(begin)
            _check(database, path)
            yield database
    except sqlite3.OperationalError as error:
        problem = BusyError if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else FedidsError
        raise problem(f"The site file {path} cannot be used: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise FedidsError(f"{path} is damaged or is not a site file ({error}).") from error


def _check(database: Database, path: Path) -> None:
    if not database.execute("SELECT 1 FROM sqlite_schema").fetchone():
        return
    [application], [version] = (
        database.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
    )
    if application != _APPLICATION_ID:
        raise FedidsError(f"{path} is a database of some other program, not a site file.")
    if version > FORMAT:
        raise FedidsError(f"{path} has site format {version}, and this fedids reads {FORMAT}. Upgrade fedids.")


def _missing(database: Database) -> list[str]:
    present = {name for [name] in database.execute("SELECT name FROM sqlite_schema")}
    return [statement for name, statement in STATEMENTS.items() if name not in present]

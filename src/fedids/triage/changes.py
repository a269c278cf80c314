"""A site's changes, and accepting them. One that is accepted is not listed again, and nothing else follows from it."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fedids.detection.findings import Finding
from fedids.errors import FedidsError
from fedids.site.database import Database, reading, writing
from fedids.text import listed

MOST_PENDING = 10_000


@dataclass(frozen=True)
class Change:
    """Something new that looks harmless, with the time at which it was `accepted`, if it was."""

    key: str
    finding: Finding
    accepted: datetime | None


def pending(path: Path, limit: int = -1, offset: int = 0, *, accepted: bool = False) -> list[Change]:
    """The changes that wait for review, or else those that were accepted, the newest first."""
    query = f"SELECT key, finding, accepted FROM changes WHERE {_being(accepted)} ORDER BY time DESC LIMIT ? OFFSET ?"
    with reading(path) as database:
        rows = database.execute(query, (limit, offset)).fetchall()
    return [Change(key, _finding(text), when and datetime.fromtimestamp(when, UTC)) for key, text, when in rows]


def count(path: Path, *, accepted: bool = False) -> int:
    with reading(path) as database:
        return int(database.execute(f"SELECT count(*) FROM changes WHERE {_being(accepted)}").fetchone()[0])


def accept(path: Path, keys: Iterable[str]) -> None:
    """All of them or, if one is unknown, none."""
    _set_accepted(path, keys, time.time())


def withdraw(path: Path, keys: Iterable[str]) -> None:
    """Put accepted changes back among those that wait."""
    _set_accepted(path, keys, None)


def accepted_keys(database: Database) -> frozenset[str]:
    return frozenset(key for [key] in database.execute("SELECT key FROM changes WHERE accepted IS NOT NULL"))


def record(database: Database, changes: Mapping[str, Finding]) -> None:
    """Each is kept as it was first seen. Past the limit, the oldest that wait are dropped."""
    rows = [(key, change.start, json.dumps(change._asdict())) for key, change in changes.items()]
    database.executemany("INSERT OR IGNORE INTO changes VALUES (?, ?, NULL, ?)", rows)
    oldest = "SELECT key FROM changes WHERE accepted IS NULL ORDER BY time DESC LIMIT -1 OFFSET ?"
    database.execute(f"DELETE FROM changes WHERE key IN ({oldest})", [MOST_PENDING])


def _finding(text: str) -> Finding:
    return Finding(**{name: value for name, value in json.loads(text).items() if name in Finding._fields})


def _being(accepted: bool) -> str:
    return "accepted IS NOT NULL" if accepted else "accepted IS NULL"


def _set_accepted(path: Path, keys: Iterable[str], when: float | None) -> None:
    with writing(path, "verdicts") as database:
        for key in keys:
            values = (when, key.encode(errors="replace").decode())
            if not database.execute("UPDATE changes SET accepted = ? WHERE key = ?", values).rowcount:
                raise FedidsError(f"{listed([key])} is no change of this site, so nothing was done.")

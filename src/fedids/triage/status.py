"""What each live sensor of a site last said of itself."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from fedids.errors import validating
from fedids.site.database import Database, reading

_MOST_SENSORS = 20


@dataclass(frozen=True)
class SensorStatus:
    """A live sensor's report on itself.

    A sensor writes this every minute, so one whose `time` is older has died, unless it says that it `has_stopped`.

    `counts` are totals since it started, and `minutes` the same for each of its last 60 minutes, the latest last.
    `learning_until` is by the traffic's clock.
    """

    source: str
    time: datetime
    started: datetime
    has_stopped: bool
    counts: dict[str, int]
    minutes: list[dict[str, int]]
    warnings: list[str]
    model_path: str
    model_sha256: str
    model_age_s: float
    budget: float
    learning_until: datetime | None


def sensors(path: Path) -> list[SensorStatus]:
    """The latest to report comes first."""
    with reading(path) as database, validating(f"A sensor's status in {path} is damaged"):
        return [_json().validate_json(text) for [text] in database.execute("SELECT status FROM sensors ORDER BY -time")]


def record(database: Database, status: SensorStatus) -> None:
    row = status.source, status.time.timestamp(), _json().dump_json(status).decode()
    database.execute("REPLACE INTO sensors VALUES (?, ?, ?)", row)
    latest = "SELECT source FROM sensors ORDER BY -time LIMIT ?"
    database.execute(f"DELETE FROM sensors WHERE source NOT IN ({latest})", [_MOST_SENSORS])


@cache
def _json() -> TypeAdapter[SensorStatus]:
    return TypeAdapter(SensorStatus)

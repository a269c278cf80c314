"""Reading a site's incidents: the queue with its filters, and all that is kept of one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Literal

import polars as pl
from pydantic import ConfigDict, TypeAdapter

from fedids.detection.findings import Kind
from fedids.errors import FedidsError, validating
from fedids.incidents.gravity import SEVERITIES, Severity
from fedids.incidents.incident import Incident
from fedids.site.database import Database, reading, select
from fedids.site.tables import JUDGED_FLOW_COLUMNS
from fedids.text import listed
from fedids.traffic.records import COMMAND_COLUMNS

Verdict = Literal["unreviewed", "attack", "harmless"]
Order = Literal["newest", "gravest", "oldest"]

_ORDERS = {"newest": "last DESC", "gravest": "severity DESC, last DESC", "oldest": "last"}
_SHORTEST_ID = 4
_NAMED = """
    SELECT device FROM device_notes WHERE instr(lower(name), :text)
    UNION SELECT ip FROM addresses JOIN device_notes USING (device) WHERE instr(lower(name), :text)
    UNION SELECT ip FROM names WHERE instr(lower(name), :text)"""
_TESTS = {
    "verdict": "verdict = :verdict",
    "severity": "severity = :severity",
    "kind": "kind = :kind",
    "hosts": "id IN (SELECT incident FROM hosts WHERE address IN (SELECT value FROM json_each(:hosts)))",
    "text": f"""(instr(words, :text) OR id IN (
        SELECT incident FROM verdicts WHERE instr(lower(note || ' ' || coalesce(class_name, '')), :text)
        UNION SELECT incident FROM hosts WHERE address IN ({_NAMED})))""",
}


@dataclass(frozen=True)
class Review:
    """A verdict as it was given. One that is "unreviewed" took the verdict before it back."""

    verdict: Verdict
    time: datetime
    note: str
    class_name: str | None


@dataclass(frozen=True)
class Entry:
    """An incident as it last stood, with the verdict that holds, if any."""

    incident: Incident
    review: Review | None

    @property
    def verdict(self) -> Verdict:
        return self.review.verdict if self.review else "unreviewed"


@dataclass(frozen=True)
class Filter:
    """Which incidents to list.

    `hosts` are addresses, of which one must be the incident's host or among its chief peers.

    `text` is looked for in an incident's id, title, addresses, ports, notes and the names of its devices.
    """

    verdict: Verdict | None = None
    severity: Severity | None = None
    kind: Kind | None = None
    hosts: Sequence[str] = ()
    text: str = ""

    def sql(self) -> tuple[str, dict[str, object]]:
        values: dict[str, object] = {
            "verdict": self.verdict,
            "severity": self.severity and SEVERITIES.index(self.severity),
            "kind": self.kind,
            "hosts": json.dumps(list(self.hosts)) if self.hosts else None,
            "text": self.text.strip().encode(errors="replace").lower().decode() or None,  # as SQLite's lower() does
        }
        return " AND ".join(_TESTS[name] for name, value in values.items() if value is not None) or "1", values


def search(
    path: Path, wanted: Filter | None = None, order: Order = "newest", limit: int = -1, offset: int = 0
) -> list[Entry]:
    where, values = (wanted or Filter()).sql()
    query = f"SELECT id FROM incidents WHERE {where} ORDER BY {_ORDERS[order]} LIMIT :limit OFFSET :offset"
    with reading(path) as database:
        found = database.execute(query, values | {"limit": limit, "offset": offset}).fetchall()
        return [read_entry(database, incident) for [incident] in found]


def count(path: Path, wanted: Filter | None = None) -> int:
    where, values = (wanted or Filter()).sql()
    with reading(path) as database:
        return int(database.execute(f"SELECT count(*) FROM incidents WHERE {where}", values).fetchone()[0])


def counts(path: Path) -> dict[tuple[Verdict, Severity], int]:
    with reading(path) as database:
        rows = database.execute("SELECT verdict, severity, count(*) FROM incidents GROUP BY 1, 2")
        return {(verdict, SEVERITIES[severity]): number for verdict, severity, number in rows}


def unreviewed_by_host(path: Path) -> dict[str, int]:
    with reading(path) as database:
        return dict(database.execute("SELECT host, count(*) FROM incidents WHERE verdict = 'unreviewed' GROUP BY host"))


def entry(path: Path, incident: str) -> Entry:
    with reading(path) as database:
        return read_entry(database, find(database, incident))


def history(path: Path, incident: str) -> list[Review]:
    """Every verdict that an incident has had, the earliest first."""
    with reading(path) as database:
        return _reviews(database, find(database, incident))


def flows(path: Path, incident: str) -> pl.DataFrame:
    """A sample of an incident's flows, with the model's `verdict` and `score`."""
    return _sample(path, incident, "incident_flows", JUDGED_FLOW_COLUMNS).sort("start")


def commands(path: Path, incident: str) -> pl.DataFrame:
    """A sample of an incident's commands."""
    return _sample(path, incident, "incident_commands", COMMAND_COLUMNS).sort("time")


def find(database: Database, start: str) -> str:
    """The id that begins so."""
    start = start.strip().lower()
    found = []
    if len(start) >= _SHORTEST_ID and start.isascii():
        query = "SELECT id FROM incidents WHERE id BETWEEN ? AND ? LIMIT 9"
        found = [incident for [incident] in database.execute(query, (start, f"{start}~"))]
    if len(found) != 1:
        problem = f"could be any of {listed(found)}" if found else "is no incident of this site"
        raise FedidsError(f"{listed([start])} {problem}. `fedids incidents` lists their ids.")
    return str(found[0])


def read_entry(database: Database, incident: str) -> Entry:
    query = "SELECT report, severity, verdict FROM incidents JOIN reports ON incident = id WHERE id = ?"
    report, severity, verdict = database.execute(query, [incident]).fetchone()
    with validating(f"Incident {incident} in the site file is damaged"):
        stored = replace(incident_json().validate_json(report)[0], severity=SEVERITIES[severity])
    return Entry(stored, None if verdict == "unreviewed" else _reviews(database, incident)[-1])


@cache
def incident_json() -> TypeAdapter[list[Incident]]:
    return TypeAdapter(list[Incident], config=ConfigDict(ser_json_inf_nan="constants"))


def _reviews(database: Database, incident: str) -> list[Review]:
    query = "SELECT verdict, time, note, class_name FROM verdicts WHERE incident = ? ORDER BY rowid"
    rows = database.execute(query, [incident])
    return [Review(verdict, datetime.fromtimestamp(time, UTC), *rest) for verdict, time, *rest in rows]


def _sample(path: Path, incident: str, table: str, columns: pl.Schema) -> pl.DataFrame:
    with reading(path) as database:
        return select(database, columns, f"{table} WHERE incident = ?", [find(database, incident)])

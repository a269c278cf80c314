"""Writing incidents into a site file. Whatever is written twice is kept once."""

import json
import logging
import time
from collections.abc import Collection

import polars as pl

from fedids.incidents.gravity import SEVERITIES
from fedids.incidents.incident import Incident
from fedids.site.database import Database, insert, select
from fedids.site.patterns import OWNED_PATTERNS, merged
from fedids.triage.decisions import excused
from fedids.triage.devices import hosts_of, rate_incidents
from fedids.triage.evidence import Evidence
from fedids.triage.queue import incident_json
from fedids.triage.verdicts import give

MOST_UNREVIEWED, MOST_SAMPLED, SAMPLE_ROWS = 100_000, 5_000, 200
"""So many unreviewed incidents are kept, and the samples of the latest of them. One with a verdict is never dropped."""

_AMONG = "IN (SELECT value FROM json_each(?))"
_LONGEST_WORDS = 400
_GREW = "It was marked harmless, and then the host did something else. What that verdict taught still holds."
_log = logging.getLogger(__name__)


def condensed(evidence: Evidence) -> Evidence:
    """Evidence whose rows have their `incident`, cut down to what `record` keeps, so that its transaction is short."""
    return Evidence(
        merged(evidence.patterns, "incident", "kind"),
        _sampled(evidence.flows, "start", "dst_port"),
        _sampled(evidence.commands, "time", "function"),
    )


def record(database: Database, incidents: Collection[Incident], evidence: Evidence) -> None:
    """Add incidents or bring them up to date, with `condensed` evidence. Their verdicts stay."""
    for incident in incidents:
        _record_report(database, incident)
    ids = json.dumps([incident.id for incident in incidents])
    rate_incidents(database, "SELECT value FROM json_each(?)", ids)
    _record_patterns(database, evidence.patterns, ids)
    for table, rows in (("incident_flows", evidence.flows), ("incident_commands", evidence.commands)):
        insert(database, table, rows)
        last = f"SELECT rank FROM {table} WHERE incident = ?1 ORDER BY rank LIMIT 1 OFFSET {SAMPLE_ROWS - 1}"
        trim = f"DELETE FROM {table} WHERE incident = ?1 AND rank > ({last})"
        database.executemany(trim, rows.select("incident").unique().iter_rows())
    _keep_to_limits(database, len(incidents))


def _record_report(database: Database, incident: Incident) -> None:
    """A part of the traffic, if it is read again, does not shorten an incident."""
    words = (incident.id, incident.kind, incident.title, *hosts_of(incident), *incident.ports.top, *incident.classes)
    row = (
        *(incident.id, incident.host, incident.kind, SEVERITIES.index(incident.severity), incident.last.timestamp()),
        time.time(),
        " ".join((*words, incident.technique or ""))[:_LONGEST_WORDS].encode().lower().decode(),
    )
    if database.execute(
        """INSERT INTO incidents VALUES (?1, ?2, ?3, ?4, ?4, ?5, 'unreviewed', ?6, ?7) ON CONFLICT DO UPDATE
        SET kind = ?3, found_severity = ?4, last = ?5, recorded = ?6, words = ?7 WHERE last <= ?5""",
        row,
    ).rowcount:
        report = incident_json().dump_json([incident]).decode()
        database.execute("REPLACE INTO reports VALUES (?, ?)", (incident.id, report))
        hosts = [(incident.id, host) for host in hosts_of(incident)]
        database.execute("DELETE FROM hosts WHERE incident = ?", [incident.id])
        database.executemany("INSERT INTO hosts VALUES (?, ?)", hosts)


def _record_patterns(database: Database, patterns: pl.DataFrame, ids: str) -> None:
    """A verdict is on what its incident held at the time. One that is harmless does not excuse what comes after."""
    own = f"patterns WHERE incident {_AMONG} AND +is_harmless = ?"
    harmless = select(database, OWNED_PATTERNS, own, (ids, True))
    if harmless.height:
        patterns = patterns.with_row_index().join(
            excused(patterns, harmless), left_on="index", right_on="place", how="anti"
        )
        grown = f"SELECT id FROM incidents WHERE verdict = 'harmless' AND id {_AMONG}"
        for [incident] in database.execute(grown, [json.dumps(patterns["incident"].to_list())]).fetchall():
            give(database, incident, "unreviewed", _GREW)
    known = select(database, OWNED_PATTERNS, own, (ids, False))
    patterns = merged(pl.concat([known, patterns.select(*OWNED_PATTERNS)]), "incident")
    database.execute(f"DELETE FROM {own}", (ids, False))
    insert(database, "patterns", patterns.with_columns(is_harmless=False))


def _sampled(rows: pl.DataFrame, time: str, other: str) -> pl.DataFrame:
    """Those of the lowest `rank`, a hash that never changes, so that samples of parts merge into the whole's."""
    rank = (pl.col(time) * 1e6).cast(pl.UInt64)
    for part in (pl.col("src_port"), pl.col(other), pl.lit(0)):
        rank = (rank ^ rank // 2**29 ^ (part % 2**16).cast(pl.UInt64)) * pl.lit(0x9E3779B97F4A7C15, pl.UInt64)
    rows = rows.drop("kind").with_columns(rank=(rank // 2).cast(pl.Int64))
    rows = rows.filter(pl.col("rank").rank("dense").over("incident") <= SAMPLE_ROWS)
    rows = rows.unique(["incident", "rank", "src_ip", "dst_ip"], keep="first", maintain_order=True)
    return rows.sort("rank", maintain_order=True).filter(pl.int_range(pl.len()).over("incident") < SAMPLE_ROWS)


def _keep_to_limits(database: Database, added: int) -> None:
    older = """SELECT id FROM incidents WHERE rowid IN (
        SELECT rowid FROM incidents WHERE verdict = 'unreviewed' ORDER BY recorded DESC LIMIT ? OFFSET ?)
        AND id NOT IN (SELECT incident FROM verdicts)"""
    for table in ("incident_flows", "incident_commands"):
        database.execute(f"DELETE FROM {table} WHERE incident IN ({older})", (added, MOST_SAMPLED))
    if dropped := database.execute(f"DELETE FROM incidents WHERE id IN ({older})", (-1, MOST_UNREVIEWED)).rowcount:
        _log.warning(
            f"The site file keeps {MOST_UNREVIEWED:,} unreviewed incidents, so the oldest {dropped:,} were dropped. "
            "Learning no longer leaves their traffic out."
        )

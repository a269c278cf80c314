"""The tables of a site file."""

import polars as pl

from fedids.features.windows import COUNT_COLUMNS
from fedids.site.habits import TABLES
from fedids.site.patterns import PATTERN_COLUMNS
from fedids.traffic.flows import FLOW_COLUMNS
from fedids.traffic.records import COMMAND_COLUMNS

JUDGED_FLOW_COLUMNS = pl.Schema(
    {name: dtype for name, dtype in FLOW_COLUMNS.items() if name != "label"}
    | dict.fromkeys(COUNT_COLUMNS, pl.Int32())
    | {"verdict": pl.String(), "score": pl.Float64()}
)
"""A flow with the counts of the traffic around it, which could not be made again from a sample."""

_OF_INCIDENT = "incident TEXT NOT NULL REFERENCES incidents ON DELETE CASCADE"
_SAMPLE = "{}, rank, {}, PRIMARY KEY (incident, rank, src_ip, dst_ip)"
_COLUMNS = {
    "revisions": "name TEXT PRIMARY KEY, token",
    "settings": "name, value",
    **{name: ", ".join(table.schema) for name, table in TABLES.items()},
    # Searches go through this table, so its rows are short, and the whole incident is in `reports`.
    "incidents": "id TEXT PRIMARY KEY, host, kind, found_severity, severity, last, verdict, recorded, words",
    "reports": f"{_OF_INCIDENT} PRIMARY KEY, report",
    "hosts": f"{_OF_INCIDENT}, address, PRIMARY KEY (incident, address)",
    "verdicts": f"{_OF_INCIDENT}, verdict, time, note, class_name",
    "patterns": f"{_OF_INCIDENT}, is_harmless, {', '.join(PATTERN_COLUMNS)}",
    "incident_flows": _SAMPLE.format(_OF_INCIDENT, ", ".join(JUDGED_FLOW_COLUMNS)),
    "incident_commands": _SAMPLE.format(_OF_INCIDENT, ", ".join(COMMAND_COLUMNS)),
    "changes": "key TEXT PRIMARY KEY, time, accepted, finding",
    "device_notes": "device TEXT PRIMARY KEY, name, importance",
    "sensors": "source TEXT PRIMARY KEY, time, status",
}
_INDEXES = (
    ("incidents", "last"),
    ("incidents", "severity, last"),
    ("incidents", "verdict, last"),
    ("incidents", "verdict, severity, last"),
    ("incidents", "verdict, host"),
    ("incidents", "verdict, recorded"),
    ("hosts", "address, incident"),
    ("verdicts", "incident"),
    ("verdicts", "verdict, incident"),
    ("patterns", "incident"),
    ("patterns", "is_harmless"),
    ("changes", "accepted, time"),
)

STATEMENTS = {name: f"CREATE TABLE {name} ({columns})" for name, columns in _COLUMNS.items()} | {
    (name := f"{table}_by_{columns.replace(', ', '_')}"): f"CREATE INDEX {name} ON {table} ({columns})"
    for table, columns in _INDEXES
}
"""What makes each table and index, by its name."""

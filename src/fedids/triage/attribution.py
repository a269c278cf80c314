"""Telling which incident a finding is part of, by its host, its kind and its time."""

from collections.abc import Iterable

import polars as pl

from fedids.detection.findings import Kind
from fedids.incidents.incident import Incident
from fedids.incidents.tracker import Tracker

_SPAN = pl.Schema(
    {"incident": pl.String, "host": pl.String, "kind": pl.String, "since": pl.Float64, "until": pl.Float64}
)
_ROUNDING_S = 1e-3
_JOINED_ROWS = 8192


def spans_of_incidents(incidents: Iterable[Incident]) -> pl.DataFrame:
    rows = [
        (incident.id, incident.host, kind, incident.first.timestamp(), incident.last.timestamp())
        for incident in incidents
        for kind in {own for kind in incident.kinds for own in _found_as(kind)}
    ]
    return pl.DataFrame(rows, _SPAN, orient="row")


def spans_of_cases(tracker: Tracker, hosts: pl.Series) -> pl.DataFrame:
    """What may yet be part of an incident of these hosts."""
    rows = [
        (None, host, own, cases[host].first, float("inf"))
        for kind, cases in tracker.cases.items()
        if cases
        for host in hosts.filter(hosts.is_in(list(cases))).unique()
        for own in _found_as(kind)
    ]
    closed = [
        (None, case.host, own, case.first, case.last)
        for story in tracker.stories.values()
        for case in story.past
        for own in _found_as(case.kind)
    ]
    return pl.DataFrame(rows + closed, _SPAN, orient="row")


def of_incidents(findings: pl.DataFrame, tracker: Tracker, reported: Iterable[Incident]) -> pl.DataFrame:
    """Those among a batch's findings that are part of an incident, or may yet be, once the tracker has taken them."""
    spans = pl.concat([spans_of_cases(tracker, findings["host"]), spans_of_incidents(reported)])
    return findings.filter(is_within(findings.with_columns(began="start"), spans))


def attributed(rows: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """The rows that are part of an incident, with that `incident` in place of their `host` and when they `began`."""
    pairs = _pairs(rows, spans)
    return rows.drop("host", "began")[pairs["index"]].with_columns(pairs["incident"])


def is_within(rows: pl.DataFrame, spans: pl.DataFrame) -> pl.Series:
    return pl.repeat(False, rows.height, eager=True).scatter(_pairs(rows, spans)["index"], True)


def _pairs(rows: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Each row's `index` with each `incident` that it is in. A host may have many spans, so few rows go at a time."""
    is_during = pl.col("began").is_between(pl.col("since") - _ROUNDING_S, pl.col("until") + _ROUNDING_S)
    keys = rows.select("host", "kind", "began").with_row_index()
    joined = (
        keys.slice(top, _JOINED_ROWS).join(spans, ["host", "kind"], maintain_order="left")
        for top in range(0, max(keys.height, 1), _JOINED_ROWS)
    )
    return pl.concat(part.filter(is_during).select("index", "incident") for part in joined)


def _found_as(kind: Kind) -> tuple[Kind, ...]:
    """The first flows of a scan are found as anomalies."""
    return (kind, "anomaly") if kind == "scan" else (kind,)

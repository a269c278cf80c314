"""All that a user has decided at a site, as a sensor goes by it."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl

from fedids.site.database import Database, select
from fedids.site.patterns import OWNED_PATTERNS, matches
from fedids.site.rates import FAR_BEYOND
from fedids.triage.changes import accepted_keys
from fedids.triage.devices import importances
from fedids.triage.evidence import CONVERSATION_KINDS, Judged

HARMLESS = "patterns WHERE is_harmless = 1"
CONFIRMED = "patterns WHERE incident IN (SELECT id FROM incidents WHERE verdict = 'attack')"


@dataclass(frozen=True, eq=False)
class Decisions:
    """A user's verdicts, accepted changes and important devices.

    `harmless` holds the patterns of harmless incidents, and `dismissed` their ids. `contested` holds the patterns of
    confirmed attacks that a harmless one covers too, which are never silenced. `accepted` has the keys of changes, and
    `importances` the levels by which each address raises severity.
    """

    harmless: pl.DataFrame = field(default_factory=OWNED_PATTERNS.to_frame().clone)
    contested: pl.DataFrame = field(default_factory=OWNED_PATTERNS.to_frame().clone)
    dismissed: frozenset[str] = frozenset()
    accepted: frozenset[str] = frozenset()
    importances: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, database: Database) -> Self:
        harmless = select(database, OWNED_PATTERNS, HARMLESS)
        contested = covered(select(database, OWNED_PATTERNS, CONFIRMED), harmless)
        dismissed = frozenset(own for [own] in database.execute("SELECT id FROM incidents WHERE verdict = 'harmless'"))
        return cls(harmless, contested, dismissed, accepted_keys(database), importances(database))

    def excusing(self, findings: pl.DataFrame, judged: Judged) -> pl.Series:
        """For each finding, which harmless incident excuses it, as a reason to silence it; else null."""
        reasons = pl.repeat(None, findings.height, dtype=pl.String, eager=True)
        if self.harmless.is_empty() or findings.is_empty():
            return reasons
        patterns = judged.patterns(findings).with_columns(findings["kind"])
        found = excused(patterns, self.harmless).join(excused(patterns, self.contested), "place", "anti")
        return reasons.scatter(found["place"], "incident " + found["incident"] + " was marked harmless")


def covered(stored: pl.DataFrame, harmless: pl.DataFrame) -> pl.DataFrame:
    """The stored patterns whose findings a harmless one would excuse, with its incident as `excused_by`."""
    stored = stored.filter(pl.col("family") != "device")  # These only keep traffic out of learning.
    # A stored pattern has no kind, so each is given the one that says which of its amounts count.
    is_flow, has_many_sources = pl.col("family") == "flow", pl.col("source").str.contains("^$|/")
    kind = (
        pl.when(is_flow & has_many_sources)
        .then(pl.lit("flood"))
        .when(is_flow & pl.col("is_new"))
        .then(pl.lit("new-conversation"))
        .otherwise("family")
    )
    found = excused(stored.drop("incident").with_columns(kind=kind), harmless)
    return stored[found["place"]].with_columns(excused_by=found["incident"])


def excused(patterns: pl.DataFrame, harmless: pl.DataFrame) -> pl.DataFrame:
    """The `place` of those among the patterns of findings that a harmless one covers, with its `incident`.

    Probes do not cover a session. Nor does a pattern cover far more of the same, where it is the amount that was found.
    """

    def is_within(name: str) -> pl.Expr:
        return pl.col(name) <= FAR_BEYOND * pl.col(f"pattern_{name}").clip(lower_bound=1)

    is_no_more = is_within("amount") & is_within("ip_bytes") & (is_within("dst_flows_1m") | (pl.col("kind") != "flood"))
    condition = (pl.col("pattern_is_session") | ~pl.col("is_session")) & (
        is_no_more | pl.col("kind").is_in(CONVERSATION_KINDS)
    )
    return matches(patterns.with_columns(source="device"), harmless.with_columns(source="device"), condition)

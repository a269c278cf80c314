"""What is new at a site but looks harmless. It is listed for review, and is never an alert."""

from dataclasses import dataclass, field

import polars as pl

from fedids.detection.findings import Finding

MOST_CHANGES = 1000


@dataclass
class Changes:
    """Each change is kept once, as its first finding."""

    listed: dict[str, Finding] = field(default_factory=dict)

    def add(self, findings: pl.DataFrame) -> list[Finding]:
        """Those of these changes that are new."""
        if findings.is_empty() or len(self.listed) >= MOST_CHANGES:
            return []
        peer = pl.when(~pl.col("kind").is_in(["new-device", "internet"])).then("peer")
        outage = pl.when(detail="outage").then("start")
        service = pl.when(pl.col("kind") != "new-device").then("service")
        key = pl.concat_str("kind", "subject", peer, service, "function", outage, separator=" ", ignore_nulls=True)
        new = findings.with_columns(key=key).filter(
            ~pl.col("key").is_in(self.listed), pl.col("key").is_first_distinct()
        )
        changes = {key: Finding(*row) for *row, key in new.head(MOST_CHANGES - len(self.listed)).iter_rows()}
        self.listed |= changes
        return list(changes.values())

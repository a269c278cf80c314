"""What is new at a site but looks harmless. It is listed for review, and is never an alert."""

from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from fedids.detection.findings import Finding, as_frame

MOST_CHANGES = 1000


@dataclass
class Changes:
    """Each change is kept once, as its first finding."""

    listed: dict[str, Finding] = field(default_factory=dict)

    def add(self, findings: pl.DataFrame, accepted: Collection[str] = ()) -> list[Finding]:
        """Those of these changes that are new, and whose keys were not `accepted`."""
        if findings.height and accepted:
            self.listed = {key: change for key, change in self.listed.items() if key not in accepted}
            findings = findings.filter(~_key().is_in(accepted))
        if findings.is_empty() or len(self.listed) >= MOST_CHANGES:
            return []
        new = findings.with_columns(key=_key()).filter(
            ~pl.col("key").is_in(self.listed), pl.col("key").is_first_distinct()
        )
        changes = {key: Finding(*row) for *row, key in new.head(MOST_CHANGES - len(self.listed)).iter_rows()}
        self.listed |= changes
        return list(changes.values())


def keyed(changes: list[Finding]) -> dict[str, Finding]:
    """Each under the key that it shares with any other finding of the same change."""
    return dict(zip(as_frame(changes).select(_key()).to_series(), changes, strict=True))


def _key() -> pl.Expr:
    peer = pl.when(~pl.col("kind").is_in(["new-device", "internet"])).then("peer")
    outage = pl.when(detail="outage").then("start")
    service = pl.when(pl.col("kind") != "new-device").then("service")
    return pl.concat_str("kind", "subject", peer, service, "function", outage, separator=" ", ignore_nulls=True)

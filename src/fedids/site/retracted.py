"""Forgetting what a site learned only because an incident was marked harmless, once that verdict is taken back."""

from dataclasses import replace

import polars as pl

from fedids.site.database import Database, select
from fedids.site.habits import Habits
from fedids.site.networks import INTERNET
from fedids.site.patterns import PATTERN_COLUMNS, command_detail

_ONCE_HARMLESS = "incident IN (SELECT incident FROM verdicts WHERE verdict = 'harmless') AND +is_harmless = 0"
_DAY_S = 86_400


def retracted(database: Database) -> pl.DataFrame:
    """The patterns of incidents whose harmless verdict was taken back, where the site had no such habit before."""
    return select(database, PATTERN_COLUMNS, f"patterns WHERE {_ONCE_HARMLESS} AND (is_new OR family = 'device')")


def without(habits: Habits, patterns: pl.DataFrame) -> Habits:
    """The habits without the devices, conversations, commands, MACs and outside peers of these patterns.

    Peaks and the baseline stay.
    """
    if patterns.is_empty():
        return habits
    destination, is_outside = pl.col("destination"), pl.col("destination").str.contains("/")
    patterns = patterns.with_columns(
        client=pl.when(pl.col("source").is_in(list(habits.device_at))).then("device").otherwise(pl.lit(INTERNET)),
        server=pl.when(is_outside | (destination == "")).then(pl.lit(INTERNET)).otherwise(destination),
        since=pl.col("first") - _DAY_S,
    ).with_columns(pl.col("server").replace(habits.renamed))

    def less(table: str, families: list[str], **keys: pl.Expr | str) -> pl.DataFrame:
        """A row that is older than the incident is not of its making."""
        own = patterns.filter(pl.col("family").is_in(families)).group_by(*keys).agg(pl.min("since"))
        since = habits[table].select(**keys).join(own, list(keys), "left", maintain_order="left")["since"]
        return habits[table].filter((habits[table].get_column("first", default=since) < since).fill_null(True))

    ends = {"client": "client", "server": "server"}
    tables = {
        "addresses": less("addresses", ["device"], source="ip"),
        "conversations": less("conversations", ["flow"], **ends, service="service"),
        "commands": less("commands", ["command"], **ends, detail=command_detail("protocol")),
        "macs": less("macs", ["spoofing"], destination="ip", detail="mac"),
        "internet_peers": less("internet_peers", ["flow", "beacon"], destination="subnet"),
    }
    return replace(habits, tables={**habits.tables, **tables})

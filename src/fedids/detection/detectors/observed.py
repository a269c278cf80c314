"""What detectors are given, a batch at a time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import polars as pl

from fedids.site.conversations import CONVERSATION, SiteTraffic
from fedids.site.habits import Habits
from fedids.site.roles import Roles
from fedids.traffic.flows import has_sent

_LONG_HISTORY_HOURS = 7 * 24
_MOST_REMEMBERED = 20_000

Value = TypeVar("Value")


@dataclass(frozen=True)
class Observed:
    """A batch of a site's traffic, beside its habits and the behaviours that are `common` in its fleet."""

    traffic: SiteTraffic
    roles: Roles
    common: frozenset[str] = field(default_factory=frozenset)

    @property
    def habits(self) -> Habits:
        return self.roles.habits

    @cached_property
    def is_known(self) -> pl.Series:
        """For each flow, whether its conversation was learned. Without a handshake, either way round will do."""
        flows = self.traffic.flows
        is_guessed = ~has_sent("src", "S") & pl.col("name").is_null()
        turned = has_row(flows, self.habits["conversations"], client="server", server="client")
        return flows.select(
            has_row(flows, self.habits["conversations"], *CONVERSATION) | is_guessed & turned
        ).to_series()

    @cached_property
    def new_flows(self) -> pl.DataFrame:
        return self.traffic.flows.filter(~self.is_known)

    def is_device(self, column: str) -> pl.Expr:
        """Whether the device in a column was learned."""
        return pl.col(column).is_in(self.habits.devices.implode())

    def is_common(self, behaviour: pl.Expr) -> pl.Expr:
        """Only a site with a short history leans on its fleet."""
        return behaviour.is_in(self.common if self.habits.hours < _LONG_HISTORY_HOURS else ()).fill_null(False)


def has_row(records: pl.DataFrame, table: pl.DataFrame, *same: str, **paired: str) -> pl.Expr:
    """Whether a table has a row with a record's values, in the `same` columns and in those `paired` with others."""
    if records.is_empty():
        return pl.lit(False)
    own, theirs = [*same, *paired], [*same, *paired.values()]
    marked = table.select(pl.col(name).alias(mine) for mine, name in zip(own, theirs, strict=True)).unique()
    joined = records.select(own).join(marked.with_columns(found=True), own, "left", maintain_order="left")
    return pl.lit(joined["found"].is_not_null())


def remember(table: dict[str, Value], key: str, value: Value, most: int = _MOST_REMEMBERED) -> None:
    """Past the limit, forget the key that was touched longest ago."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]

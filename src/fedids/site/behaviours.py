"""The public list of behaviours that a fleet counts: a zone, a service, and what was done with it.

None holds an address, and each site says only whether it has ever seen one.
"""

from collections.abc import Sequence
from itertools import product

import polars as pl

from fedids.site.conversations import name_of_service
from fedids.site.habits import Habits
from fedids.site.networks import INTERNET, LOCAL, MULTICAST

CONNECT = "connect"
_OPERATIONS = (CONNECT, "read", "diagnostic", "other", "write", "control", "program")
"""Checkpoints go by positions in the public list, so this order never changes."""


def public_list(services: Sequence[str]) -> list[str]:
    """Such as "internet ntp connect" and "local modbus write"."""
    return list(map(" ".join, product((LOCAL, MULTICAST, INTERNET), services, _OPERATIONS)))


def behaviour(zone: pl.Expr, service: pl.Expr, operation: pl.Expr) -> pl.Expr:
    return pl.concat_str(zone, service, operation, separator=" ")


def behaviours_of(habits: Habits) -> frozenset[str]:
    """What a site's own devices have done."""
    zone = pl.when(pl.col("server").is_in([INTERNET, MULTICAST])).then("server").otherwise(pl.lit(LOCAL))
    talks = habits["conversations"].filter(pl.col("client") != INTERNET, (pl.col("answered") > 0) | (zone == MULTICAST))
    connections = talks.select(behaviour(zone, name_of_service(pl.col("service")), pl.lit(CONNECT)))
    commands = habits["commands"].select(behaviour(zone, pl.col("protocol"), pl.col("operation")))
    return frozenset(pl.concat([connections.to_series(), commands.to_series()]).drop_nulls())

"""An industrial command that this client never sent."""

from typing import Any

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row
from fedids.detection.findings import Kind, findings
from fedids.site.behaviours import behaviour
from fedids.site.conversations import name_of_service
from fedids.site.networks import MULTICAST
from fedids.traffic.protocols import PROTOCOLS

_ALIKE = ("src_ip", "dst_ip", "protocol", "function", "operation")
_LEARNED = ("client", "server", "protocol", "function", "operation")
_SESSION_STEPS = pl.DataFrame(
    [(name, key) for name, own in PROTOCOLS.items() for key in own.functions.get("other", ()) if isinstance(key, int)],
    {"protocol": pl.String, "function": pl.Int32},
    orient="row",
)
"""Functions such as setting up a connection, which a standard defines and which do nothing to a device."""


def find(observed: Observed) -> pl.DataFrame:
    """Programming is never a change. Any other command is one if the client sends it to other devices.

    So is a read from a client that speaks the protocol already, a known device's step of a session, a look round by
    broadcast, and anything short of control in a conversation that was learned from its headers alone.
    """
    learned, commands = observed.habits["commands"], observed.traffic.commands
    commands = commands.join(learned, _LEARNED, how="anti", maintain_order="left")
    if commands.is_empty():
        return findings(commands, "command")
    by_minute = commands.group_by(*_ALIKE, minute=pl.col("time") // 60, maintain_order=True)
    commands = by_minute.agg(pl.all().first(), end=pl.max("time"), records=pl.len())
    operation, speaks_it = pl.col("operation"), has_row(commands, learned, "client", "protocol")
    talks = observed.roles.work.filter(answered=1).with_columns(protocol=name_of_service(pl.col("service")))
    is_common = observed.is_common(behaviour(pl.col("server_zone"), pl.col("protocol"), operation))
    is_harmless = pl.any_horizontal(
        has_row(commands, learned, "client", "protocol", "function", "operation"),
        speaks_it & ((operation == "read") | (operation == "diagnostic") & is_common),
        (operation == "other")
        & has_row(commands, _SESSION_STEPS, "protocol", "function")
        & observed.is_device("client"),
        (pl.col("server_zone") == MULTICAST) & operation.is_in(["read", "diagnostic", "other"]),
        ~speaks_it & has_row(commands, talks, "client", "server", "protocol") & (operation != "control"),
    )
    return command_findings(
        commands, "command", end="end", function="function", is_change=is_harmless & (operation != "program")
    )


def command_findings(commands: pl.DataFrame, kind: Kind, **fields: Any) -> pl.DataFrame:
    transport = pl.when(pl.col("protocol") == "bacnet").then(pl.lit("udp")).otherwise(pl.lit("tcp"))
    return findings(commands, kind, service="protocol", protocol=transport, operation="operation", **fields)

"""An industrial command that this client never sent."""

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row
from fedids.detection.findings import findings
from fedids.site.behaviours import behaviour
from fedids.site.conversations import name_of_service
from fedids.site.networks import MULTICAST
from fedids.traffic.protocols import PROTOCOLS

_ALIKE = ("src_ip", "dst_ip", "protocol", "function", "operation")
_SESSION_STEPS = pl.DataFrame(
    [(name, key) for name, own in PROTOCOLS.items() for key in own.functions.get("other", ()) if isinstance(key, int)],
    {"protocol": pl.String, "function": pl.Int32},
    orient="row",
)
"""Functions such as setting up a connection, which a standard defines and which do nothing to a device."""


def find(observed: Observed) -> pl.DataFrame:
    """These are changes: a function that the client sends to other devices, unless it programs them; and a read or a
    step of a session from one that speaks the protocol already. A client that was learned from headers alone gets the
    benefit of the doubt for all but programming.
    """
    learned, commands = observed.habits["commands"], observed.traffic.commands
    commands = commands.filter(~has_row(commands, learned, "client", "server", "protocol", "function", "operation"))
    commands = commands.group_by(*_ALIKE, minute=pl.col("time") // 60, maintain_order=True).agg(
        pl.all().first(), end=pl.max("time"), records=pl.len()
    )
    operation = pl.col("operation")
    speaks_it = has_row(commands, learned, "client", "protocol")
    talks = observed.roles.work.with_columns(protocol=name_of_service(pl.col("service")))
    was_unread = has_row(commands, talks.filter(answered=1), "client", "server", "protocol") & ~speaks_it
    is_routine = (operation == "read") | (operation == "other") & has_row(
        commands, _SESSION_STEPS, "protocol", "function"
    )
    is_common = observed.is_common(behaviour(pl.col("server_zone"), pl.col("protocol"), operation))
    is_change = (operation != "program") & (
        has_row(commands, learned, "client", "protocol", "function", "operation")
        | was_unread
        | speaks_it & (is_routine | (operation == "diagnostic") & is_common)
        # Devices look for each other by broadcast.
        | (pl.col("server_zone") == MULTICAST) & operation.is_in(["read", "diagnostic", "other"])
    )
    fields = {name: name for name in ("end", "function", "operation")}
    transport = pl.when(pl.col("protocol") == "bacnet").then(pl.lit("udp")).otherwise(pl.lit("tcp"))
    return findings(commands, "command", service="protocol", protocol=transport, is_change=is_change, **fields)

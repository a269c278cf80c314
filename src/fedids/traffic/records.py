"""All that is kept of traffic: flows, and beside them commands, address claims, names and tunnels.

Each but a flow has a `time` in epoch seconds. Addresses are spelt as in the flow table, and a MAC as 00:00:5e:00:53:01.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Literal, Self

import polars as pl

from fedids.traffic.flows import FLOW_COLUMNS

Operation = Literal["read", "diagnostic", "other", "write", "control", "program"]
"""What a command does to a device, the least grave first."""

COMMAND_COLUMNS = pl.Schema(
    {
        "time": pl.Float64,
        "src_ip": pl.String,
        "src_port": pl.Int32,
        "dst_ip": pl.String,
        "dst_port": pl.Int32,
        "protocol": pl.String,
        "function": pl.Int32,
        "operation": pl.String,
    }
)
"""A row for each request of an industrial protocol. `function` is that protocol's own number."""

CLAIM_COLUMNS = pl.Schema({"time": pl.Float64} | dict.fromkeys(("mac", "ip", "via", "peer", "named"), pl.String))
"""`mac` says that `ip` is its own, `via` an "arp-request", an "arp-reply", a "dhcp" lease or the "frame" of a packet.

`peer` is the address that was asked for, told or sent to. A reply that gives the address to another MAC than its
sender's has that as `named`.
"""

NAME_COLUMNS = pl.Schema({"time": pl.Float64, "ip": pl.String, "name": pl.String, "via": pl.String})
"""A name for an address, `via` "dhcp" or "dns". It is the sender's own text, and never to be trusted."""

TUNNEL_COLUMNS = pl.Schema({"time": pl.Float64, "src_ip": pl.String, "dst_ip": pl.String, "kind": pl.String})
"""Who sent whom traffic inside a tunnel of some `kind`, such as "erspan". What was inside counts as flows."""


@dataclass(frozen=True)
class Records:
    """A stretch of one network's traffic."""

    flows: pl.DataFrame = field(default_factory=FLOW_COLUMNS.to_frame().clone)
    commands: pl.DataFrame = field(default_factory=COMMAND_COLUMNS.to_frame().clone)
    claims: pl.DataFrame = field(default_factory=CLAIM_COLUMNS.to_frame().clone)
    names: pl.DataFrame = field(default_factory=NAME_COLUMNS.to_frame().clone)
    tunnels: pl.DataFrame = field(default_factory=TUNNEL_COLUMNS.to_frame().clone)

    @classmethod
    def concat(cls, parts: Iterable["Records"]) -> Self:
        return cls(*map(_stacked, zip(*(tuple(parts) or (cls(),)), strict=True)))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (getattr(self, table.name) for table in fields(self))

    @property
    def height(self) -> int:
        """The rows of all the tables."""
        return sum(table.height for table in self)

    def map(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> Self:
        return type(self)(*map(change, self))


def _stacked(tables: tuple[pl.DataFrame, ...]) -> pl.DataFrame:
    """Most tables of most batches are empty, and are not worth a call to Polars."""
    return pl.concat([table for table in tables if table.height] or tables[:1])

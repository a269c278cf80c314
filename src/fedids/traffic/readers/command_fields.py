"""Fields of a protocol log's requests to rows of the command table."""

import re
from collections.abc import Mapping

import polars as pl

from fedids.tables.cells import by_spelling
from fedids.traffic.addresses import respell
from fedids.traffic.protocols.protocol import MISSING, Protocol
from fedids.traffic.readers.fields import ENDS_CHECKS, PORTS, numbers, sound_rows, timed
from fedids.traffic.readers.formats import Log
from fedids.traffic.records import COMMAND_COLUMNS, Records

ENDS = ("src_ip", "src_port", "dst_ip", "dst_port")
_NUMBER = re.compile(r"(?i)(?:unknown.*[-_ ]|asdu_type_)?(?:0x([0-9a-f]{1,4})|([0-9]{1,5}))")


def to_commands(protocol: Protocol, requests: pl.DataFrame, log: Log) -> Records:
    """Convert `time` and the `ENDS`, which are text, and `function` and `subfunction`, which are numbers or null.

    Rows that make no sense are left out, and counted by cause.
    """
    commands = requests.select(
        *(by_spelling(requests[name], lambda text: respell(text.str.strip_chars())) for name in ("src_ip", "dst_ip")),
        *(numbers(requests[name]) for name in PORTS),
        "function",
        pl.col("subfunction").fill_null(MISSING),
        "time",
    )
    checks = {**ENDS_CHECKS, "with an unknown function": [pl.col("function").is_between(0, 0xFFFF)]}
    commands = sound_rows(timed(commands, log), checks, log)
    commands = swapped(commands, pl.col("function").is_in(protocol.pulled) & is_from_server(protocol))
    operation = protocol.operations(*(commands[name].cast(pl.Int64).to_numpy() for name in ("function", "subfunction")))
    commands = commands.with_columns(protocol=pl.lit(protocol.name), operation=operation)
    return Records(commands=commands.select(COMMAND_COLUMNS.names()).cast(COMMAND_COLUMNS))


def is_from_server(protocol: Protocol) -> pl.Expr:
    """Whether only the source has the protocol's port, as when a logger met a connection in mid-stream."""
    src, dst = (pl.col(name).cast(pl.Int64, strict=False).is_in(protocol.ports) for name in PORTS)
    return (src & ~dst).fill_null(False)


def swapped(rows: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    others = (*ENDS[2:], *ENDS[:2])
    return rows.with_columns(
        pl.when(where).then(other).otherwise(own).alias(own) for own, other in zip(ENDS, others, strict=True)
    )


def codes(text: pl.Series, names: Mapping[str, int] | None = None) -> pl.Series:
    """The numbers that cells give, or null: by name in any case and punctuation, or as "5", "0x05" or "unknown-5"."""
    known = {_letters(name): number for name, number in (names or {}).items()}

    def code(cell: str) -> int | None:
        if number := _NUMBER.fullmatch(cell.strip()):
            return int(number[1], 16) if number[1] else int(number[2])
        return known.get(_letters(cell))

    return by_spelling(text.fill_null(""), lambda cells: pl.Series(map(code, cells), dtype=pl.Int64)).cast(pl.Int64)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())

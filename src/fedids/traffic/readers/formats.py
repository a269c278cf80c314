"""What a log's format consists of, and the steps from lines to cells that all formats share."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.delimited import parse_rows, row_pattern
from fedids.traffic.records import Records

BROKEN_JSON = "with broken JSON"
_ENDS = {"orig_h": "src_ip", "orig_p": "src_port", "resp_h": "dst_ip", "resp_p": "dst_port"}
ZEEK_ENDS = {f"id{joint}{name}": field for joint in "._" for name, field in _ENDS.items()}
"""The columns for a connection's ends, which most of Zeek's logs have."""


@dataclass
class Log:
    """What is known of one log so far.

    `skipped` counts the lines that made no sense, by cause, and `other_events` those of kinds that are not read.
    """

    name: str
    flows_only: bool = False
    skipped: Counter[str] = field(default_factory=Counter)
    other_events: int = 0
    other_kind: str = ""
    is_eve: bool = False
    command_logs: set[str] = field(default_factory=set)
    json_fields: set[str] = field(default_factory=set)
    opened_tunnels: set[str] = field(default_factory=set)
    last_flow_ids: list[str] = field(default_factory=list)
    warnings: dict[str, None] = field(default_factory=dict)

    def warn(self, problem: str) -> None:
        """Note something about the whole log, to be said once after its name."""
        self.warnings[problem] = None

    def pass_over(self, lines: int, kind: str) -> None:
        """Count lines of one of Zeek's other logs. `kind` says why they are no conn log."""
        self.other_events += lines
        self.other_kind = self.other_kind or kind

    def not_conn_log(self, reason: str) -> FedidsError:
        return FedidsError(f"{self.name} is not a conn log: {reason}. Give conn.log, or the folder that holds it.")


@dataclass(frozen=True)
class CsvFormat:
    """Rows under a header. `fields` gives the field in each column, by the column's name in lower case.

    A line is its header if it names the `signature` fields, the first of which few rows should spell.
    `read` makes records of a frame of text that has the `needed` fields, and whichever others the header names.
    """

    fields: Mapping[str, str]
    signature: tuple[str, ...]
    needed: tuple[str, ...]
    read: Callable[[pl.DataFrame, Log], Records]

    def names(self, field: str) -> list[str]:
        return [name for name in self.fields if self.fields[name] == field]


class ZeekLog(CsvFormat):
    """One of Zeek's logs, as TSV or JSON. Where no path is given, any one of the `signature` columns tells it.

    Either way `read` gets text, in which what is unset is one of `UNSET`.
    """


@dataclass(frozen=True)
class JsonFormat:
    """One object to a line. `read` makes records of the lines in which the pattern `marker` is found."""

    marker: str
    read: Callable[[pl.Series, Log], Records]


def csv_cells(lines: pl.Series, separator: str, places: Mapping[str, int]) -> pl.DataFrame:
    """A row of text for each line, with null only for the cells that a cut-off line lacks."""
    unquoted = lines
    if lines.str.contains('"', literal=True).any():
        # Where a line's quotes do not enclose cells they are ordinary letters, and spoil no other line.
        literal = '"' + lines.str.replace_many({'"': '""', separator: f'"{separator}"'}) + '"'
        lines = lines.zip_with(lines.str.contains(row_pattern(separator)), literal)
        unquoted = lines.str.replace_all('"[^"]*"', "")
    types = {str(place): pl.String for place in range(max(places.values()) + 1)}
    cells = parse_rows(_joined(lines), separator, types, map(str, places.values()))
    cells = cells.select(**{name: str(at) for name, at in places.items()})
    if not any(column.has_nulls() for column in cells):
        return cells
    last = unquoted.str.count_matches(separator, literal=True)
    return cells.select(pl.when(last >= at).then(pl.col(name).fill_null("")).alias(name) for name, at in places.items())


def json_records(lines: pl.Series, keys: pl.Schema, log: Log) -> pl.DataFrame:
    """A row for each line that is sound JSON, with null for an absent key."""
    try:
        records = pl.read_ndjson(_joined(lines), schema=keys, ignore_errors=True)
    except pl.exceptions.PolarsError:  # Polars refuses all lines for the sake of one.
        records = pl.read_ndjson(b"\n".join(_sound_json(lines)), schema=keys, ignore_errors=True)
    log.skipped += Counter({BROKEN_JSON: len(lines) - records.height})
    return records


def _sound_json(lines: pl.Series) -> Iterator[bytes]:
    """The lines that are JSON, without what only Python takes for it: NaN, huge numbers, half a surrogate pair."""
    for line in lines:
        with suppress(ValueError, RecursionError):
            record = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
            yield json.dumps(record, ensure_ascii=False).encode(errors="replace")


def _joined(lines: pl.Series) -> bytes:
    return bytes(lines.str.join("\n").cast(pl.Binary).item())

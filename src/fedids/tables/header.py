"""Finding the separator and the column names at the top of a text table."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import is_word, key, name_of
from fedids.tables.labels import to_classes
from fedids.tables.schema import Schema
from fedids.tables.vocabulary import is_label_name
from fedids.text import listed

log = logging.getLogger(__name__)

MAX_COLUMNS = 4096
TOP_LINES = 100
UNNAMED = "Unnamed: "
KDD_FEATURES = tuple(
    """duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins
    logged_in num_compromised root_shell su_attempted num_root num_file_creations num_shells num_access_files
    num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate
    srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count
    dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate""".split()  # noqa: SIM905
)
_KDD_COLUMNS = (*KDD_FEATURES, "label", "difficulty")
_SEPARATORS = "\t;|,"
_UNIT = re.compile(
    r"\[.+\]|\(.+\)|%|.+/s|[mun\u00b5]?s|sec(ond)?s?|[kmg]?(b|bytes?|bps)|packets|pkts|count", re.IGNORECASE
)
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Header:
    """The separator and the column names of a text table.

    `above` holds the rows before the data (titles, the header itself, units); they take up `lines` lines.
    """

    separator: str
    names: tuple[str, ...]
    above: tuple[tuple[str, ...], ...]
    lines: int

    @cached_property
    def cells(self) -> set[str]:
        return {"", *(cell for row in self.above for cell in row)}

    @cached_property
    def named(self) -> int:
        """How many cells a row must have: columns at the end that have no name may be left off."""
        places = (count for count, name in enumerate(self.names, 1) if not name.startswith(UNNAMED))
        return max(places, default=len(self.names))


def find_header(lines: list[str], source: str, schema: Schema | None = None) -> Header:
    """Read the layout from a table's first lines. Without a header, NSL-KDD's or the `schema`'s names may fit."""
    start = "".join(lines).lstrip()
    if "\0" in start[:64]:
        raise FedidsError(f"{source} is not UTF-8 text. Save the table as CSV in UTF-8, or as Parquet.")
    if re.match(r'\[?\s*\{\s*"|<[?!a-zA-Z]', start):
        raise FedidsError(f"{source} holds JSON or markup, not a table. Save it as CSV or Parquet.")
    tables = {separator: _rows(lines, separator) for separator in _SEPARATORS}
    separator = max(tables, key=lambda separator: _commonest_width(tables[separator].values()))
    rows = tables[separator]
    _, width = _commonest_width(rows.values())
    if not width:
        raise FedidsError(f"{source} is not a table: no commas, semicolons, tabs or pipes part it into columns.")
    above = _row_above_header(rows)
    rows = {line: row for line, row in rows.items() if line > above}
    end, cells = _first_full_row(rows, width)
    if _is_kdd(cells):
        names, end = _KDD_COLUMNS[: len(signature(cells))], end - 1
    elif _is_data(cells) or _starts_like_rows_of(schema, cells):
        names = _names_from(schema, [row for row in rows.values() if len(row) == width], f"{source} has no header")
        end = min(line for line, row in rows.items() if len(row) == width) - 1
    else:
        names = tidy_names(cells, source)
        below = [line for line in rows if line > end]
        if len(below) > 1 and _is_units(rows[below[0]], rows[below[1]]):
            end = below[0]
    return Header(separator, names, tuple(signature(row) for line, row in rows.items() if line <= end), end)


def signature(cells: Iterable[str]) -> tuple[str, ...]:
    """A row without its spelling and its padding, to know a blank one, a title or a header again."""
    keys = [key(cell).strip('"') for cell in cells]
    while keys and not keys[-1]:
        keys.pop()
    return tuple(keys)


def tidy_names(cells: list[str], source: str) -> tuple[str, ...]:
    """Stripped, unique names. Blanks and repeats are named as pandas names them, so its frames fit the same model."""
    if len(cells) > MAX_COLUMNS:
        raise FedidsError(f"{source} has {len(cells):,} columns; the limit is {MAX_COLUMNS:,}. Keep those you need.")
    names: dict[str, str] = {}
    for position, cell in enumerate(cells):
        name = " ".join(re.sub(r"\ufeff|_duplicated_\d+$", "", cell).split()) or f"{UNNAMED}{position}"
        # Polars takes these for patterns. Names are compared without underscores, so it is the same name still.
        name = stem = f"_{name}" if re.fullmatch(r"\*|\^.*\$", name) else name
        repeats = 0
        while key(name) in names:
            repeats += 1
            name = f"{stem}.{repeats}"
        names[key(name)] = name
    return tuple(names.values())


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that are not blank, by the number of their last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            if "".join(row).strip():
                rows[reader.line_num] = row
    except csv.Error:
        pass  # This may be the wrong separator. With the right one, reading the rows reports the line.
    return rows


def _commonest_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """How many rows share the commonest width above one, and that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _first_full_row(rows: dict[int, list[str]], width: int) -> tuple[int, list[str]]:
    """A title fills few cells, whatever it is padded with; a header fills nearly as many as any row."""
    fullest = max(_filled(row) for row in rows.values() if len(row) == width)
    first, *others = ((end, row) for end, row in rows.items() if 4 * _filled(row) >= 3 * fullest)
    # Above a narrow table, a title with commas can be as full. The header is then the row that names the label.
    if others and not any(map(is_label_name, first[1])):
        below = others[0][1]
        names_label = any(is_label_name(cell) and key(cell).endswith(("label", "class", "type")) for cell in below)
        if names_label and all(name_of(cell) and cell.strip()[0].isalpha() for cell in below):
            return others[0]
    return first


def _filled(row: list[str]) -> int:
    # The first cell always counts, since a column of row numbers often has no name.
    return 1 + sum(bool(cell.strip()) for cell in row[1:])


def _row_above_header(rows: dict[int, list[str]]) -> int:
    """The line of a first row that numbers the columns or names their groups, and has their names below it; or 0."""
    if len(rows) < 3:
        return 0
    (line, first), (_, second), (_, third) = islice(rows.items(), 3)
    are_names = all(is_word(cell) for cell in second[1:]) and not _is_data(second) and not _is_units(second, third)
    is_numbers = all(_NUMBER.fullmatch(cell.strip()) for cell in first[1:])
    is_groups = 3 * len(set(first)) <= 2 * len(first) and len(set(second)) == len(second)
    is_above = (is_numbers or is_groups) and len(first) == len(second)
    return line if is_above and are_names and any(_NUMBER.fullmatch(cell.strip()) for cell in third) else 0


def _starts_like_rows_of(schema: Schema | None, row: list[str]) -> bool:
    """Whether a row of mostly text is data all the same: it has a value of each of the schema's categories."""
    if not schema or not any(column.values for column in schema.columns) or len(row) < len(schema.columns):
        return False
    return all(
        cell.strip().lower() in column.values
        for cell, column in zip(row, schema.columns, strict=False)
        if column.values
    )


def _names_from(schema: Schema | None, rows: list[list[str]], problem: str) -> tuple[str, ...]:
    """The schema's columns in its order, and then its label if the last cells are classes."""
    if schema is None:
        raise FedidsError(f"{problem}: its first row holds numbers. Add a line of names, or give them in a --schema.")
    names, extra = tuple(column.name for column in schema.columns), len(rows[0]) - len(schema.columns)
    classes = to_classes(pl.Series([row[-1] for row in rows]), schema.model_copy(update={"fallback": None}))
    if extra == 1 and schema.label and 2 * classes.is_in(schema.classes).sum() >= len(rows):
        names += (schema.label,)
    elif extra:
        raise FedidsError(
            f"{problem}, and its {len(rows[0])} columns are not the schema's {len(names)} features, with or without "
            "a label after them. Add a line of names."
        )
    log.info("%s, so its columns are taken to be %s.", problem, listed(names))
    return names


def _is_kdd(row: list[str]) -> bool:
    cells = signature(row)
    return len(KDD_FEATURES) <= len(cells) <= len(_KDD_COLUMNS) and cells[1] in ("tcp", "udp", "icmp")


def _is_units(row: list[str], data: list[str]) -> bool:
    """Whether the row under the header gives units: it has no digit, and names a unit or skips every text column."""
    pairs = [(cell.strip(), below.strip()) for cell, below in zip(row, data, strict=False)]
    over_numbers = [cell for cell, below in pairs if _NUMBER.fullmatch(below)]
    over_text = [cell for cell, below in pairs if below[:1].isalpha()]
    marked_missing = all(cell and name_of(cell) is None for cell in over_numbers)
    skips_text = bool(over_text) and not any(over_text) and not marked_missing
    return not re.search(r"\d", "".join(row)) and (skips_text or any(map(_UNIT.fullmatch, over_numbers)))


def _is_data(row: list[str]) -> bool:
    numbers = [cell.strip() for cell in row if _NUMBER.fullmatch(cell.strip())]
    numbered_columns = len(numbers) > 2 and numbers == [str(position) for position in range(len(numbers))]
    return 3 * len(numbers) >= _filled(row) and not numbered_columns

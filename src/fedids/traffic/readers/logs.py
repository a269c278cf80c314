"""Logs of any format: lines in, records out, wherever the bytes happen to be cut."""

import csv
import re
from collections.abc import Callable
from functools import partial

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.delimited import split_lines
from fedids.traffic.readers.eve import EVE
from fedids.traffic.readers.fields import COUNTS, FLOW_CSV, PORTS
from fedids.traffic.readers.formats import CsvFormat, Log, csv_cells
from fedids.traffic.readers.zeek import ZEEK_CSV, ZEEK_JSON, check_path
from fedids.traffic.records import Records

# A line belongs to the first format that it fits. Zeek's JSON fits any object.
_CSV_FORMATS = (FLOW_CSV, ZEEK_CSV)
_JSON_FORMATS = (EVE, ZEEK_JSON)
_HEADER_NAMES = "|".join(pl.escape_regex(name) for form in _CSV_FORMATS for name in form.names(form.signature[0]))
_JSON_START = "|".join([r'"ts" ?:', *(form.marker for form in _JSON_FORMATS if form.marker)])
_LONGEST_LINE, _LONGEST_HEADER = 1 << 22, 1 << 16
_NO_RECORDS = "that are not records"


def is_log(head: bytes) -> bool:
    """Whether a file that begins so is a log, and not some other table."""
    lines = head.decode("utf-8-sig", errors="replace").lstrip().splitlines()[:20]
    return any(
        re.search(_JSON_START, line) if line.startswith("{") else line.startswith("#separator") or _Header(line).form
        for line in lines
    )


class _Header:
    """A line as the names of columns. `form` is None if it is no log's header."""

    def __init__(self, line: str) -> None:
        self._separator = max("\t,;|", key=line.count)
        # IoT-23 sets its labels off with three spaces.
        self._also_spaces = bool(re.search(r"\w   \w", line))
        text = line.replace("   ", self._separator) if self._also_spaces else line
        cells = next(csv.reader([text[:_LONGEST_HEADER]], delimiter=self._separator))
        self._names = [cell.replace("\ufeff", "").strip().lower() for cell in cells if cell.strip() != "#fields"]
        fitting = (form for form in _CSV_FORMATS if self.places(form).keys() >= set(form.signature))
        self.form = next(fitting, ZEEK_CSV if line.startswith("#fields") else None)

    def places(self, form: CsvFormat) -> dict[str, int]:
        named = [(form.fields[name], place) for place, name in enumerate(self._names) if name in form.fields]
        return dict(reversed(named))

    def read(self, form: CsvFormat, lines: pl.Series, log: Log) -> Records:
        if self._also_spaces:
            lines = lines.str.replace_all("   ", self._separator, literal=True)
        fields = csv_cells(lines, self._separator, self.places(form))
        times, counts = pl.col("start", "duration_s"), pl.col(*PORTS, *COUNTS)
        if self._separator == ";" and fields.select(pl.any_horizontal(times.str.contains(",").any())).item():
            # Where a spreadsheet marks decimals with a comma, a point marks thousands.
            fields = fields.with_columns(times.str.replace(",", "."), counts.str.replace_many({",": ".", ".": ","}))
        return form.read(fields, log)


class LogParser(Log):
    """Reads one log.

    Headers may come again at any point. To begin in the middle of a file, first parse the `header` line then in force.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.unread = b""
        self.header = ""
        self._read_rows: Callable[[pl.Series, Log], Records] | None = None

    def parse(self, block: bytes) -> Records:
        """The records of the lines that `block` completes. Fails on a log that is not about connections."""
        whole, _, self.unread = (self.unread + block.replace(b"\r", b"\n")).rpartition(b"\n")
        if len(self.unread) > _LONGEST_LINE:
            raise FedidsError(f"{self.name} has a line of over {_LONGEST_LINE >> 20} MB, so it is damaged or no log.")
        lines = split_lines(whole).str.strip_chars(" \ufeff")
        lines = lines.filter(~lines.str.contains(r"^[\s,;|]*$"))
        has_names = lines.str.contains(f"(?i-u){_HEADER_NAMES}")
        is_header = lines.str.starts_with("#") | (has_names & ~lines.str.starts_with("{"))
        parts, start = list[Records](), 0
        for end in (*is_header.arg_true(), len(lines)):
            if end > start:
                parts += self._read_records(lines[start:end])
            if end < len(lines):
                self._read_header(lines[end])
            start = end + 1
        return Records.concat(parts)

    def _read_header(self, line: str) -> None:
        if path := re.match(r"#path\W+([\w-]+)", line):
            check_path(path[1], self)
        header = _Header(line)
        if form := header.form:
            if missing := [form.names(field)[0] for field in form.needed if field not in header.places(form)]:
                raise self.not_conn_log(f"it lacks {', '.join(missing)}")
            self.header, self._read_rows = line, partial(header.read, form)
        elif not line.startswith("#"):
            self.skipped[_NO_RECORDS] += 1

    def _read_records(self, lines: pl.Series) -> list[Records]:
        is_json = lines.str.starts_with("{")
        rows, objects, parts = lines.filter(~is_json), lines.filter(is_json), []
        if len(rows) and self._read_rows:
            parts.append(self._read_rows(rows, self))
        elif len(rows):
            self.skipped[_NO_RECORDS] += len(rows)
        for form in _JSON_FORMATS:
            fits = objects.str.contains(form.marker)
            if fits.any():
                parts.append(form.read(objects.filter(fits), self))
            objects = objects.filter(~fits)
        return parts

"""Logs of any format: lines in, records out, wherever the bytes happen to be cut."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl
import polars.selectors as cs

from fedids.errors import FedidsError
from fedids.tables.delimited import split_lines
from fedids.traffic.readers.argus import ARGUS
from fedids.traffic.readers.eve import EVE, split_unfinished
from fedids.traffic.readers.fields import COUNTS, FLOW_CSV, PORTS
from fedids.traffic.readers.formats import CsvFormat, Log, csv_cells
from fedids.traffic.readers.nfdump import NFDUMP_CSV, NFDUMP_JSON
from fedids.traffic.readers.zeek import ZEEK_JSON, ZEEK_LOGS, path_of, wanted
from fedids.traffic.readers.zeek_conn import CONN
from fedids.traffic.records import Records

# A line belongs to the first format that it fits. Zeek's JSON fits any object.
_CSV_FORMATS = (FLOW_CSV, NFDUMP_CSV, ARGUS)
_JSON_FORMATS = (EVE, NFDUMP_JSON, ZEEK_JSON)
_FIRST_NAMES = [*CONN.names("src_ip"), *(name for form in _CSV_FORMATS for name in form.names(form.signature[0]))]
_HEADER_NAMES = "|".join(map(pl.escape_regex, _FIRST_NAMES))
_JSON_START = rf'"(ts|_path)" ?:|{EVE.marker}'
_LONGEST_LINE, _LONGEST_HEADER = 1 << 22, 1 << 16
_NO_RECORDS = "that are not records"


def is_log(head: bytes) -> bool:
    """Whether a file that begins so is a log of whole flows, and not NetFlow or some other table."""
    return not is_netflow(head) and any(
        re.search(_JSON_START, line)
        if line.startswith("{")
        else line.startswith("#separator") or _Header(line).is_header
        for line in _first_lines(head)
    )


def is_netflow(head: bytes) -> bool:
    """Whether a file that begins so holds records of nfdump or Argus, which are still to be paired."""
    lines = _first_lines(head)
    if lines and lines[0].startswith(("[", "{")):
        return bool(re.search(NFDUMP_JSON.marker.encode(), head))
    return any(_Header(line).form in (NFDUMP_CSV, ARGUS) for line in lines)


def check_head(head: bytes, name: str) -> None:
    """Fail if a file begins as one of Zeek's other logs. JSON may be merged, so there its name must say so too."""
    parser = LogParser(name, flows_only=True)
    if not parser.parse(head).height and (
        parser.header or Path(name).name.split(".")[0] in ZEEK_LOGS.keys() - {"conn"}
    ):
        parser.check_is_conn_log()


def _first_lines(head: bytes) -> list[str]:
    return head.decode("utf-8-sig", errors="replace").lstrip().splitlines()[:20]


class _Header:
    """A line as the names of columns. `form` is None for Zeek's logs, and for what is no header."""

    def __init__(self, line: str) -> None:
        self._separator = max("\t,;|", key=line.count)
        self._has_decimal_commas = False
        # IoT-23 sets its labels off with three spaces.
        self._also_spaces = bool(re.search(r"\w   \w", line))
        text = line.replace("   ", self._separator) if self._also_spaces else line
        cells = next(csv.reader([text[:_LONGEST_HEADER]], delimiter=self._separator))
        self.names = [cell.replace("\ufeff", "").strip().lower() for cell in cells if cell.strip() != "#fields"]
        fitting = (form for form in _CSV_FORMATS if self.places(form).keys() >= set(form.signature))
        self.form = next(fitting, None)
        self.is_header = (
            bool(self.form) or line.startswith("#fields") or self.places(CONN).keys() >= {"src_ip", "start"}
        )

    def places(self, form: CsvFormat) -> dict[str, int]:
        named = [(form.fields[name], place) for place, name in enumerate(self.names) if name in form.fields]
        return dict(reversed(named))

    def lacking(self, form: CsvFormat) -> str:
        return ", ".join(form.names(field)[0] for field in form.needed if field not in self.places(form))

    def read(self, form: CsvFormat, lines: pl.Series, log: Log) -> Records:
        if self._also_spaces:
            lines = lines.str.replace_all("   ", self._separator, literal=True)
        fields = csv_cells(lines, self._separator, self.places(form))
        times = cs.by_name("start", "end", "time", "duration_s", require_all=False)
        counts = cs.by_name(*PORTS, *COUNTS, "packets", "bytes", "src_bytes", require_all=False)
        if self._separator == ";" and not self._has_decimal_commas:
            self._has_decimal_commas = fields.select(pl.any_horizontal(times.str.contains(",").any())).item()
        if self._has_decimal_commas:
            # Where a spreadsheet marks decimals with a comma, a point marks thousands.
            fields = fields.with_columns(times.str.replace(",", "."), counts.str.replace_many({",": ".", ".": ","}))
        return form.read(fields, log)


def _possible_headers(lines: pl.Series) -> Iterator[tuple[int, str]]:
    places = (~lines.str.contains(r"^([0-9]{4}|\{)")).arg_true()
    places = places.filter(lines[places].str.contains(rf"(?i-u)^#|{_HEADER_NAMES}"))
    return zip(places, lines[places], strict=True)


def _pass_over(kind: str, lines: pl.Series, log: Log) -> Records:
    log.pass_over(len(lines), kind)
    return Records()


def _skip(cause: str, lines: pl.Series, log: Log) -> Records:
    log.skipped[cause] += len(lines)
    return Records()


class LogParser(Log):
    """Reads one log.

    Headers may come again at any point. To begin in the middle of a file, first parse the `header` line then in force.
    """

    def __init__(self, name: str, *, flows_only: bool = False) -> None:
        super().__init__(name, flows_only)
        self._path: str | None = None
        self._is_array: bool | None = None
        self._unfinished = pl.Series(dtype=pl.String)
        self.unread = b""
        self.header = ""
        self._read_rows: Callable[[pl.Series, Log], Records] = partial(_skip, _NO_RECORDS)

    def parse(self, block: bytes, *, more: bool = False) -> Records:
        """The records of the lines that `block` completes. Fails on a header that lacks columns.

        If there is `more` to come, or the block ends within a line, a record may wait for its other half.
        """
        lines = self._lines(block)
        if more or self.unread:
            lines, self._unfinished = split_unfinished(lines)
        parts, start = list[Records](), 0
        for end, line in _possible_headers(lines):
            if line.startswith("#") or _Header(line).is_header:
                parts += self._read_records(lines[start:end])
                self._read_header(line)
                start = end + 1
        return Records.concat(parts + self._read_records(lines[start:]))

    def _lines(self, block: bytes) -> pl.Series:
        if len(self.unread) > _LONGEST_LINE:
            raise FedidsError(f"{self.name} has a line of over {_LONGEST_LINE >> 20} MB, so it is damaged or no log.")
        if self._is_array is None and (begun := block.lstrip(b"\xef\xbb\xbf \t\r\n")):
            self._is_array = begun.startswith(b"[") and bool(re.match(rb"\[\s*(\{|$)", begun))
        # nfdump's JSON is an array of flat objects, each spread over many lines.
        text = block.translate(None, b"\r\n\t").replace(b"}", b"}\n") if self._is_array else block.replace(b"\r", b"\n")
        whole, _, self.unread = (self.unread + text).rpartition(b"\n")
        lines = split_lines(whole).str.strip_chars(" \ufeff[]," if self._is_array else " \ufeff")
        unfinished, self._unfinished = self._unfinished, self._unfinished.clear()
        return pl.concat([unfinished, lines.filter(~lines.str.contains(r"^[\s,;|]*$"))])

    def finish(self) -> Records:
        """What is left at the log's end."""
        if self._is_array:
            self._is_array, self.unread = False, self.unread.strip(b"[], ")
        return self.parse(b"\n")

    def check_is_conn_log(self) -> None:
        """Fail if there were lines of Zeek's other logs. Ask when there have been no records."""
        if self.other_kind:
            raise self.not_conn_log(self.other_kind)

    def _read_header(self, line: str) -> None:
        if path := re.match(r"#path\W+([\w-]+)", line):
            self._path = path[1]
        elif (header := _Header(line)).is_header:
            self._read_rows, self.header, self._path = self._reader(header), line, None

    def _reader(self, header: _Header) -> Callable[[pl.Series, Log], Records]:
        path = self._path or path_of(header.names) or ""
        form = header.form or wanted(path, self)
        if form and not (lacking := header.lacking(form)):
            return partial(header.read, form)
        if form and (header.form or form is CONN):
            raise self.not_conn_log(f"it lacks {lacking}")
        if form:
            return partial(_skip, f"of a {path} log that lacks {lacking}")
        kind = f"it is Zeek's {path} log" if path else f"it lacks {header.lacking(CONN)}"
        self.pass_over(0, kind)
        return partial(_pass_over, kind)

    def _read_records(self, lines: pl.Series) -> list[Records]:
        is_json = lines.str.starts_with("{")
        rows, objects, parts = lines.filter(~is_json), lines.filter(is_json), []
        if len(rows):
            parts.append(self._read_rows(rows, self))
        for form in _JSON_FORMATS if len(objects) else ():
            fits = objects.str.contains(form.marker)
            if fits.any():
                parts.append(form.read(objects.filter(fits), self))
            objects = objects.filter(~fits)
        return parts

"""Workbooks and ARFF files, written out as CSV, so that titles, units and cells mean the same as in any table."""

import csv
import io
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any

from fedids.errors import FedidsError
from fedids.streams import WINDOWS_1252
from fedids.tables.header import TOP_LINES
from fedids.text import listed

_ARFF = re.compile(rb"(\xef\xbb\xbf)?(\s|%[^\n]*+)*+(@relation\s|\Z)", re.IGNORECASE)
_LONG_COMMENT = 4096
_INTEGER_OR_DATE = re.compile(r"""(?i)^( *@attribute +('[^']*'|"[^"]*"|[^ '"]+) +)(?:(integer)|date)\b.*""")

Row = Iterable[Any]


@contextmanager
def as_delimited(stream: io.BufferedReader, source: str) -> Iterator[io.BufferedReader]:
    """The stream itself, unless it is of one of these formats."""
    start = stream.peek()
    is_arff = (found := _ARFF.match(start)) and (found[3] or len(start) >= _LONG_COMMENT)
    if not is_arff and not start.startswith(b"PK\x03\x04"):
        yield stream
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(_arff_rows(stream, source) if is_arff else _sheet_rows(stream, source))
        text.seek(0)
        with open(text.fileno(), "rb", closefd=False) as written:
            yield written


def _arff_rows(stream: io.BufferedReader, source: str) -> Iterator[Row]:
    import arff

    # The library parts a keyword from its name only at a space, and files such as the UCI's have tabs.
    lines = (line.decode("utf-8-sig", WINDOWS_1252).replace("\t", " ") for line in stream)
    # It also cuts off the fraction of an "integer", which to Weka is any number, and knows no dates.
    lines = (_INTEGER_OR_DATE.sub(lambda found: found[1] + ("real" if found[3] else "string"), line) for line in lines)
    try:
        table = arff.load(lines, return_type=arff.DENSE_GEN)
        yield [name for name, _ in table["attributes"]]
        yield from table["data"]
    except (arff.ArffException, ValueError, OverflowError) as error:
        reason = re.sub(",? (at|in) line -1", "", str(error))
        raise FedidsError(f"{source} cannot be read as ARFF ({reason:.200}) Mend it, or save it as CSV.") from error


def _sheet_rows(stream: io.BufferedReader, source: str) -> Iterator[Row]:
    import openpyxl

    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which are not read
            closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
        ):
            rows = _only_table([sheet for sheet in book.worksheets if sheet.sheet_state == "visible"], source)
            top = list(islice(rows, TOP_LINES))
            width = max(map(len, top))
            yield from ((*row, *[None] * (width - len(row))) for row in chain(top, rows))
    except FedidsError:
        raise
    except Exception as error:  # Those of zip, of XML and of the library share no narrower base.
        raise FedidsError(f"{source} is a damaged workbook. Save it again, or as CSV.") from error


def _only_table(sheets: list[Any], source: str) -> Iterator[tuple[Any, ...]]:
    """The rows of the one sheet that holds a table, and not only notes."""
    tables = []
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs state them wrongly, and rows would be cut off.
        top = islice(sheet.values, TOP_LINES)
        if sum(sum(cell is not None for cell in row) > 1 for row in top) > 1:
            tables.append(sheet)
    if len(tables) != 1:
        found = f"tables on the sheets {listed([sheet.title for sheet in tables])}" if tables else "no table"
        raise FedidsError(f"{source} holds {found}. Save the one to read as a file of its own.")
    yield from tables[0].values

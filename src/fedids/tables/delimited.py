"""Text tables, a block at a time: lines that are not plain rows are mended or dropped, and Polars parses the rest."""

import csv
import io
import logging
import re
import select
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

import numpy as np
import polars as pl

from fedids.errors import FedidsError
from fedids.streams import WINDOWS_1252
from fedids.tables.cells import key
from fedids.tables.decimals import comma_columns, with_points
from fedids.tables.header import TOP_LINES, Header, find_header, signature
from fedids.tables.schema import Schema

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 1 << 20
BLOCK_BYTES = 4 << 20
_PAUSE_S = 0.1
_SAMPLE_BYTES = 1 << 14
_DASHES = "\\-=\u2013\u2014"
_TOTALS = "(grand ?|sub-?)?(totals?|sum):?"

Types = Mapping[str, pl.DataType | type[pl.DataType]]


def read_delimited(
    stream: io.BufferedReader, source: str, may_be_number: Callable[[str], bool], schema: Schema | None = None
) -> Iterator[pl.DataFrame]:
    """Batches in which a column is Float64 if it may be and all its cells are plain numbers, and raw text if not."""
    blocks = _in_utf8(_blocks(stream), source)
    block = next(blocks, b"")
    top = list(islice(io.BytesIO(block), TOP_LINES))
    lines = [line.decode("utf-8-sig") for line in top]
    if not "".join(lines).strip():
        raise FedidsError(f"{source} is empty. A table needs a header and at least one row.")
    header = find_header(lines, source, schema)
    body = block[sum(map(len, top[: header.lines])) :].removeprefix(b"\xef\xbb\xbf")
    text: Types = dict.fromkeys(header.names, pl.String)
    commas: set[str] = set()
    types: Types = {}
    rows = 0
    for plain in filter(None, _plain_blocks(chain([body], blocks), header, source)):
        if not types:
            first_rows = plain[: _end_of_rows(plain[:_SAMPLE_BYTES])]
            types = _types(parse_rows(first_rows, header.separator, text), may_be_number)
        try:
            frame = parse_rows(plain, header.separator, types)
        except pl.exceptions.ComputeError:  # A word in a column that held only numbers so far.
            frame = parse_rows(plain, header.separator, text)
            types = _types(frame, may_be_number)
        may_have_commas = (b'"' if header.separator == "," else b",") in plain
        if may_have_commas and len(commas) < frame.width and (found := comma_columns(frame)):
            if pl.Float64 in frame.dtypes:  # Only as text can `1.200` be told from `1.2`.
                frame = parse_rows(plain, header.separator, text)
                found = comma_columns(frame)
            commas |= found
        if commas:
            frame, types = with_points(frame, commas, rows, source), text
        rows += frame.height
        yield frame


def parse_rows(lines: bytes, separator: str, types: Types, keep: Iterable[str] = ("*",)) -> pl.DataFrame:
    """Lines that fit `row_pattern` as a frame. Empty and absent cells are null, and cells beyond `types` left out."""
    # Polars takes the width from the first line, and unpacks bytes that start like an archive.
    padded = (separator * (len(types) - 1) + "\n").encode() + lines
    rows = pl.scan_csv(
        padded, has_header=False, separator=separator, schema=types, truncate_ragged_lines=True, encoding="utf8-lossy"
    )
    return rows.select(keep).collect().slice(1)


def row_pattern(separator: str, width: int | None = None) -> str:
    """A line of so many cells, each of which is either enclosed in quotes or free of them."""
    cell = f'(?:(?:"[^"]*")+|[^"{separator}]*)'
    more = f"{{{width - 1}}}" if width else "*"
    return f"^{cell}(?:[{separator}]{cell}){more}$"


def split_lines(block: bytes) -> pl.Series:
    """The lines as text, without their ends."""
    lines = pl.read_csv(b"line\n" + block, separator="\n", quote_char=None, infer_schema=False, encoding="utf8-lossy")
    return lines.to_series().fill_null("")


def _blocks(stream: io.BufferedReader) -> Iterator[bytes]:
    """Whole lines, or the start of one that is too long. A pipe that falls quiet gives up what it has so far."""
    rest, ended = b"", False
    while not ended:
        parts, size = [rest], 0
        while size < BLOCK_BYTES and not ended and not (size and _is_quiet(stream)):
            parts.append(stream.read1(BLOCK_BYTES - size))
            size += len(parts[-1])
            ended = not parts[-1]
        data = b"".join(parts)
        if b"\n" not in data:
            data = data.replace(b"\r", b"\n")
        is_too_long = len(data) - data.rfind(b"\n") - 1 > MAX_LINE_BYTES
        end = len(data) if ended or is_too_long else _end_of_rows(data)
        block, rest = data[:end], data[end:]
        if block:
            yield block if block.endswith(b"\n") else block + b"\n"


def _in_utf8(blocks: Iterable[bytes], source: str) -> Iterator[bytes]:
    is_told = False
    for block in blocks:
        decoded = block if block.isascii() else block.decode("utf-8", WINDOWS_1252).encode()
        if len(decoded) != len(block) and b"\0" not in block and not is_told:
            log.warning("%s is not UTF-8, and is read as Windows-1252. If it is neither, save it as UTF-8.", source)
            is_told = True
        yield decoded


def _is_quiet(stream: io.BufferedReader) -> bool:
    try:
        return not select.select([stream], [], [], _PAUSE_S)[0]
    except (OSError, ValueError):  # Unpacked streams, and Windows, have nothing to wait on.
        return False


def _end_of_rows(data: bytes) -> int:
    """Just past the last line end outside quotes. A quote that stays open for long is taken for a loose one."""
    last = end = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, end) if b'"' in data else 0
    while quotes % 2 and last - end < MAX_LINE_BYTES:
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return last if quotes % 2 else end


def _types(text: pl.DataFrame, may_be_number: Callable[[str], bool]) -> Types:
    """The types that these rows allow. Polars parses numbers faster than it parses text and then converts it."""
    numbers = [cells.name for cells in text.cast(pl.Float64, strict=False) if cells.count() == text[cells.name].count()]
    return text.schema | dict.fromkeys(filter(may_be_number, numbers), pl.Float64)


def _plain_blocks(blocks: Iterable[bytes], header: Header, source: str) -> Iterator[bytes]:
    """Each block as whole rows of data with strict quoting. Only the lines in doubt are looked at one by one."""
    line, width = header.lines + 1, len(header.names)
    digits_mean_data = not any(cell[:1].isdigit() for cell in header.cells)
    for block in filter(None, blocks):
        if b"\r" in block and re.search(rb"\r(?!\n)", block):  # Line ends of several kinds.
            block = re.sub(rb"\r\n?", b"\n", block)
        octets = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(octets == ord("\n"))
        starts = np.append(0, ends[:-1] + 1)
        if too_long := np.flatnonzero(ends - starts > MAX_LINE_BYTES).tolist():
            raise FedidsError(
                f"{source}, line {line + too_long[0]:,} is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                "Check that this is a table, or drop its longest column."
            )
        # Most blocks show by their separators and first bytes that they are plain, which is much quicker than by lines.
        separators = np.add.reduceat(octets == ord(header.separator), starts, dtype=np.int32)
        are_whole = b'"' not in block and (separators == width - 1).all()
        if not (are_whole and digits_mean_data and octets[starts].tobytes().isdigit()):
            lines = split_lines(block)
            in_doubt = _may_hold_no_data(lines, header)
            if not are_whole:
                in_doubt |= ~lines.str.contains(row_pattern(header.separator, width))
            block = _mended(lines, in_doubt, header, line, source) if in_doubt.any() else block
        yield block
        line += len(ends)


def _mended(lines: pl.Series, in_doubt: pl.Series, header: Header, line: int, source: str) -> bytes:
    rows, end = (lines + "\n").to_list(), 0
    for start in in_doubt.arg_true():
        if start < end:
            continue
        place = f"{source}, line {line + start:,}"
        below = (rows[at] for at in range(start, len(rows)))
        reader = csv.reader(below, delimiter=header.separator, skipinitialspace=True)
        try:
            cells = _data_cells(next(reader), header, place)
        except csv.Error as error:
            raise FedidsError(f"{place} cannot be read ({error}). Look for an open quote.") from error
        quoted = header.separator.join(cell and '"' + cell.replace('"', '""') + '"' for cell in cells)
        end = start + reader.line_num
        rows[start:end] = [quoted and quoted + "\n"] + [""] * (reader.line_num - 1)
    return "".join(rows).encode()


def _may_hold_no_data(lines: pl.Series, header: Header) -> pl.Series:
    """Whether a line's first cell that is not empty is like one above the data or a word for totals, or it has none."""
    filler = rf'\s_"\x00\ufeff{header.separator}'
    first = lines.str.extract(f"^[{filler}]*[^{header.separator}]*", 0)
    keys = first.str.normalize("NFKC").str.to_uppercase().str.replace_all(rf"[{filler}]|\.$", "")
    is_rule = lines.str.contains(f"^[{filler}{_DASHES}]*$")
    return keys.is_in([cell.upper() for cell in header.cells]) | keys.str.contains(f"(?i)^{_TOTALS}$") | is_rule


def _data_cells(row: list[str], header: Header, place: str) -> list[str]:
    """A cell for each column, or none for a row that is blank, dashes, a comment, totals, a title or the header."""
    width = len(header.names)
    if not row or (len(row) < header.named and row[0].startswith(("#", "```"))):
        return []
    if re.fullmatch(rf"\s*[{_DASHES}][\s{_DASHES}]*", "".join(row)):
        log.info("%s is a row of dashes, and is skipped.", place)
        return []
    if key(row[0]).strip('"') in header.cells:
        keys = signature(row)
        if not keys or keys in header.above:
            return []
        if sorted(keys) == sorted(map(key, header.names)):
            raise FedidsError(f"{place} repeats the header in another order. Give the two parts as separate files.")
    if "" in row and re.fullmatch(_TOTALS + r"\s*", row[0], re.IGNORECASE):
        log.info("%s is a row of totals, and is skipped.", place)
        return []
    if any("\n" in cell[:-1] and cell.count(header.separator) >= header.named - 1 for cell in row):
        raise FedidsError(f"{place} opens a quote that swallows the rows below it. Close or remove it.")
    if len(row) < header.named or "".join(row[width:]).strip():
        raise FedidsError(
            f"{place} does not fit the table: it fills {len(row):,} of {width:,} columns. "
            "Mend or remove the line; look for a cut-off row, an open quote or an unquoted separator."
        )
    return row[:width] + [""] * (width - len(row))

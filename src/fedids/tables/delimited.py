"""Text tables, a block at a time: lines that are not plain rows are mended or dropped, and Polars parses the rest."""

import csv
import io
import logging
import re
import select
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, islice

import numpy as np
import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import key
from fedids.tables.decimals import comma_columns, with_points
from fedids.tables.header import TOP_LINES, Header, find_header, signature

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 1 << 20
BLOCK_BYTES = 4 << 20
_PAUSE_S = 0.1
_TOTALS = "(grand ?|sub-?)?(totals?|sum):?"
_LONE_RETURN = re.compile(rb"\r(?=[^\n])")

Types = Mapping[str, pl.DataType | type[pl.DataType]]


def read_delimited(
    stream: io.BufferedReader, source: str, may_be_number: Callable[[str], bool]
) -> Iterator[pl.DataFrame]:
    """Batches in which a column is Float64 if it may be and all its cells are plain numbers, and raw text if not."""
    blocks = _blocks(stream, source)
    _, block = next(blocks, (1, b""))
    top = list(islice(io.BytesIO(block), TOP_LINES))
    lines = [line.decode("utf-8-sig", errors="replace") for line in top]
    if not "".join(lines).strip():
        raise FedidsError(f"{source} is empty. A table needs a header and at least one row.")
    header = find_header(lines, source)
    body = block[sum(map(len, top[: header.lines])) :].removeprefix(b"\xef\xbb\xbf")
    text: Types = dict.fromkeys(header.names, pl.String)
    commas: set[str] = set()
    types, rows = text, 0
    for line, block in chain([(header.lines + 1, body)], blocks):
        plain = _plain_rows(block, header, line, source)
        if not plain:
            continue
        try:
            frame = parse_rows(plain, header.separator, types)
        except pl.exceptions.ComputeError:  # A word in a column that held only numbers so far.
            frame = parse_rows(plain, header.separator, text)
        if (b'"' if header.separator == "," else b",") in plain and comma_columns(frame):
            # Only as text can `1.200` be told from `1.2`, which matters once commas turn out to mark decimals.
            frame = parse_rows(plain, header.separator, text) if pl.Float64 in frame.dtypes else frame
            commas |= comma_columns(frame)
        if commas:
            frame, types = with_points(frame, commas, rows, source), text
        elif pl.Float64 not in frame.dtypes:
            frame = pl.DataFrame([_numbers_or_text(cells) if may_be_number(cells.name) else cells for cells in frame])
            types = frame.schema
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


def _blocks(stream: io.BufferedReader, source: str) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with the number of the first. A pipe that falls quiet gives up what it has so far."""
    line, rest, ended = 1, b"", False
    while not ended:
        parts, size = [rest], 0
        while size < BLOCK_BYTES and not ended and not (size and _is_quiet(stream)):
            parts.append(stream.read1(BLOCK_BYTES - size))
            size += len(parts[-1])
            ended = not parts[-1]
        data = b"".join(parts)
        if b"\r" in data:
            data = _LONE_RETURN.sub(b"\n", data)
        _check_line_lengths(data, line, source)
        end = len(data) if ended else _end_of_rows(data)
        block, rest = data[:end], data[end:]
        if block:
            yield line, block if block.endswith(b"\n") else block + b"\n"
            line += _count(block, "\n")


def _is_quiet(stream: io.BufferedReader) -> bool:
    try:
        return not select.select([stream], [], [], _PAUSE_S)[0]
    except (OSError, ValueError):  # Unpacked streams, and Windows, have nothing to wait on.
        return False


def _check_line_lengths(data: bytes, line: int, source: str) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line += data.count(b"\n", 0, start)
            raise FedidsError(
                f"{source}, line {line:,} is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                "Check that this is a table, or drop its longest column."
            )
        start = end + 1


def _end_of_rows(data: bytes) -> int:
    """Just past the last line end outside quotes. A quote that stays open for long is taken for a loose one."""
    last = end = data.rfind(b"\n") + 1
    quotes = _count(data[:end], '"') if b'"' in data else 0
    while quotes % 2 and last - end < MAX_LINE_BYTES:
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return last if quotes % 2 else end


def _count(data: bytes, letter: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(letter)))


def _numbers_or_text(text: pl.Series) -> pl.Series:
    numbers = text.cast(pl.Float64, strict=False)
    return numbers if numbers.count() == text.count() else text


def _plain_rows(block: bytes, header: Header, line: int, source: str) -> bytes:
    """The block as whole rows of data with strict quoting. Only the lines in doubt are looked at one by one."""
    lines = split_lines(block)
    if b'"' in block:
        is_whole = lines.str.contains(row_pattern(header.separator, len(header.names)))
    else:
        separators = block.translate(None, bytes(set(range(256)) - {ord(header.separator), ord("\n")}))
        is_whole = split_lines(separators).str.len_bytes() == len(header.names) - 1
    in_doubt = ~is_whole | lines.str.contains(_no_data_pattern(header))
    if not in_doubt.any():
        return block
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


@lru_cache(maxsize=1)
def _no_data_pattern(header: Header) -> str:
    """Lines that may be blank, totals or like one above the data, as their first cell that is not empty shows."""
    padding = r'[\s_"\x00\ufeff]*'
    words = [padding.join(map(pl.escape_regex, cell)) for cell in header.cells if cell]
    first = "|".join([_TOTALS, *words])
    return rf"(?i)^({padding}[{header.separator}]?)*($|({first})\.?{padding}([{header.separator}]|$))"


def _data_cells(row: list[str], header: Header, place: str) -> list[str]:
    """A cell for each column, or none for a row that is blank, a comment, totals, or a title or the header again."""
    width = len(header.names)
    if not row or (len(row) < header.named and row[0].startswith(("#", "```"))):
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

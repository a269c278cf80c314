"""Text tables, a block of lines at a time.

Polars parses a regular block. A block with blank rows, repeated headers, loose quotes or ragged rows goes
through the `csv` module, which is slower but can name the line.
"""

import csv
import io
import logging
import re
import select
from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np
import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import key
from fedids.tables.decimals import comma_columns, with_points
from fedids.tables.header import TOP_LINES, UNNAMED, Header, find_header, signature

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 1 << 20
BLOCK_BYTES = 4 << 20
_PAUSE_S = 0.1
_PROBE_BYTES = 1 << 14
_TOTALS = re.compile(r'"?(grand ?|sub-?)?(totals?|sum):?"?\s*($|[,;|\t])', re.IGNORECASE)

Types = dict[str, type[pl.DataType]]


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
    probe = _parse(body[: body.rfind(b"\n", 0, _PROBE_BYTES) + 1], header, text)
    numbers = set(filter(may_be_number, header.names))
    types = text if probe is None else _types(probe, numbers)
    commas: set[str] = set()
    rows = 0
    for line, block in chain([(header.lines + 1, body)], blocks):
        frame = _parse(block, header, types)
        may_have_commas = (b'"' if header.separator == "," else b",") in block
        # Only as text can `1.200` be told from `1.2`, which matters once commas turn out to mark decimals.
        if frame is None or (may_have_commas and types != text and comma_columns(frame)):
            frame = _parse(block, header, text)
        if frame is None:
            frame = _parse_slowly(block, header, line, source)
        if frame.is_empty():
            continue
        if pl.Float64 not in frame.dtypes:
            if may_have_commas and len(commas) < frame.width:
                commas |= comma_columns(frame)
            types = text if commas else _types(frame, numbers)
        if commas:
            frame = with_points(frame, commas, rows, source)
        rows += frame.height
        yield frame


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
        if b"\n" not in data:
            data = data.replace(b"\r", b"\n")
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


def _types(frame: pl.DataFrame, numbers: set[str]) -> Types:
    """The types to try on the next block, given this one as text."""
    return {
        column.name: pl.Float64
        if column.name in numbers and column.cast(pl.Float64, strict=False).count() == column.count()
        else pl.String
        for column in frame
    }


def _parse(block: bytes, header: Header, types: Types) -> pl.DataFrame | None:
    """The block's rows, or None unless every line is a whole row of these types."""
    has_quotes = b'"' in block
    if has_quotes and f'{header.separator} "'.encode() in block:
        return None
    if _TOTALS.match(block[-_PROBE_BYTES:].rstrip().rpartition(b"\n")[2].decode(errors="replace")):
        return None
    try:
        # Polars unpacks bytes that start like an archive, so it is given a line of its own to skip.
        frame = pl.read_csv(
            b"\n" + block,
            skip_lines=1,
            has_header=False,
            separator=header.separator,
            schema=types,
            encoding="utf8-lossy",
        )
    except pl.exceptions.PolarsError:
        return None
    if has_quotes and frame.height != _count(block, "\n"):
        return None
    last = frame.to_series(-1)
    if last.dtype == pl.String:
        last = last.unique().str.strip_chars().replace("", None)
        if pl.Float64 not in frame.dtypes and set(map(key, last.drop_nulls())) & set(map(key, header.names)):
            return None
    if not last.has_nulls():
        return frame
    # Polars pads short and blank rows, which shows only as an empty last cell.
    blank = pl.all_horizontal(pl.col(pl.Float64).is_null(), pl.col(pl.String).fill_null("").str.strip_chars() == "")
    whole = not has_quotes and _count(block, header.separator) == frame.height * (frame.width - 1)
    return frame if whole and len(header.above) < 2 and not frame.select(blank.any()).item() else None


def _parse_slowly(block: bytes, header: Header, line: int, source: str) -> pl.DataFrame:
    lines = io.StringIO(block.decode(errors="replace"), newline="")
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    width, rows, start = len(header.names), [], line
    named = max((count for count, name in enumerate(header.names, 1) if not name.startswith(UNNAMED)), default=width)
    openings = {"", *(cell for row in header.above for cell in row)}
    try:
        for row in reader:
            first, start = start, line + reader.line_num
            place = f"{source}, line {first:,}"
            if not row or (len(row) < named and row[0].startswith(("#", "```"))):
                continue
            if key(row[0]).strip('"') in openings and _is_furniture(signature(row), header, place):
                continue
            if _TOTALS.fullmatch(row[0]) and "" in row:
                log.info("%s is a row of totals, and is skipped.", place)
                continue
            if start - first > 1 and any("\n" in cell and cell.count(header.separator) >= named - 1 for cell in row):
                raise FedidsError(f"{place} opens a quote that swallows the rows below it. Close or remove it.")
            if len(row) < named or "".join(row[width:]).strip():
                raise FedidsError(
                    f"{place} does not fit the table: it fills {len(row):,} of {width:,} columns. "
                    "Mend or remove the line; look for a cut-off row, an open quote or an unquoted separator."
                )
            rows.append(row[:width] + [""] * (width - len(row)))
    except csv.Error as error:
        raise FedidsError(f"{source}, line {start:,} cannot be read ({error}). Look for an open quote.") from error
    columns = zip(*rows, strict=True) if rows else [()] * width
    frame = pl.DataFrame([pl.Series(name, cells, pl.String) for name, cells in zip(header.names, columns, strict=True)])
    return frame.select(pl.all().replace("", None))


def _is_furniture(row: tuple[str, ...], header: Header, place: str) -> bool:
    """Whether a row is blank, or a title or the header once more, as when files are joined."""
    if row not in header.above and sorted(row) == sorted(map(key, header.names)):
        raise FedidsError(f"{place} repeats the header in another order. Give the two parts as separate files.")
    return not row or row in header.above
